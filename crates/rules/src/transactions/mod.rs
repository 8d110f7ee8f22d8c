//! The transaction coordinator of one `__transaction_state` partition, as a pure state machine.
//!
//! A transaction ends in two records. The first stores the decision, and once it is committed the
//! producer has its answer and markers go to the transaction's partitions. The second says that all
//! markers are written. Whoever loads a log that ends between the two sends the markers again.

mod add;
mod coordinator;
mod end;
mod initialize;
mod record;
mod transaction;

#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;

pub use add::{Addition, Intent};
pub use coordinator::{Markers, Refusal, Reply, Settings, Timer, TransactionCoordinator};
pub use end::Ending;
pub use initialize::Initialization;
pub use transaction::{Partitions, Phase, Producer, Protocol, Transaction};

pub const TOPIC: &str = "__transaction_state";
