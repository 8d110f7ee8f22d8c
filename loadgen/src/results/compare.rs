//! Decides whether a candidate is worse than a baseline, or that the runs cannot tell.

use std::fmt;

use anyhow::{Context, Result};

use super::Outcome;
use super::measured::{Figures, Percentiles};
use super::merge::difference;
use crate::input::sweep::canonical;
use crate::input::values;

/// In the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    Noise,
    Regression,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub name: String,
    phase: Option<String>,
    metric: Metric,
    pub fraction: f64,
}

#[derive(Clone, Copy, Debug)]
enum Metric {
    Rate,
    Gap,
    Latency(fn(&Figures) -> Option<Percentiles>, fn(Percentiles) -> u64),
}

impl Limit {
    pub fn defaults(flat_out: bool) -> Vec<Self> {
        let all = ["produce_us.p99=10%", "end_to_end_us.p99=10%", "achieved_per_sec=10%"];
        let limits = all.into_iter().filter_map(Self::try_parse);
        limits.filter(|limit| !flat_out || matches!(limit.metric, Metric::Rate)).collect()
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Self::try_parse(text).ok_or(
            "[before.|during.|after.]METRIC=N%, where METRIC is achieved_per_sec, \
             longest_ack_gap_us, or \
             produce_us or end_to_end_us with .p50, .p99, .p999 or .max",
        )
    }

    fn try_parse(text: &str) -> Option<Self> {
        let (name, limit) = text.split_once('=').filter(|(_, limit)| limit.ends_with('%'))?;
        let (phase, metric) = match name.split_once('.') {
            Some((phase @ ("before" | "during" | "after"), metric)) => {
                (Some(phase.to_owned()), metric)
            }
            _ => (None, name),
        };
        let percentile = |name| -> Option<fn(Percentiles) -> u64> {
            match name {
                "p50" => Some(|all| all.p50),
                "p99" => Some(|all| all.p99),
                "p999" => Some(|all| all.p999),
                "max" => Some(|all| all.max),
                _ => None,
            }
        };
        let metric = match metric.split_once('.').unwrap_or((metric, "")) {
            ("achieved_per_sec", "") => Metric::Rate,
            ("longest_ack_gap_us", "") => Metric::Gap,
            ("produce_us", name) => {
                Metric::Latency(|figures| figures.produce_us, percentile(name)?)
            }
            ("end_to_end_us", name) => {
                Metric::Latency(|figures| figures.end_to_end_us, percentile(name)?)
            }
            _ => return None,
        };
        Some(Self {
            name: name.to_owned(),
            phase,
            metric,
            fraction: values::fraction(limit).filter(|limit| *limit >= 0.0)?,
        })
    }

    pub fn sample(&self, outcomes: &[Outcome]) -> Result<Sample> {
        let value = |Outcome { measured, .. }: &Outcome| {
            let figures = match &self.phase {
                Some(name) => &measured.phases.iter().find(|phase| phase.name == *name)?.figures,
                None => &measured.whole,
            };
            Some(match self.metric {
                Metric::Rate => figures.achieved_per_sec,
                Metric::Gap => figures.longest_ack_gap_us as f64,
                Metric::Latency(kind, percentile) => percentile(kind(figures)?) as f64,
            })
        };
        let values = outcomes.iter().map(value).collect::<Option<_>>();
        let lacking = if self.phase.is_some() { "such phase" } else { "latency from due times" };
        values.map(Sample::of).with_context(|| format!("{}: a run has no {lacking}", self.name))
    }

    pub fn judge(&self, baseline: Sample, candidate: Sample) -> Verdict {
        // With the sign turned for rates, more is always worse.
        let sign = if matches!(self.metric, Metric::Rate) { -1.0 } else { 1.0 };
        let ends = |sample: Sample| {
            if sign > 0.0 { (sample.least, sample.most) } else { (sample.most, sample.least) }
        };
        let worse = |from: f64, to: f64, by: f64| sign * (to - from) > by * from;
        let ((baseline_best, baseline_worst), (candidate_best, candidate_worst)) =
            (ends(baseline), ends(candidate));
        if worse(baseline.median, candidate.median, self.fraction) {
            return if worse(baseline_worst, candidate_best, 0.0) {
                Verdict::Regression
            } else {
                Verdict::Noise
            };
        }
        let steady = baseline.spread().max(candidate.spread()) <= self.fraction;
        if steady || !worse(baseline_best, candidate_worst, self.fraction) {
            Verdict::Pass
        } else {
            Verdict::Noise
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Sample {
    /// There is at least one value.
    fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            median: (values[last / 2] + values[last.div_ceil(2)]) / 2.0,
            least: values[0],
            most: values[last],
        }
    }

    fn spread(self) -> f64 {
        if self.most > self.least { (self.most - self.least) / self.median } else { 0.0 }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} (spread {:.1}%)", self.median, self.spread() * 100.0)
    }
}

/// The fields of a workload that a result records under other names.
const RECORDED_AS: [(&[&str], &[&str]); 11] = [
    (&["topics"], &["partitions", "partitioning", "subscriptions"]),
    (&["partitionsPerTopic"], &["partitions", "partitioning"]),
    (&["partitionDistributor", "partitionZipfExponent"], &["partitioning"]),
    (&["subscriptionsPerTopic"], &["subscriptions"]),
    (&["keyDistributor", "keyCount", "keyZipfExponent"], &["keys"]),
    (&["messageSize", "messageSizeDistribution"], &["sizes", "payload"]),
    (&["payloadFile", "useRandomizedPayloads", "randomBytesRatio"], &["payload"]),
    (&["duration", "testDurationMinutes"], &["duration", "warmup"]),
    (&["warmupDurationMinutes"], &["warmup"]),
    (&["requestsPerTransaction"], &["abortShare", "transaction.timeout.ms"]),
    (&["producer.acks"], &["enable.idempotence"]),
];

/// Whether `key`, as `--sweep` takes it or as a result has it, changes the `recorded` setting.
pub fn decides(key: &str, recorded: &str) -> bool {
    let (key, name) = (canonical(key), recorded.split_once('.').map_or("", |it| it.1));
    let is_key = |field: &&str| canonical(field) == key;
    key == canonical(recorded)
        || (!name.contains('.') && is_key(&name))
        || RECORDED_AS
            .iter()
            .any(|(fields, names)| fields.iter().any(is_key) && names.contains(&name))
}

/// Why `other` cannot be set beside `first`, from which it is meant to differ in `keys`.
pub fn obstacle(first: &Outcome, other: &Outcome, keys: &[String]) -> Option<String> {
    let machines = |Outcome { run, .. }: &Outcome| {
        let hosts = run.hosts.iter().map(|host| {
            format!("{} of {} × {}", host.cpus.len(), host.machine.cpus, host.machine.processor)
        });
        hosts
            .chain(run.launched.iter().map(|cluster| cluster.file_system.clone()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    if !other.measured.valid {
        return Some(format!("it is not valid: {}", other.measured.invalid_reasons.join("; ")));
    }
    if other.run.is_generator_busy() {
        return Some("its rate is the generator's, and not the cluster's".into());
    }
    let is_meant = |recorded: &str| keys.iter().any(|key| decides(key, recorded));
    if let Some(difference) = difference(&first.run, &other.run, is_meant) {
        return Some(format!("it has another workload: {difference}; if so meant, see --differs"));
    }
    let (first, other) = (machines(first), machines(other));
    (first != other).then(|| format!("it is from another machine: {other}, not {first}"))
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn judge(limit: &str, baseline: &[f64], candidate: &[f64]) -> Verdict {
        Limit::parse(limit)
            .unwrap()
            .judge(Sample::of(baseline.to_vec()), Sample::of(candidate.to_vec()))
    }

    #[test]
    fn medians_decide_unless_the_spread_forbids_it() {
        let latency = |baseline: &[f64], candidate: &[f64]| {
            judge("during.produce_us.p99=10%", baseline, candidate)
        };
        assert_eq!(latency(&[99.0, 100.0, 104.0], &[104.0, 109.0, 112.0]), Pass);
        assert_eq!(latency(&[99.0, 100.0, 104.0], &[105.0, 111.0, 150.0]), Regression);
        assert_eq!(latency(&[60.0, 100.0, 140.0], &[90.0, 120.0, 150.0]), Noise);
        assert_eq!(latency(&[60.0, 100.0, 140.0], &[60.0, 100.0, 140.0]), Noise);
        assert_eq!(latency(&[60.0, 100.0, 140.0], &[20.0, 30.0, 50.0]), Pass);
    }

    #[test]
    fn a_rate_regresses_downwards() {
        assert_eq!(
            [80.0, 120.0].map(|rate| judge("achieved_per_sec=5%", &[100.0], &[rate])),
            [Regression, Pass]
        );
        assert!(
            Limit::parse("produce_us.p98=5%").is_err() && Limit::parse("produce_us.p99=5").is_err()
        );
    }
}
