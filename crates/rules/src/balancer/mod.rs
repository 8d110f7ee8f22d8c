//! The balancer's pure part: snapshots of a cluster's load, and plans that level it.

pub mod continuous;
mod file;
mod goals;
pub mod pacing;
mod plan;
mod planner;
mod snapshot;
pub mod status;
pub mod steps;
mod units;

pub use file::{FileError, MAX_FILE_BYTES};
pub use goals::Goal;
pub use plan::{Move, Plan, Stale};
pub use planner::{Obstacle, Outcome, Request, RequestError, plan};
pub use snapshot::{Broker, Partition, Rates, Snapshot};
pub use units::Bytes;
