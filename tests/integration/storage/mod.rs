//! The storage engine on real files, with a fault injector under its file layer.

mod crashes;
mod damage;
mod durability;
pub mod injector;
pub mod journal;
mod many_logs;
mod model;
mod moves;
mod no_room;
mod recovery;
mod replay;
pub mod rig;
