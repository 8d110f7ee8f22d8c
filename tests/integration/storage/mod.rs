//! The storage engine on real files, with a fault injector under its file layer.

mod durability;
pub mod injector;
mod model;
mod moves;
mod recovery;
pub mod rig;
