//! When an event is over, and how much was copied on the way.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::events::Stage;
use super::until;
use crate::clock::{self, MICROSECOND, Nanos, nanos};
use crate::kafka::cluster::{Place, View};
use crate::plan::Plan;
use crate::worker::REPORT_EVERY;

pub const OBSERVE_EVERY: Duration = Duration::from_millis(100);

/// Counts what replicas copy: the acknowledged bytes that each lacked when it joined an ISR.
#[derive(Default)]
pub struct Copies {
    pub bytes: u64,
    replicas: HashMap<(Place, i32), Replica>,
}

#[derive(Clone, Copy, Default)]
struct Replica {
    in_sync: bool,
    /// The partition's size when the replica was last in sync.
    holds: u64,
}

impl Copies {
    fn observe(&mut self, view: &View, plan: &Plan, down: &BTreeSet<i32>) {
        let before = std::mem::take(&mut self.replicas);
        for (place, account) in plan.accounts() {
            let (partition, size) = (view.partition(place), account.written().bytes);
            for broker in &partition.replicas {
                let known = before.get(&(place, *broker)).copied().unwrap_or_default();
                let in_sync = partition.in_sync.contains(broker) && !down.contains(broker);
                if in_sync && !known.in_sync && !before.is_empty() {
                    self.bytes += size - known.holds;
                }
                self.replicas.insert(
                    (place, *broker),
                    Replica { in_sync, holds: if in_sync { size } else { known.holds } },
                );
            }
        }
    }
}

impl Stage<'_> {
    /// Looks at the cluster, and says whether every partition has a leader and a full ISR. A broker
    /// that is down on purpose or has left the cluster is not waited for.
    pub async fn observe(&self) -> bool {
        if self.trial.cluster.refresh().await.is_err() {
            return false;
        }
        let (view, down) = (self.trial.cluster.view(), self.down());
        self.copies.borrow_mut().observe(&view, &self.trial.plan, &down);
        let serves = |broker: &i32| view.brokers.contains_key(broker) && !down.contains(broker);
        view.partitions().all(|(_, one)| {
            one.leader.as_ref().is_some_and(serves)
                && one.replicas.iter().all(|broker| serves(broker) == one.in_sync.contains(broker))
        })
    }

    /// Waits until the ISRs are full, the groups are stable and no backlog is left.
    pub async fn await_recovery(&self) {
        let usual = self.usual_passage();
        let is_whole = async || self.observe().await && self.trial.plan.groups_are_stable();
        while !(is_whole().await && self.passage().await <= usual && is_whole().await) {
            tokio::time::sleep(OBSERVE_EVERY).await;
        }
    }

    /// How long it takes until all records that are due by now have been acknowledged and read.
    async fn passage(&self) -> Nanos {
        let (plan, started) = (&self.trial.plan, clock::now());
        until(|| self.crew.monitor.settled_until() >= started).await;
        if plan.has_share_groups() {
            // They read in no order, so their highest offset says nothing.
            for (_, account) in plan.accounts() {
                let acked = account.written().acked.clone();
                until(|| account.ledgers().all(|ledger| ledger.missing(&acked).is_empty())).await;
            }
            return clock::now() - started;
        }
        let ends: Vec<i64> =
            plan.accounts().map(|(_, account)| account.written().end_offset).collect();
        until(|| {
            plan.accounts().zip(&ends).all(|((_, account), end)| {
                account.ledgers().all(|ledger| ledger.next_offset() >= *end)
            })
        })
        .await;
        clock::now() - started
    }

    /// The longest passage without a backlog, judging by the time before the first event.
    fn usual_passage(&self) -> Nanos {
        let plan = &self.trial.plan;
        let calm_slots = plan
            .workload
            .events
            .first()
            .map_or(0, |first| nanos(first.at) / self.grid.width)
            .saturating_sub(1);
        let consumer = &plan.clients.consumer;
        let waits = plan.clients.producer.linger
            + if consumer.fetch_min_bytes > 1 { consumer.fetch_max_wait } else { Duration::ZERO };
        2 * REPORT_EVERY
            + nanos(self.trial.time_to_fill_transaction())
            + nanos(waits)
            + 2 * self.crew.monitor.p99_of_first(calm_slots as usize) * MICROSECOND
    }
}
