//! What is stored of the balancer: the latest plan, how far it has come, and what continuous mode
//! has moved lately.
//!
//! The copy rate is part of the plan and not a setting. So it ends with the plan, however that
//! ends, and an operator's throttles are never touched.

use std::sync::Arc;

use kring_wire::ids::{BrokerId, PartitionId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Image;

/// With these four, a page, a run and the rounds each fit one ZooKeeper request.
pub const MAX_STEP_REPLICAS: usize = 32;
pub const STEPS_PER_PAGE: usize = 250;
pub const MAX_ACTIVE_STEPS: usize = 128;
pub const MAX_REMEMBERED_PARTITIONS: usize = 4_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Balancing {
    /// The steps of the running plan.
    pub pages: Vec<Arc<[Step]>>,
    /// Stays when it has ended, until the next begins.
    pub run: Option<Arc<Run>>,
    pub rounds: Arc<[Round]>,
}

/// What a plan does to one partition, which `P` identifies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step<P = PartitionId> {
    pub partition: P,
    pub from: Vec<BrokerId>,
    /// The first is to lead.
    pub to: Vec<BrokerId>,
    pub size_bytes: u64,
    pub bytes_in_per_sec: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: Uuid,
    /// Continuous mode made the plan.
    pub is_automatic: bool,
    /// What each broker may send, and what it may fetch, for the active steps.
    pub bytes_per_sec: u64,
    pub ceiling_bytes_per_sec: u64,
    pub steps: usize,
    pub bytes: u64,
    /// How many steps have been taken from the pages.
    pub begun: usize,
    pub active: Vec<Step>,
    pub done: usize,
    pub done_bytes: u64,
    /// Steps whose partition was deleted, or reassigned by somebody else.
    pub skipped: usize,
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Finished,
    Cancelled,
}

/// What one plan of continuous mode began to move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub run: Uuid,
    /// Since 1970.
    pub ended_ms: u64,
    pub bytes: u64,
    pub partitions: Vec<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BalancingChange {
    AddPage(Arc<[Step]>),
    /// Keeps this many pages.
    CutPages(usize),
    Run(Arc<Run>),
    Rounds(Arc<[Round]>),
}

impl Balancing {
    pub fn running(&self) -> Option<&Run> {
        self.run.as_deref().filter(|run| run.end.is_none())
    }

    pub fn step(&self, index: usize) -> Option<&Step> {
        self.pages.get(index / STEPS_PER_PAGE)?.get(index % STEPS_PER_PAGE)
    }

    pub(super) fn apply(&mut self, change: &BalancingChange) {
        match change {
            BalancingChange::AddPage(page) => self.pages.push(page.clone()),
            BalancingChange::CutPages(count) => self.pages.truncate(*count),
            BalancingChange::Run(run) => self.run = Some(run.clone()),
            BalancingChange::Rounds(rounds) => self.rounds = rounds.clone(),
        }
    }
}

impl<P> Step<P> {
    /// The brokers that get a copy.
    pub fn receivers(&self) -> impl Iterator<Item = BrokerId> {
        self.to.iter().copied().filter(|broker| !self.from.contains(broker))
    }

    pub fn bytes_to_copy(&self) -> u64 {
        self.size_bytes.saturating_mul(self.receivers().count() as u64)
    }

    /// Whether these are the replicas that the step was made for, in any order.
    pub fn starts_from(&self, replicas: &[BrokerId]) -> bool {
        replicas.len() == self.from.len() && replicas.iter().all(|id| self.from.contains(id))
    }

    pub fn known_as<Q>(self, partition: Q) -> Step<Q> {
        let Self { from, to, size_bytes, bytes_in_per_sec, .. } = self;
        Step { partition, from, to, size_bytes, bytes_in_per_sec }
    }
}

impl Image {
    /// The rate of the running plan, if that is what adds this replica.
    pub fn pace_of(&self, partition: PartitionId, replica: BrokerId) -> Option<u64> {
        let run = self.balancing.running()?;
        let is_paced = self.partition(partition)?.adding.contains(&replica)
            && run.active.iter().any(|step| step.partition == partition);
        is_paced.then_some(run.bytes_per_sec)
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::TopicId;

    use super::*;
    use crate::metadata::MAX_WRITE_BYTES;

    #[test]
    fn the_largest_page_run_and_rounds_each_fit_a_write() {
        let partition = PartitionId { topic: TopicId::random(), index: i32::MAX };
        let replicas = vec![BrokerId(i32::MAX); MAX_STEP_REPLICAS];
        let (from, to, most) = (replicas.clone(), replicas, u64::MAX);
        let step = Step { partition, from, to, size_bytes: most, bytes_in_per_sec: most };
        let round =
            Round { run: Uuid::max(), ended_ms: most, bytes: most, partitions: vec![partition] };
        let run = Run { active: vec![step.clone(); MAX_ACTIVE_STEPS], ..Run::default() };
        for change in [
            BalancingChange::AddPage(vec![step; STEPS_PER_PAGE].into()),
            BalancingChange::Run(run.into()),
            BalancingChange::Rounds(vec![round; MAX_REMEMBERED_PARTITIONS].into()),
        ] {
            let bytes = serde_json::to_vec(&change).unwrap().len();
            assert!(bytes < MAX_WRITE_BYTES, "{bytes}");
        }
    }
}
