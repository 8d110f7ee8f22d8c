//! The bytes that each broker takes in, as leader or follower, over a time without moves.

use std::collections::BTreeMap;

use crate::clock::{self, Nanos, seconds};
use crate::kafka::cluster::View;
use crate::plan::Plan;
use crate::results::run::Ingress;

/// What each partition had acknowledged at one moment.
pub struct Mark {
    time: Nanos,
    bytes: Vec<u64>,
}

impl Mark {
    pub fn now(plan: &Plan) -> Self {
        let bytes = plan.accounts().map(|(_, account)| account.written().bytes).collect();
        Self { time: clock::now(), bytes }
    }

    /// Charges what was acknowledged since the mark to every replica in `view`.
    pub fn ingress_since(&self, plan: &Plan, view: &View) -> Ingress {
        let now = Self::now(plan);
        let span = seconds(now.time - self.time).max(0.001);
        let mut brokers: BTreeMap<i32, f64> = view.brokers.keys().map(|id| (*id, 0.0)).collect();
        for ((_, partition), (then, now)) in view.partitions().zip(self.bytes.iter().zip(now.bytes))
        {
            for broker in &partition.replicas {
                brokers.entry(*broker).and_modify(|rate| *rate += (now - then) as f64 / span);
            }
        }
        Ingress(brokers)
    }
}
