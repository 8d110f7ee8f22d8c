//! What the controller has decided, and where it is stored.

mod balancing;
mod batch;
mod change;
mod embedded;
mod image;
mod sequence_mark;
mod store;
mod topic_name;
pub mod zookeeper;

pub use balancing::{
    Balancing, BalancingChange, End, MAX_ACTIVE_STEPS, MAX_REMEMBERED_PARTITIONS,
    MAX_STEP_REPLICAS, Round, Run, STEPS_PER_PAGE, Step,
};
pub use batch::{Batch, MAX_ASSIGNMENT_BYTES, assignment_bytes};
pub use change::{Change, Origin, Resource};
pub use embedded::EmbeddedStore;
pub use image::{Broker, Endpoint, Image, ImageVersion, Overrides, PartitionState, Topic};
pub use sequence_mark::SequenceMark;
pub use store::{Store, StoreError, WriteOutcome};
pub use topic_name::check_topic_name;
