//! The store of a cluster: Kafka's classic tree in ZooKeeper, with our own state under `/kring`.

mod access;
mod client;
mod load;
mod membership;
#[cfg(simulation)]
pub mod model;
mod nodes;
mod orders;
mod security;
mod session;
mod write;

pub use membership::{BrokerNode, ClaimState};
pub use orders::{AdminOrder, ConfigEntity, Instruction, PartitionOrder};
pub use session::{Changed, Session, Subtree, Watch};
pub use write::TreeStore;
