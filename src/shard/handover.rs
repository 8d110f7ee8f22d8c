//! A change of leaders that clients hardly feel.
//!
//! Before a broker serves under an image with new leaders, the old ones commit what they have taken,
//! and their followers stay with them for that. So no batch is lost or has to be cut. This only
//! delays the image, which the network may do too, so no rule of safety depends on it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kring_rules::metadata::Image;
use kring_rules::replication::LeaderChange;
use kring_runtime::hash::HashSet;
use kring_wire::ids::{BrokerId, PartitionId, TopicId};

use super::{Partition, Shard, Timers};

/// After this long the leaders change anyway, as after a failure.
const TIMEOUT_MS: u64 = 1000;
/// The longest that a request waits for the controller's newest image.
const CATCH_UP_MS: u64 = 250;
/// A consumer asks a new leader for its partition only once its long poll there has ended. So for
/// a while after an election, polls of that topic end soon.
const HURRY_MS: u64 = 100;
const HURRIED_POLL_MS: u64 = 2;

#[derive(Default)]
pub(super) struct Handovers {
    /// Until every shard serves under it.
    next_image: RefCell<Option<Arc<Image>>>,
    /// The topics of which this broker has just come to lead more.
    gained: RefCell<HashSet<TopicId>>,
    /// The partitions that other brokers have just come to lead.
    elsewhere: RefCell<HashSet<PartitionId>>,
    hurries_until_ms: Cell<u64>,
}

impl Shard {
    /// Returns when this shard is ready for `image`.
    pub async fn hand_over(self: Rc<Self>, image: Arc<Image>, changes: Arc<[LeaderChange]>) {
        self.handovers.begin(image, &changes, self.broker());
        let planned = changes.iter().filter(|change| change.is_handover);
        let partitions = planned.filter_map(|change| self.partition(change.partition).ok());
        let handovers = join_all(partitions.map(Partition::hand_over));
        self.timers.before(Timers::deadline_in(TIMEOUT_MS), handovers).await;
    }

    /// For telling a client where to go.
    pub fn newest_image(&self) -> Arc<Image> {
        self.handovers.next_image.borrow().clone().unwrap_or_else(|| self.image())
    }

    /// Whether a client that comes here for a partition may know of an election before this broker.
    /// Right after one that this broker knows of, the client is late instead.
    pub fn may_be_elected(&self, id: PartitionId, leader: Option<BrokerId>) -> bool {
        leader != Some(self.broker())
            && !(self.handovers.is_recent() && self.handovers.elsewhere.borrow().contains(&id))
    }

    /// A client that follows a former leader's hint can be here before the image that makes this
    /// broker the leader. Refusing it would cost it a back-off, so the broker first catches up.
    /// It waits no longer once a view `suffices`, and returns whether that is so.
    pub async fn catch_up(&self, suffices: impl Fn() -> bool) -> bool {
        tokio::select! {
            biased;
            () = self.view_settled.until(suffices) => true,
            () = self.control().catch_up(Duration::from_millis(CATCH_UP_MS)) => false,
            () = self.timers.sleep(CATCH_UP_MS) => false,
        }
    }
}

impl Handovers {
    fn begin(&self, image: Arc<Image>, changes: &[LeaderChange], me: BrokerId) {
        if !self.is_recent() {
            drop((self.gained.take(), self.elsewhere.take()));
        }
        self.next_image.replace(Some(image));
        let (gains, others): (Vec<&LeaderChange>, _) =
            changes.iter().partition(|it| it.successor == me);
        self.gained.borrow_mut().extend(gains.iter().map(|change| change.partition.topic));
        self.elsewhere.borrow_mut().extend(others.iter().map(|change| change.partition));
    }

    pub fn end(&self) {
        if self.next_image.take().is_some() {
            self.hurries_until_ms.set(Timers::now_ms() + HURRY_MS);
        }
    }

    /// Whether leaders are changing, or just have.
    fn is_recent(&self) -> bool {
        self.next_image.borrow().is_some() || Timers::now_ms() < self.hurries_until_ms.get()
    }

    pub fn has_gained(&self) -> bool {
        Timers::now_ms() < self.hurries_until_ms.get() && !self.gained.borrow().is_empty()
    }

    /// When a long poll of these topics should end, if that is to be soon.
    pub fn end_of_poll(&self, mut topics: impl Iterator<Item = TopicId>) -> Option<u64> {
        let is_hurried = self.has_gained() && topics.any(|id| self.gained.borrow().contains(&id));
        is_hurried.then(|| Timers::now_ms() + HURRIED_POLL_MS)
    }
}
