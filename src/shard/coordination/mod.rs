//! The group, share and transaction coordinators that shards run, and the way to them from any shard.

mod groups;
mod host;
mod lag;
mod markers;
mod share_state;
mod transactions;

use std::rc::Rc;

pub use host::{Host, Hosted};
pub(super) use host::{Running, start};
use kring_rules::groups::GroupCoordinator;
use kring_rules::share::ShareCoordinator;
use kring_rules::transactions::TransactionCoordinator;
use kring_wire::ids::LeaderEpoch;
pub use lag::{Lag, Lags, consumer_lags, latest_offsets};

use super::{Partition, Shard};
use crate::metrics::Waits;

type Start = fn(&Rc<Partition>, LeaderEpoch) -> Option<Rc<dyn Running>>;

const TOPICS: &[&str] =
    &[GroupCoordinator::TOPIC, ShareCoordinator::TOPIC, TransactionCoordinator::TOPIC];
const KINDS: &[Start] = &[
    Host::<GroupCoordinator>::start,
    Host::<ShareCoordinator>::start,
    Host::<TransactionCoordinator>::start,
];

/// This broker's coordinators, as one shard reaches them.
#[derive(Clone, Copy)]
pub struct Coordinators<'a> {
    pub(super) shard: &'a Rc<Shard>,
    pub(super) waits: Option<&'a Waits>,
}

impl<'a> Coordinators<'a> {
    /// For a client's request, which learns what its commits have waited for.
    pub fn noting(self, waits: &'a Waits) -> Self {
        Self { waits: Some(waits), ..self }
    }
}
