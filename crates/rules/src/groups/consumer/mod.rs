//! The consumer protocol (KIP-848). The coordinator computes a target assignment for the group,
//! and each member moves towards its share, one heartbeat at a time and without a common pause.

mod assignor;
mod describe;
mod group;
mod heartbeat;
mod membership;
mod progress;
mod records;
mod subscribers;
mod target;
mod uniform;

pub use assignor::{Assignor, Subscriber, audiences};
pub use group::{ConsumerGroup, Member};
pub use membership::Arrival;
pub use progress::Stage;
pub use records::{Assignment, ClassicMetadata, Epoch, Profile, Value, by_topic, key_bytes};
pub use subscribers::Subscribers;
