//! The fields of the OpenMessaging Benchmark's result, with its meaning and units, so that its
//! plotting scripts work. Its latencies start at the send and leave out failed records.

use serde_json::{Map, Value, json};

use super::measured::Span;
use super::run::Run;
use crate::measure::distribution::{Distribution, Histogram};
use crate::measure::slot::{Counts, Slot};

const SAMPLE_SECONDS: f64 = 10.0;
const QUANTILES: [(&str, f64); 7] = [
    ("50pct", 0.5),
    ("75pct", 0.75),
    ("95pct", 0.95),
    ("99pct", 0.99),
    ("999pct", 0.999),
    ("9999pct", 0.9999),
    ("Max", 1.0),
];

struct Latency {
    series: &'static str,
    aggregate: &'static str,
    source: fn(&Slot) -> &Distribution,
    in_millis: bool,
}

const LATENCIES: [Latency; 3] = [
    Latency {
        series: "publishLatency",
        aggregate: "aggregatedPublishLatency",
        source: |slot| &slot.produce_since_send,
        in_millis: true,
    },
    Latency {
        series: "publishDelayLatency",
        aggregate: "aggregatedPublishDelayLatency",
        source: |slot| &slot.send_delay,
        in_millis: false,
    },
    Latency {
        series: "endToEndLatency",
        aggregate: "aggregatedEndToEndLatency",
        source: |slot| &slot.end_to_end_since_send,
        in_millis: true,
    },
];

pub fn fields(run: &Run) -> Map<String, Value> {
    let samples: Vec<Span> = Span::pieces(run, SAMPLE_SECONDS).map(|(_, span)| span).collect();
    let rates = |count: fn(Counts) -> u64| {
        Value::from_iter(samples.iter().map(|span| span.per_second(count(span.counts()))))
    };
    let backlog = samples.iter().map(Span::counts).scan(run.initial_backlog, |backlog, counts| {
        *backlog = backlog.saturating_add(counts.owed).saturating_sub(counts.consumed);
        Some(*backlog)
    });
    let general = [
        ("workload", json!(run.workload)),
        ("driver", json!(run.driver)),
        ("messageSize", json!(run.shape.message_size)),
        ("topics", json!(run.shape.topics)),
        ("partitions", json!(run.shape.partitions_per_topic)),
        ("producersPerTopic", json!(run.shape.producers_per_topic)),
        ("consumersPerTopic", json!(run.shape.consumers_per_subscription)),
        ("publishRate", rates(|counts| counts.published)),
        ("publishErrorRate", rates(|counts| counts.failed)),
        ("consumeRate", rates(|counts| counts.consumed)),
        ("backlog", backlog.collect()),
    ];
    let mut fields = Map::from_iter(general.map(|(name, value)| (name.to_owned(), value)));
    LATENCIES.iter().for_each(|latency| latency.add_fields(run, &samples, &mut fields));
    fields
}

impl Latency {
    fn add_fields(&self, run: &Run, samples: &[Span], fields: &mut Map<String, Value>) {
        let whole = Span::whole(run).merged(self.source);
        let samples: Vec<_> =
            samples.iter().map(|span| self.statistics(&span.merged(self.source))).collect();
        for (index, (suffix, value)) in self.statistics(&whole).into_iter().enumerate() {
            fields.insert(format!("{}{suffix}", self.aggregate), value);
            fields.insert(
                format!("{}{suffix}", self.series),
                samples.iter().map(|sample| sample[index].1.clone()).collect(),
            );
        }
        let steps = whole.iter_quantiles(100).take_while(|_| !whole.is_empty());
        let curve = steps.map(|step| {
            (
                format!("{:?}", step.quantile_iterated_to() * 100.0),
                self.value(step.value_iterated_to()),
            )
        });
        fields.insert(format!("{}Quantiles", self.aggregate), curve.collect());
    }

    fn statistics(&self, histogram: &Histogram) -> Vec<(&'static str, Value)> {
        let mean = json!(histogram.mean() / if self.in_millis { 1000.0 } else { 1.0 });
        let quantiles = QUANTILES
            .map(|(suffix, quantile)| (suffix, self.value(histogram.value_at_quantile(quantile))));
        [("Avg", mean)].into_iter().chain(quantiles).collect()
    }

    fn value(&self, micros: u64) -> Value {
        if self.in_millis { json!(micros as f64 / 1000.0) } else { json!(micros) }
    }
}
