//! Committed offsets.

mod commit;
mod fetch;
mod record;
mod removal;
mod table;

pub use record::Committed;
pub use table::Offsets;
