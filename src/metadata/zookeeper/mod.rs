//! The store of a cluster: Kafka's classic tree in ZooKeeper, with our own state under `/kring`.

mod access;
mod load;
mod membership;
mod nodes;
mod orders;
mod session;
mod tenancy;
mod write;

pub use membership::{BrokerNode, ClaimState, NodeOwner, Seat};
pub use orders::{AdminOrder, ConfigEntity, Instruction, PartitionOrder};
pub use session::{Changed, Session, Subtree, Watch};
pub use write::TreeStore;
