//! Committed offsets.

mod commit;
mod fetch;
mod record;
mod removal;
mod sweep;
mod table;

pub use record::Committed;
pub use sweep::Sweep;
pub use table::Offsets;
