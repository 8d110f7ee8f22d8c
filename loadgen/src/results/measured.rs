//! The figures of a run, of its phases and of its events, and whether they can be trusted.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::run::{EventRecord, Run};
use super::spikes::{self, Spike};
use crate::measure::distribution::{Distribution, Histogram, histogram};
use crate::measure::slot::{Counts, Slot};

/// Records due this long before an event are still in flight when it strikes.
const LEAD_SECONDS: f64 = 0.05;
/// The rate is missed when this fraction of the records is not acknowledged in time...
const SHORTFALL: f64 = 0.02;
/// ...and that is more than the records of this many seconds, which may be in flight at the end.
const SHORTFALL_SECONDS: f64 = 0.25;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub valid: bool,
    pub invalid_reasons: Vec<String>,
    #[serde(flatten)]
    pub whole: Figures,
    /// The fraction of its CPU that the busiest worker used.
    pub generator_cpu: f64,
    pub ingress_imbalance: Option<Imbalance>,
    pub phases: Vec<Phase>,
    pub events: Vec<EventFigures>,
    #[serde(default)]
    pub spikes: Vec<Spike>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Imbalance {
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    pub valid: bool,
    pub invalid_reasons: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventFigures {
    pub name: String,
    pub at_s: f64,
    pub duration_s: f64,
    pub bytes_moved: u64,
    pub error: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub seconds: f64,
    pub offered_per_sec: f64,
    pub achieved_per_sec: f64,
    pub produce_requests_per_sec: f64,
    /// This and the next two count from due times, which a flat-out run has none of.
    pub produce_us: Option<Percentiles>,
    pub end_to_end_us: Option<Percentiles>,
    pub schedule_lateness_us: Option<Percentiles>,
    pub longest_ack_gap_us: u64,
    pub acked: u64,
    pub failed: u64,
    pub unsent: u64,
    pub delivered: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub redelivered: u64,
    pub transactions: Option<TransactionFigures>,
    pub share: Option<ShareFigures>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShareFigures {
    /// Deliveries whose acceptance the broker confirmed.
    pub accepted: u64,
    /// By a fetch that was sent after the confirmation, which is a fault.
    pub delivered_after_acceptance: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TransactionFigures {
    pub committed: u64,
    /// On purpose.
    pub aborted: u64,
    pub failed: u64,
    pub commit_us: Percentiles,
    pub aborted_records: u64,
    /// To a consumer under `read_committed`, which is a fault.
    pub aborted_delivered: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Percentiles {
    pub fn of(histogram: &Histogram) -> Self {
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|quantile| histogram.value_at_quantile(quantile));
        Self { p50, p99, p999, max: histogram.max() }
    }
}

/// Some slots of a run.
pub struct Span<'a> {
    run: &'a Run,
    slots: Vec<usize>,
}

impl<'a> Span<'a> {
    pub fn whole(run: &'a Run) -> Self {
        Self::new(run, 0..run.slots.len())
    }

    pub fn new(run: &'a Run, slots: impl Iterator<Item = usize>) -> Self {
        Self { run, slots: slots.take_while(|slot| *slot < run.slots.len()).collect() }
    }

    /// The run in pieces of about `seconds`, each with the time at which it begins.
    pub fn pieces(run: &'a Run, seconds: f64) -> impl Iterator<Item = (f64, Self)> {
        let step = ((seconds / run.slot_seconds).round() as usize).max(1);
        let piece = move |first: usize| {
            (first as f64 * run.slot_seconds, Self::new(run, first..first + step))
        };
        (0..run.slots.len()).step_by(step).map(piece)
    }

    pub fn slots(&self) -> impl Iterator<Item = &'a Slot> {
        self.slots.iter().map(|slot| &self.run.slots[*slot])
    }

    pub fn seconds(&self) -> f64 {
        self.slots.iter().fold(0.0, |sum, slot| sum + self.run.seconds_of(*slot))
    }

    pub fn per_second(&self, count: u64) -> f64 {
        if self.seconds() > 0.0 { count as f64 / self.seconds() } else { 0.0 }
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.slots().for_each(|slot| counts.add(&slot.counts));
        counts
    }

    pub fn merged(&self, which: fn(&Slot) -> &Distribution) -> Histogram {
        let mut merged = histogram();
        self.slots().for_each(|slot| which(slot).add_to(&mut merged));
        merged
    }

    pub fn produce(&self) -> Histogram {
        let counts = self.counts();
        self.with_misses(
            self.merged(|slot| &slot.produce),
            counts.failed.saturating_add(counts.unsent),
        )
    }

    pub fn end_to_end(&self) -> Histogram {
        let counts = self.counts();
        self.with_misses(
            self.merged(|slot| &slot.end_to_end),
            counts.wanted.saturating_sub(counts.delivered),
        )
    }

    /// A record that never made it ranks above every one that did.
    fn with_misses(&self, mut successes: Histogram, misses: u64) -> Histogram {
        if misses > 0 && !self.run.flat_out {
            let rank = self.run.delivery_timeout_us.min(1 << 60).max(successes.max() + 1);
            successes.record_n(rank, misses).expect("the histogram grows as needed");
        }
        successes
    }

    fn figures(&self) -> Figures {
        let counts = self.counts();
        let from_due = |histogram| (!self.run.flat_out).then(|| Percentiles::of(&histogram));
        Figures {
            seconds: self.seconds(),
            offered_per_sec: self.per_second(counts.offered),
            achieved_per_sec: self.per_second(counts.published),
            produce_requests_per_sec: self.per_second(counts.requests),
            produce_us: from_due(self.produce()),
            end_to_end_us: from_due(self.end_to_end()),
            schedule_lateness_us: from_due(self.merged(|slot| &slot.lateness)),
            longest_ack_gap_us: self.slots().map(|slot| slot.longest_gap_us).max().unwrap_or(0),
            acked: counts.acked,
            failed: counts.failed,
            unsent: counts.unsent,
            delivered: counts.delivered,
            lost: counts.lost,
            duplicated: counts.duplicated,
            reordered: counts.reordered,
            redelivered: counts.redelivered,
            transactions: self.run.has_transactions().then(|| TransactionFigures {
                committed: counts.committed_transactions,
                aborted: counts.aborted_transactions,
                failed: counts.failed_transactions,
                commit_us: Percentiles::of(&self.merged(|slot| &slot.commit)),
                aborted_records: counts.aborted,
                aborted_delivered: counts.aborted_delivered,
            }),
            share: self.run.has_share_groups().then_some(ShareFigures {
                accepted: counts.accepted,
                delivered_after_acceptance: counts.delivered_after_acceptance,
            }),
        }
    }
}

impl Figures {
    /// What verification has found.
    pub fn fault(&self) -> Option<&'static str> {
        if self.lost > 0 || self.duplicated > 0 || self.reordered > 0 {
            return Some("records were lost, duplicated or reordered");
        }
        if self.share.is_some_and(|it| it.delivered_after_acceptance > 0) {
            return Some("records were delivered again after their acceptance was confirmed");
        }
        let shown = self.transactions.filter(|it| it.aborted_delivered > 0);
        shown.map(|_| "records of aborted transactions were delivered under read_committed")
    }

    /// Lateness matters when it is a good part of the latency, or when records were not sent.
    fn lateness_doubt(&self, run: &Run) -> Option<String> {
        let lateness = self.schedule_lateness_us?.p99;
        let tolerated = if self.unsent > 0 { 0 } else { self.produce_us?.p99 / 4 };
        (lateness > run.lateness_limit_us.max(tolerated)).then(|| {
            format!("the generator was the limit: its own lateness has a p99 of {lateness} µs")
        })
    }

    fn rate_doubt(&self) -> Option<String> {
        let (offered, achieved) = (self.offered_per_sec, self.achieved_per_sec);
        let shortfall = (offered - achieved) * self.seconds;
        let allowed = (offered * (SHORTFALL * self.seconds).max(SHORTFALL_SECONDS)).max(1.0);
        (shortfall > allowed || self.unsent > 0).then(|| {
            let Self { failed, unsent, .. } = self;
            format!(
                "the rate was missed: {achieved:.0} of {offered:.0} records a second, \
                {failed} failed, {unsent} unsent"
            )
        })
    }

    /// A flat-out run has no rate to miss, but what it sends must be taken.
    fn flat_out_doubt(&self) -> Option<String> {
        let Self { acked, failed, .. } = *self;
        (self.achieved_per_sec == 0.0 || failed as f64 > SHORTFALL * (acked as f64 + failed as f64))
            .then(|| {
                format!(
                    "the cluster took {:.0} records a second, and {failed} failed",
                    self.achieved_per_sec
                )
            })
    }

    /// Says so if the generator could not do what was asked of it.
    pub fn generator_doubt(&self, run: &Run) -> Option<String> {
        let load = run.busiest_worker();
        let busy = || {
            format!(
                "the generator was the limit: a worker used {:.0}% of its CPU; give it more with \
                 --cpus",
                load * 100.0
            )
        };
        run.is_generator_busy().then(busy).or_else(|| self.lateness_doubt(run))
    }
}

impl Measured {
    pub fn of(run: &Run) -> Self {
        let whole = Span::whole(run).figures();
        let mut reasons: Vec<String> = run.failure.iter().chain(&run.doubts).cloned().collect();
        if run.flat_out {
            reasons.extend(whole.flat_out_doubt());
        } else {
            reasons.extend(whole.generator_doubt(run));
            reasons.extend(whole.rate_doubt());
        }
        reasons.extend(
            run.events.iter().filter_map(|event| {
                Some(format!("{} failed: {}", event.name, event.error.as_ref()?))
            }),
        );
        let event = |event: &EventRecord| EventFigures {
            name: event.name.clone(),
            at_s: event.start_s,
            duration_s: event.end_s - event.start_s,
            bytes_moved: event.bytes_moved,
            error: event.error.clone(),
            figures: Span::new(run, slots_of(run, event)).figures(),
        };
        Self {
            valid: reasons.is_empty(),
            invalid_reasons: reasons,
            whole,
            generator_cpu: run.busiest_worker(),
            ingress_imbalance: run.ingress.as_ref().map(|[before, after]| Imbalance {
                before: before.imbalance(),
                after: after.imbalance(),
            }),
            phases: phases(run),
            spikes: spikes::worst(run),
            events: run.events.iter().map(event).collect(),
        }
    }
}

fn slots_of(run: &Run, event: &EventRecord) -> Range<usize> {
    ((event.start_s - LEAD_SECONDS) / run.slot_seconds) as usize
        ..(event.end_s / run.slot_seconds).ceil() as usize
}

/// `during` is the time of any event, and `after` all other time since the first.
fn phases(run: &Run) -> Vec<Phase> {
    let windows: Vec<_> = run.events.iter().map(|event| slots_of(run, event)).collect();
    let name_of = |slot: usize| match () {
        () if windows.iter().any(|window| window.contains(&slot)) => "during",
        () if windows.iter().any(|window| window.start < slot) => "after",
        () => "before",
    };
    let phase = |name: &&str| {
        let figures =
            Span::new(run, (0..run.slots.len()).filter(|slot| name_of(*slot) == *name)).figures();
        let invalid_reasons = Vec::from_iter(figures.lateness_doubt(run));
        Phase {
            name: (*name).to_owned(),
            valid: invalid_reasons.is_empty(),
            invalid_reasons,
            figures,
        }
    };
    ["before", "during", "after"][..if windows.is_empty() { 1 } else { 3 }]
        .iter()
        .map(phase)
        .collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::clock::MILLISECOND;
    use crate::measure::distribution::Samples;

    /// One slot a second, each with 100 records of the given latency in milliseconds.
    pub fn run_of(latencies: &[u64]) -> Run {
        let slot = |latency: &u64| {
            let mut slot = Slot::<Samples>::default();
            (0..100).for_each(|_| slot.produce.record(latency * MILLISECOND));
            slot.counts = Counts { offered: 100, acked: 100, published: 100, ..Counts::default() };
            slot.into()
        };
        Run {
            seconds: latencies.len() as f64,
            slot_seconds: 1.0,
            slots: latencies.iter().map(slot).collect(),
            ..Run::default()
        }
    }

    #[test]
    fn failed_records_rank_above_every_success() {
        let mut run = run_of(&[1, 2]);
        run.slots[0].counts.failed = 3;
        let produce = Measured::of(&run).whole.produce_us.unwrap();
        assert_eq!((produce.p50, produce.p99), (2000, 2001));
    }

    #[test]
    fn a_flat_out_run_is_valid_unless_its_records_fail() {
        let mut run = Run { flat_out: true, ..run_of(&[1, 1]) };
        run.slots[0].counts.offered = 9000;
        assert!(Measured::of(&run).valid);
        run.slots[0].counts.failed = 5;
        assert_eq!(
            Measured::of(&run).invalid_reasons,
            ["the cluster took 100 records a second, and 5 failed"]
        );
    }

    #[test]
    fn an_event_splits_the_run_into_phases() {
        let mut run = run_of(&[1, 1, 2, 2, 0]);
        run.events.push(EventRecord {
            number: 0,
            name: "kill".into(),
            start_s: 2.5,
            end_s: 3.1,
            bytes_moved: 0,
            error: None,
        });
        let phases: Vec<_> = Measured::of(&run)
            .phases
            .iter()
            .map(|one| (one.figures.acked, one.figures.produce_us.unwrap().p99))
            .collect();
        assert_eq!(phases, [(200, 1000), (200, 2000), (100, 0)]);
    }

    #[test]
    fn a_missed_rate_or_a_late_generator_makes_a_run_invalid() {
        let mut run = run_of(&[8, 8]);
        assert!(Measured::of(&run).valid);
        run.slots[0].counts.published = 10;
        run.slots[1].lateness = run.slots[1].produce.clone();
        let reasons = Measured::of(&run).invalid_reasons;
        assert!(
            reasons[0].starts_with("the generator was the limit")
                && reasons[1].starts_with("the rate was missed: 55 of 100")
        );
    }
}
