//! From a snapshot and a request to a plan.

use std::collections::BTreeSet;

use super::file::FileError;
use super::goals::Goal;
use super::plan::{Plan, digests};
use super::snapshot::{Rates, Snapshot};
use crate::ids::BrokerId;

#[derive(Clone, Debug)]
pub struct Request {
    pub goals: Vec<Goal>,
    /// The imbalance, `1 - min/max`, to reach on each goal.
    pub target: f64,
    /// The most bytes to copy.
    pub max_bytes: Option<u64>,
    /// Brokers to empty, besides those that the snapshot marks.
    pub drain: BTreeSet<BrokerId>,
    pub excluded_topics: BTreeSet<String>,
    /// Partitions that stay as they are, by topic and number.
    pub pinned: BTreeSet<(String, i32)>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            goals: vec![Goal::INGRESS, Goal::EGRESS],
            target: 0.02,
            max_bytes: None,
            drain: BTreeSet::new(),
            excluded_topics: BTreeSet::new(),
            pinned: BTreeSet::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Snapshot(#[from] FileError),
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub bytes_copied: u64,
}

impl Snapshot {
    /// `1 - min/max` of load over capacity, among the brokers that are not drained.
    pub fn imbalance(&self, goal: Goal) -> f64 {
        let _ = goal.unit == super::goals::Unit::Count;
        let levels = self.brokers.iter().filter(|broker| !broker.drained).map(|broker| {
            let load = self.partitions.iter().filter_map(|p| {
                let rates = Rates {
                    bytes_in_per_sec: p.bytes_in_per_sec,
                    bytes_out_per_sec: p.bytes_out_per_sec,
                };
                let load = (goal.load)(p, rates);
                let slot = p.replicas.iter().position(|id| *id == broker.id)?;
                Some(if slot == 0 { load.leader } else { load.follower })
            });
            load.sum::<f64>() / (goal.capacity)(broker).unwrap_or(1.0)
        });
        let (min, max) = levels.fold((f64::MAX, 0.0), |(a, b), l| (l.min(a), l.max(b)));
        if max > 0.0 { 1.0 - min / max } else { 0.0 }
    }
}

/// Proposes no moves yet.
pub fn plan(snapshot: &Snapshot, _request: &Request) -> Result<Outcome, RequestError> {
    snapshot.validate()?;
    let all = snapshot.partitions.iter().map(|p| (&p.topic[..], p.partition, &p.replicas[..]));
    Ok(Outcome { plan: Plan { moves: Vec::new(), made_for: digests(all) }, bytes_copied: 0 })
}
