//! The balancer's pure part: snapshots of a cluster's load, and plans that level it.

mod file;
mod goals;
mod plan;
mod planner;
mod snapshot;
mod units;

pub use file::{FileError, MAX_FILE_BYTES};
pub use goals::Goal;
pub use plan::{Move, Plan, Stale};
pub use planner::{Obstacle, Outcome, Request, RequestError, plan};
pub use snapshot::{Broker, Partition, Rates, Snapshot};
pub use units::Bytes;
