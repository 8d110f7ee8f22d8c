//! Share groups at the leaders of their partitions: sessions, acknowledgements and fetches.
//!
//! A request runs on its connection's shard, and visits the shards that own its partitions. There a
//! [`GroupPartition`] drives the rules for one group and one partition.

mod acknowledge;
mod acquire;
mod partition;
mod poll;
mod sessions;
mod writes;

use std::cell::{Cell, RefCell};

use kafka_protocol::ResponseError;
use kring_log::Records;
use kring_rules::share::{Acknowledgement, Acquired, Demand, Refusal};
use kring_wire::ids::PartitionId;

pub(super) use self::partition::GroupPartitions;
pub use self::sessions::{SessionLink, SessionRequest, ShareMember};

/// A shard's own.
#[derive(Default)]
pub(super) struct Shares {
    sessions: RefCell<sessions::Sessions>,
    writes: writes::Writes,
    /// The group partitions that are loaded, and all that ever were.
    loaded: Cell<usize>,
    last_serial: Cell<u64>,
}

/// One partition of a request, and then its answer.
pub struct SharePart {
    pub id: PartitionId,
    pub acknowledgements: Vec<Acknowledgement>,
    pub acknowledged: Result<(), Refusal>,
    pub wish: Wish,
    pub fetched: Result<(), ResponseError>,
    pub records: Records,
    pub acquired: Acquired,
    visit: Option<acquire::Visit>,
}

/// What a request wants of a partition, after its acknowledgements.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    Nothing,
    Records,
    /// For the first time in its session.
    FirstRecords,
    /// The session ends.
    Release,
}

#[derive(Clone, Copy, Default)]
pub struct ShareFetch {
    pub max_wait_ms: u64,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub demand: Demand,
}

impl SharePart {
    pub fn new(id: PartitionId, wish: Wish) -> Self {
        let (acknowledgements, records, acquired) = Default::default();
        let (acknowledged, fetched) = (Ok(()), Ok(()));
        Self { id, acknowledgements, acknowledged, wish, fetched, records, acquired, visit: None }
    }

    fn wants_records(&self) -> bool {
        matches!(self.wish, Wish::Records | Wish::FirstRecords) && self.fetched.is_ok()
    }
}
