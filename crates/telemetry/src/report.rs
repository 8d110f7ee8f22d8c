//! One push, as the lines that it adds to the page.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::{DecodeError, Message};

use crate::otlp::{
    CUMULATIVE, Data, KeyValue, Metric, MetricsData, NumberDataPoint, ResourceMetrics, Scalar,
    ScopeMetrics,
};
use crate::subscriptions::{Client, Demand};
use crate::text::{self, Labels};

/// Of one client's lines. A Java consumer of 1,000 partitions has about half as much.
pub const MAX_REPORT_BYTES: usize = 4 << 20;
const MAX_SERIES: usize = 20_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_ATTRIBUTES: usize = 16;
/// Above what a family takes beside its name and its lines.
const FAMILY_BYTES: usize = 128;

/// No client can pass its series off as the broker's.
const PREFIX: &str = "kafka_client_";
const STANDARD_PREFIX: &str = "org.apache.kafka.";
const INFO: &str = "kafka_client_info";

#[derive(Debug, Default)]
pub struct Report {
    pub(crate) families: BTreeMap<String, Family>,
    pub(crate) series: usize,
    /// The series that were asked for and are left out.
    pub(crate) dropped: usize,
    pub(crate) bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Family {
    pub is_counter: bool,
    pub lines: String,
}

struct Reader<'a> {
    report: Report,
    demand: &'a Demand,
    /// They replace a client's labels of the same names.
    identity: Labels,
    /// Prometheus refuses a series that comes twice.
    seen: BTreeSet<String>,
}

impl Report {
    /// Reads OTLP's `MetricsData`, and keeps the gauges and sums that were asked for.
    pub fn read(payload: Bytes, client: &Client, demand: &Demand) -> Result<Self, DecodeError> {
        let identity =
            labels([("client_id", &client.id), ("client_instance_id", &client.instance_text)]);
        let mut reader =
            Reader { report: Self::default(), demand, identity, seen: BTreeSet::new() };
        let mut described = None;
        for resource in MetricsData::decode(payload)?.resource_metrics {
            let ResourceMetrics { resource, scope_metrics } = ResourceMetrics::decode(resource)?;
            // Java repeats its one resource for each metric.
            if let Some(resource) = resource.filter(|_| described.is_none()) {
                described = attributes(resource.attributes)?;
            }
            for scope in scope_metrics {
                for metric in ScopeMetrics::decode(scope)?.metrics {
                    reader.add_metric(Metric::decode(metric)?)?;
                }
            }
        }
        let mut described = described.unwrap_or_default();
        described.append(&mut reader.identity);
        described.extend(labels([
            ("client_software_name", &client.software_name),
            ("client_software_version", &client.software_version),
            ("client_source_address", &client.peer.ip().to_string()),
            ("user", &client.user),
        ]));
        let mut report = reader.report;
        report.add_line(INFO, false, &format!("{INFO}{} 1\n", text::label_set(&described)));
        report.families.values_mut().for_each(|family| family.lines.shrink_to_fit());
        Ok(report)
    }

    fn add_line(&mut self, name: &str, is_counter: bool, line: &str) {
        let family = self.families.entry(name.to_owned()).or_insert_with(|| {
            self.bytes += FAMILY_BYTES + name.len();
            Family { is_counter, lines: String::new() }
        });
        family.lines.push_str(line);
        self.bytes += line.len();
        self.series += 1;
    }
}

impl Reader<'_> {
    fn add_metric(&mut self, Metric { name, data }: Metric) -> Result<(), DecodeError> {
        if !self.demand.wants(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]) {
            return Ok(());
        }
        let is_counter = matches!(&data, Some(Data::Sum(sum))
            if sum.is_monotonic && sum.aggregation_temporality == CUMULATIVE);
        let Some((Data::Gauge(points) | Data::Sum(points), family)) =
            data.zip(family_name(&name, is_counter))
        else {
            self.report.dropped += 1;
            return Ok(());
        };
        for point in points.data_points {
            let is_full = self.report.series >= MAX_SERIES || self.report.bytes >= MAX_REPORT_BYTES;
            let line = if is_full { None } else { self.line(&family, point)? };
            match line {
                Some(line) => self.report.add_line(&family, is_counter, &line),
                None => self.report.dropped += 1,
            }
        }
        Ok(())
    }

    fn line(&mut self, family: &str, point: Bytes) -> Result<Option<String>, DecodeError> {
        let point = NumberDataPoint::decode(point)?;
        let Some((mut labels, value)) = attributes(point.attributes)?.zip(point.value) else {
            return Ok(None);
        };
        labels.extend(self.identity.clone());
        let series = format!("{family}{}", text::label_set(&labels));
        let line = format!("{series} {}\n", text::number(value));
        Ok(self.seen.insert(series).then_some(line))
    }
}

fn family_name(metric: &str, is_counter: bool) -> Option<String> {
    let metric = Some(metric).filter(|it| it.len() <= MAX_NAME_BYTES)?;
    let own = text::plain_name(metric.strip_prefix(STANDARD_PREFIX).unwrap_or(metric));
    let suffix = if is_counter && !own.ends_with("_total") { "_total" } else { "" };
    Some(format!("{PREFIX}{own}{suffix}")).filter(|name| !own.is_empty() && name != INFO)
}

/// Nothing if there are too many. Those that make no label are left out.
fn attributes(encoded: Vec<Bytes>) -> Result<Option<Labels>, DecodeError> {
    if encoded.len() > MAX_ATTRIBUTES {
        return Ok(None);
    }
    let mut labels = Labels::new();
    for attribute in encoded {
        let KeyValue { key, value } = KeyValue::decode(attribute)?;
        let value = value.and_then(|it| it.scalar).map(|scalar| match scalar {
            Scalar::Text(text) => text,
            Scalar::Bool(truth) => truth.to_string(),
            Scalar::Int(whole) => whole.to_string(),
            Scalar::Double(fraction) => format!("{fraction:?}"),
        });
        let name = (key.len() <= MAX_NAME_BYTES).then(|| text::plain_name(&key));
        let name = name.filter(|it| it.starts_with(|first: char| first.is_ascii_alphabetic()));
        labels.extend(name.zip(value));
    }
    Ok(Some(labels))
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
