//! Finds a run's worst spikes of latency, and what the observations say caused each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::measure::distribution::Distribution;
use crate::measure::observation::Cause;
use crate::measure::slot::Slot;
use crate::units;

const MAX_SPIKES: usize = 5;
/// A cause must cover so much of the longest wait.
const LEAST_SHARE: f64 = 0.5;
/// The metadata may show a change so much later than a producer has felt it.
const ROLES_DELAY_S: f64 = 1.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spike {
    /// From the first slot with a slow record to when the last got through.
    pub at_s: f64,
    pub duration_s: f64,
    pub records: u64,
    pub longest_us: u64,
    pub cause: Cause,
    pub broker: Option<i32>,
    pub explanation: String,
}

/// One kind of latency, and from where on it is slow.
struct Latency {
    of: fn(&Slot) -> &Distribution,
    slow_us: u64,
}

impl Latency {
    /// What is usual is the p99 of the calmest tenth of the run, so that a long spike is not.
    fn new(run: &Run, (limit_us, planned_us): (u64, u64), of: fn(&Slot) -> &Distribution) -> Self {
        let filled = run.slots.iter().map(of).filter(|it| it.max() > 0);
        let mut p99s: Vec<u64> =
            filled.map(|it| it.to_histogram().value_at_quantile(0.99)).collect();
        p99s.sort_unstable();
        let usual_us = p99s.get(p99s.len() / 10).copied().unwrap_or(0).max(planned_us);
        Self { of, slow_us: limit_us.saturating_add(usual_us.saturating_mul(2)) }
    }

    fn longest_if_slow(&self, slot: &Slot) -> u64 {
        Some((self.of)(slot).max()).filter(|max| *max >= self.slow_us).unwrap_or(0)
    }
}

/// In the order of time.
pub fn worst(run: &Run) -> Vec<Spike> {
    let Some(limit_us) = run.spike_limit_us else { return Vec::new() };
    let produce = Latency::new(run, (limit_us, 0), |slot| &slot.produce);
    let end_to_end = Latency::new(run, (limit_us, transaction_us(run)), |slot| &slot.end_to_end);
    let longest = |slot| produce.longest_if_slow(slot).max(end_to_end.longest_if_slow(slot));
    let longest_us: Vec<u64> = run.slots.iter().map(longest).collect();
    let mut stretches = stretches(&longest_us, run.slot_seconds);
    stretches.sort_by_key(|(slots, _)| Reverse(longest_us[slots.clone()].iter().max()));
    stretches.truncate(MAX_SPIKES);
    stretches.sort_by_key(|(slots, _)| slots.start);
    let spike = |(slots, end_s): (Range<usize>, f64)| {
        let peak = |it: &Latency| {
            slots
                .clone()
                .map(|slot| (it.longest_if_slow(&run.slots[slot]), slot))
                .max()
                .unwrap_or_default()
        };
        let only_consumers = peak(&produce).0 < peak(&end_to_end).0 / 2;
        let latency = if only_consumers { &end_to_end } else { &produce };
        let (longest_us, slot) = peak(latency);
        let counts =
            run.slots[slots.clone()].iter().map(|it| (latency.of)(it).count_from(latency.slow_us));
        let (records, at_s) = (counts.sum(), slots.start as f64 * run.slot_seconds);
        let wait = Wait { run, slot, seconds: longest_us as f64 / 1e6, only_consumers };
        let (cause, broker, reason) = wait.explain();
        let subject = if records == 1 {
            "1 record waited".into()
        } else {
            format!("{records} records waited up to")
        };
        let explanation = format!("{subject} {}{reason}", units::micros(longest_us as f64));
        Spike { at_s, duration_s: end_s - at_s, records, longest_us, cause, broker, explanation }
    };
    stretches.into_iter().map(spike).collect()
}

/// How long a transaction lasts on average, if consumers wait for its end.
fn transaction_us(run: &Run) -> u64 {
    let counts = run.slots.iter().map(|slot| slot.counts);
    let ended: u64 = counts.map(|it| it.committed_transactions + it.aborted_transactions).sum();
    let level = run.settings.get("consumer.isolation.level");
    if ended == 0 || level.is_none_or(|level| level != "read_committed") {
        return 0;
    }
    let producers = run.shape.topics * run.shape.producers_per_topic;
    (1e6 * run.seconds * producers as f64 / ended as f64) as u64
}

/// Slots with slow records, each run of them with the time by which those were through.
fn stretches(longest_us: &[u64], slot_seconds: f64) -> Vec<(Range<usize>, f64)> {
    let mut all: Vec<(Range<usize>, f64)> = Vec::new();
    for (slot, &longest_us) in longest_us.iter().enumerate().filter(|it| *it.1 > 0) {
        let start_s = slot as f64 * slot_seconds;
        let end_s = start_s + slot_seconds + longest_us as f64 / 1e6;
        match all.last_mut() {
            Some((slots, until_s)) if start_s < *until_s => {
                (slots.end, *until_s) = (slot + 1, end_s.max(*until_s));
            }
            _ => all.push((slot..slot + 1, end_s)),
        }
    }
    all
}

/// The longest of a spike. It began somewhere in its slot.
struct Wait<'a> {
    run: &'a Run,
    slot: usize,
    seconds: f64,
    only_consumers: bool,
}

type Suspect = (Cause, Option<i32>);

impl Wait<'_> {
    fn start_s(&self) -> f64 {
        self.slot as f64 * self.run.slot_seconds
    }

    /// Those that cover enough of it, the best explanation first.
    fn suspects(&self) -> Vec<Suspect> {
        let (from, to) = (self.start_s(), self.start_s() + self.run.slot_seconds + self.seconds);
        let mut times = BTreeMap::<Suspect, Vec<Range<f64>>>::new();
        for it in &self.run.observations {
            if it.from < to && it.to > from && (self.only_consumers || !it.only_consumers) {
                times
                    .entry((it.cause, it.broker))
                    .or_default()
                    .push(it.from.max(from)..it.to.min(to));
            }
        }
        let lateness = self.run.slots[self.slot].lateness.max() as f64 / 1e6;
        let covers = times.into_iter().map(|(it, times)| (it, most_within(times, self.seconds)));
        let mut covers: Vec<_> = covers.chain([((Cause::Generator, None), lateness)]).collect();
        covers.retain(|&(suspect, seconds)| {
            seconds >= LEAST_SHARE * self.seconds && self.matters(suspect)
        });
        covers.sort_by(|one, other| one.0.0.cmp(&other.0.0).then(other.1.total_cmp(&one.1)));
        covers.into_iter().map(|(suspect, _)| suspect).collect()
    }

    /// The partitions that a broker leads, and those that it follows in sync.
    fn roles(&self, broker: Option<i32>) -> Option<(usize, usize)> {
        let roles = self.run.brokers.get(&broker?)?.roles_at(self.start_s())?;
        Some((roles.leaders, roles.in_sync.saturating_sub(roles.leaders)))
    }

    /// Then it has handed its partitions over, and has not failed.
    fn stays_in_sync(&self, broker: Option<i32>) -> bool {
        let Some(broker) = broker.and_then(|id| self.run.brokers.get(&id)) else { return false };
        let end_s = self.start_s() + self.run.slot_seconds + self.seconds + ROLES_DELAY_S;
        let mut during =
            broker.roles.iter().filter(|it| (self.start_s()..end_s).contains(&it.at_s));
        broker.roles_at(self.start_s()).is_some_and(|before| {
            during.clone().any(|it| it.leaders < before.leaders)
                && during.all(|it| it.in_sync >= before.in_sync)
        })
    }

    /// A broker that stands still holds nothing up if it has no part in the run.
    fn matters(&self, (cause, broker): Suspect) -> bool {
        !matches!(cause, Cause::Stopped | Cause::GarbageCollection)
            || self.roles(broker) != Some((0, 0))
    }

    fn explain(&self) -> (Cause, Option<i32>, String) {
        let suspects = self.suspects();
        let Some(&(mut cause, broker)) = suspects.first() else {
            let what = if self.only_consumers { "delivered" } else { "acknowledged" };
            return (Cause::Unknown, None, format!(" to be {what}; the cause is unknown"));
        };
        let same = suspects.iter().filter(|it| it.1 == broker);
        let condition = same.filter_map(|it| condition(it.0)).next().unwrap_or_default();
        let leads = self.roles(broker).map(|(leaders, _)| leaders > 0);
        // Kafka does not say what a request has waited for.
        if matches!(cause, Cause::Stopped | Cause::GarbageCollection) && leads == Some(false) {
            cause = Cause::Follower;
        }
        let id = broker.map_or("?".into(), |id| id.to_string());
        let reason = match cause {
            Cause::Backlog => "the consumers, which the workload held back".into(),
            Cause::Generator => "the generator itself, which was short of CPU".into(),
            Cause::Leader if condition.is_empty() && self.stays_in_sync(broker) => {
                format!("leadership to move from broker {id}, which stayed in sync")
            }
            Cause::Leader => format!("a new leader in place of broker {id}{condition}"),
            Cause::Unavailable => format!("their leader, broker {id}, to serve again"),
            Cause::Quota => format!("a quota on broker {id}"),
            Cause::Disk => format!("the disk of broker {id}"),
            Cause::Sync => format!("a sync on broker {id}"),
            Cause::Follower if leads == Some(true) && !condition.is_empty() => {
                format!("follower {id}{condition}, and for the partitions that it leads")
            }
            Cause::Follower => format!("follower {id}{condition}"),
            Cause::Stopped | Cause::GarbageCollection | Cause::Stall => {
                format!("broker {id}{condition}")
            }
            Cause::Memory => format!("memory on broker {id}"),
            Cause::Election => format!("an election to reach broker {id}"),
            Cause::Commit => format!("a transaction's commit, coordinated by broker {id}"),
            Cause::Rebalance => format!("their group to rebalance, coordinated by broker {id}"),
            Cause::Unknown => "something unknown".into(),
        };
        (cause, broker, format!(" for {reason}"))
    }
}

fn condition(cause: Cause) -> Option<&'static str> {
    match cause {
        Cause::Stopped => Some(", whose process was stopped"),
        Cause::GarbageCollection => Some(", which was collecting garbage"),
        Cause::Stall => Some(", where a shard had stalled"),
        _ => None,
    }
}

/// The most that `times` cover of any stretch of this length.
fn most_within(mut times: Vec<Range<f64>>, length: f64) -> f64 {
    times.sort_by(|one, other| one.start.total_cmp(&other.start));
    let from = |first: usize| {
        let (mut reached, end) = (times[first].start, times[first].start + length);
        let gain = |time: &Range<f64>| {
            let gain = (time.end.min(end) - time.start.max(reached)).max(0.0);
            reached = reached.max(time.end);
            gain
        };
        times[first..].iter().take_while(|time| time.start < end).map(gain).sum()
    };
    (0..times.len()).map(from).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::observation::Observation;
    use crate::results::brokers::{Broker, Roles};
    use crate::results::measured::tests::run_of;

    /// The records of the fourth second wait 2 s.
    fn explain(observed: &[(Cause, i32, Range<f64>)]) -> String {
        let mut run = Run { spike_limit_us: Some(50_000), ..run_of(&[1, 1, 1, 2000, 1000, 1, 1]) };
        for (id, leaders, in_sync) in [(1, 1, 1), (2, 0, 1), (3, 0, 0)] {
            let roles = vec![Roles { at_s: 0.0, leaders, in_sync }];
            run.brokers.insert(id, Broker { roles, ..Broker::default() });
        }
        for (cause, broker, Range { start: from, end: to }) in observed.iter().cloned() {
            let broker = Some(broker);
            let only_consumers = cause == Cause::Rebalance;
            run.observations.push(Observation { cause, broker, only_consumers, from, to });
        }
        let [spike] = &worst(&run)[..] else { panic!("there is not one spike") };
        spike.explanation.strip_prefix("200 records waited up to 2 s ").unwrap().to_owned()
    }

    #[test]
    fn the_deepest_cause_that_covers_the_wait_is_named() {
        let follower = (Cause::Follower, 2, 3.0..5.0);
        assert_eq!(explain(std::slice::from_ref(&follower)), "for follower 2");
        assert_eq!(
            explain(&[follower.clone(), (Cause::Disk, 2, 3.1..5.0)]),
            "for the disk of broker 2"
        );
        assert_eq!(explain(&[follower, (Cause::Disk, 2, 3.1..3.5)]), "for follower 2");
        let collecting = |broker| explain(&[(Cause::GarbageCollection, broker, 3.5..5.5)]);
        assert_eq!(collecting(1), "for broker 1, which was collecting garbage");
        assert_eq!(collecting(2), "for follower 2, which was collecting garbage");
    }

    #[test]
    fn what_is_short_or_elsewhere_or_cannot_delay_a_produce_is_no_cause() {
        let beside = [
            (Cause::Quota, 1, 3.0..3.4),
            (Cause::Quota, 1, 5.3..6.0),
            (Cause::Disk, 1, 0.0..3.0),
            (Cause::Stopped, 3, 3.0..5.0),
            (Cause::Rebalance, 1, 3.0..5.0),
        ];
        assert_eq!(explain(&beside), "to be acknowledged; the cause is unknown");
    }

    #[test]
    fn a_leader_that_hands_over_is_told_from_one_that_fails() {
        let sentence = |in_sync| {
            let mut run = Run { spike_limit_us: Some(50_000), ..run_of(&[1, 2000, 1, 1]) };
            let before = Roles { at_s: 0.0, leaders: 2, in_sync: 3 };
            let roles = vec![before, Roles { at_s: 3.0, leaders: 1, in_sync }];
            run.brokers.insert(1, Broker { roles, ..Broker::default() });
            let (cause, broker, only_consumers) = (Cause::Leader, Some(1), false);
            run.observations.push(Observation {
                cause,
                broker,
                only_consumers,
                from: 1.0,
                to: 3.0,
            });
            worst(&run).remove(0).explanation
        };
        assert!(sentence(3).ends_with("leadership to move from broker 1, which stayed in sync"));
        assert!(sentence(1).ends_with("a new leader in place of broker 1"));
    }

    #[test]
    fn an_evenly_slow_run_has_no_spike_and_a_ragged_one_shows_its_worst() {
        let longest = |latencies: &[u64]| {
            let spikes = worst(&Run { spike_limit_us: Some(50_000), ..run_of(latencies) });
            Vec::from_iter(spikes.iter().map(|spike| spike.longest_us.div_ceil(1000)))
        };
        assert_eq!(longest(&[200, 210, 300, 200]), [0; 0]);
        let ragged = [90, 1, 60, 1, 100, 1, 110, 1, 70, 1, 120, 1, 80];
        assert_eq!(longest(&ragged), [90, 100, 110, 120, 80]);
    }
}
