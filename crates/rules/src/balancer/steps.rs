//! How a plan is carried out, on kring or on Kafka: what each step does next, and when it may begin.

use std::collections::HashMap;
use std::fmt;

use kring_wire::ids::BrokerId;
use serde::{Deserialize, Serialize};

use super::{Plan, Snapshot, Stale};
use crate::metadata::{MAX_ACTIVE_STEPS, Step};

/// Copies share their broker's rate, so more at once would only make each finish later.
const COPIES_PER_BROKER: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionName {
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for PartitionName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic.escape_debug(), self.index)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error(transparent)]
    Stale(#[from] Stale),
    #[error("the plan puts {partition} on broker {broker}, which is not in the cluster")]
    UnknownBroker { partition: PartitionName, broker: BrokerId },
    #[error("the plan puts {partition} on broker {broker}, which is down")]
    DownBroker { partition: PartitionName, broker: BrokerId },
    #[error(
        "a copy of {partition} could never catch up: its new records alone take \
         {bytes_in_per_sec} bytes a second, and the throttle is {ceiling}"
    )]
    NeverCatchesUp { partition: PartitionName, bytes_in_per_sec: u64, ceiling: u64 },
}

/// Checks a plan against the cluster as it is, and adds the figures that its execution goes by.
pub fn steps_of(
    plan: &Plan,
    now: &Snapshot,
    ceiling: u64,
) -> Result<Vec<Step<PartitionName>>, Unfit> {
    plan.check(now.partitions.iter().map(|it| (&it.topic[..], it.partition, &it.replicas[..])))?;
    let by_name: HashMap<_, _> =
        now.partitions.iter().map(|it| ((&it.topic, it.partition), it)).collect();
    let mut steps = Vec::new();
    for planned in &plan.moves {
        let current = by_name[&(&planned.topic, planned.partition)];
        let step = Step {
            partition: PartitionName { topic: planned.topic.clone(), index: planned.partition },
            from: current.replicas.clone(),
            to: planned.replicas.clone(),
            size_bytes: current.size_bytes,
            bytes_in_per_sec: current.bytes_in_per_sec as u64,
        };
        let unknown = step.receivers().find(|id| now.brokers.iter().all(|it| it.id != *id));
        if let Some(broker) = unknown {
            return Err(Unfit::UnknownBroker { partition: step.partition, broker });
        }
        let down = step.receivers().find(|id| now.brokers.iter().any(|it| it.id == *id && it.down));
        if let Some(broker) = down {
            return Err(Unfit::DownBroker { partition: step.partition, broker });
        }
        check_catches_up(&step, ceiling)?;
        steps.push(step);
    }
    Ok(steps)
}

pub fn check_catches_up(step: &Step<PartitionName>, ceiling: u64) -> Result<(), Unfit> {
    let bytes_in_per_sec = step.bytes_in_per_sec;
    if step.receivers().next().is_some() && bytes_in_per_sec >= ceiling {
        let partition = step.partition.clone();
        return Err(Unfit::NeverCatchesUp { partition, bytes_in_per_sec, ceiling });
    }
    Ok(())
}

/// The assignment to aim at next, which gains one replica at most and loses one at most.
///
/// `leave_first` ranks the replicas that could make way for a new one; the lowest goes.
pub fn next_hop<K: Ord>(
    current: &[BrokerId],
    target: &[BrokerId],
    leave_first: impl Fn(BrokerId, Option<BrokerId>) -> K,
) -> Vec<BrokerId> {
    let arriving: Vec<_> = target.iter().copied().filter(|id| !current.contains(id)).collect();
    let leaving: Vec<_> = current.iter().copied().filter(|id| !target.contains(id)).collect();
    if arriving.len() <= 1 && leaving.len() <= 1 {
        return target.to_vec();
    }
    let new = arriving.first().copied();
    // From the back, so that among equals the leader stays longest.
    let old = leaving.into_iter().rev().min_by_key(|old| leave_first(*old, new));
    current.iter().copied().filter(|id| Some(*id) != old).chain(new).collect()
}

/// Whether `next` may join the steps that are under way. Their brokers keep at least half of the
/// ceiling for catching up, unless one partition alone needs more.
pub fn has_room<P>(active: &[Step<P>], next: &Step<P>, ceiling: u64) -> bool {
    let has_room_at = |end| {
        let (copies, bytes_in_per_sec) = copies_at(active, end);
        let needed = bytes_in_per_sec.saturating_add(next.bytes_in_per_sec);
        copies == 0 || (copies < COPIES_PER_BROKER && needed <= ceiling / 2)
    };
    active.len() < MAX_ACTIVE_STEPS && ends(next).all(has_room_at)
}

/// The rate at which the busiest broker's copies would just keep up with their producers.
pub fn break_even_rate<P>(active: &[Step<P>]) -> u64 {
    active.iter().flat_map(ends).map(|end| copies_at(active, end).1).max().unwrap_or(0)
}

/// A broker has one rate for sending and one for fetching.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Sender(BrokerId),
    Receiver(BrokerId),
}

fn ends<P>(step: &Step<P>) -> impl Iterator<Item = End> {
    let sender = step.receivers().next().and(step.from.first().copied());
    step.receivers().map(End::Receiver).chain(sender.map(End::Sender))
}

/// Their number, and what producers write to them.
fn copies_at<P>(active: &[Step<P>], end: End) -> (usize, u64) {
    let copies = active.iter().filter(|step| ends(step).any(|it| it == end));
    copies
        .fold((0, 0), |(count, rate), step| (count + 1, step.bytes_in_per_sec.saturating_add(rate)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancer::{Broker, Move, Partition};

    fn ids(brokers: &[i32]) -> Vec<BrokerId> {
        brokers.iter().copied().map(BrokerId).collect()
    }

    fn step(from: &[i32], to: &[i32], bytes_in_per_sec: u64) -> Step<()> {
        Step { partition: (), from: ids(from), to: ids(to), size_bytes: 1, bytes_in_per_sec }
    }

    #[test]
    fn only_so_many_steps_are_under_way_however_many_brokers_have_room() {
        let apart: Vec<_> = (0..=128).map(|it| step(&[2 * it], &[2 * it + 1], 0)).collect();
        assert_eq!(
            [127, 128].map(|count| has_room(&apart[..count], &apart[128], 1)),
            [true, false]
        );
    }

    #[test]
    fn hops_reach_any_target_one_replica_at_a_time_with_no_spare_copy() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut replicas = || {
            let mut brokers = ids(&[0, 1, 2, 3, 4, 5, 6]);
            random.shuffle(&mut brokers);
            brokers[..random.usize(1..=5)].to_vec()
        };
        for _ in 0..2_000 {
            let (start, target) = (replicas(), replicas());
            let (mut current, mut copies) = (start.clone(), 0);
            while current != target {
                let hop = next_hop(&current, &target, |_, _| ());
                let gained = hop.iter().filter(|id| !current.contains(id)).count();
                let lost = current.iter().filter(|id| !hop.contains(id)).count();
                assert!(gained <= 1 && lost <= 1 && hop != current, "{current:?} to {hop:?}");
                assert!(hop.len() >= start.len().min(target.len()));
                (current, copies) = (hop, copies + gained);
            }
            assert_eq!(copies, target.iter().filter(|id| !start.contains(id)).count());
        }
    }

    #[test]
    fn the_leader_leaves_last_unless_it_ranks_lowest() {
        let (current, target) = (ids(&[1, 2, 3]), ids(&[4, 5, 3]));
        assert_eq!(next_hop(&current, &target, |_, _| ()), ids(&[1, 3, 4]));
        assert_eq!(next_hop(&current, &target, |old, _| old), ids(&[2, 3, 4]));
    }

    #[test]
    fn copies_share_a_broker_only_while_they_can_catch_up_together() {
        let active = [step(&[1], &[2], 30)];
        assert!(has_room(&active, &step(&[3], &[2], 20), 100));
        assert!(!has_room(&active, &step(&[3], &[2], 21), 100));
        assert!(!has_room(&active, &step(&[1], &[3], 21), 100));
        assert!(has_room(&active, &step(&[2], &[1], 99), 100));
        assert!(has_room(&active, &step(&[1, 2], &[2, 1], 1_000), 100));
        assert!(!has_room(&vec![step(&[1], &[2], 0); 4], &step(&[3], &[2], 0), 100));
        assert_eq!(break_even_rate(&[step(&[1], &[2], 30), step(&[3], &[2], 20)]), 50);
    }

    #[test]
    fn only_a_copy_needs_a_live_receiver_and_a_throttle_above_the_produce_rate() {
        let partition = Partition {
            topic: "t".into(),
            replicas: ids(&[0, 1]),
            bytes_in_per_sec: 500.0,
            ..Partition::default()
        };
        let brokers = (0..4)
            .map(|id| Broker { id: BrokerId(id), down: id == 3, ..Broker::default() })
            .collect();
        let now = Snapshot { brokers, partitions: vec![partition], ..Snapshot::default() };
        let steps = |to: &[i32], ceiling| {
            let planned = Move { topic: "t".into(), replicas: ids(to), ..Move::default() };
            steps_of(&Plan { moves: vec![planned], ..Plan::default() }, &now, ceiling)
        };
        assert!(steps(&[1, 0], 1).is_ok() && steps(&[0, 2], 501).is_ok());
        assert_eq!(
            steps(&[0, 2], 500).unwrap_err().to_string(),
            "a copy of t-0 could never catch up: its new records alone take 500 bytes a second, \
             and the throttle is 500"
        );
        assert!(matches!(steps(&[0, 3], 501), Err(Unfit::DownBroker { .. })));
        assert!(matches!(steps(&[0, 4], 501), Err(Unfit::UnknownBroker { .. })));
    }
}
