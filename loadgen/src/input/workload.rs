//! The OpenMessaging Benchmark's workload file, with this tool's additions.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::driver::MAX_REPLICAS;
use super::events::{self, Action, Event};
use super::records::{Keys, Payload, mean, read_keys, read_payload, read_sizes};
use super::sweep::Variation;
use super::yaml::{self, Field, Fields};
use super::{forks, layout, values};

pub const MAX_CLIENTS: usize = 100_000;
/// The rate by which the OpenMessaging Benchmark's workloads ask for as much as the cluster takes.
const FLAT_OUT: f64 = 10_000_000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: String,
    pub topics: Vec<TopicShape>,
    /// Whether the weights choose a record's partition, rather than the client's partitioner.
    pub weighted: bool,
    pub replication_factor: Option<usize>,
    pub producers_per_topic: usize,
    pub consumers_per_subscription: usize,
    pub consumer_mode: ConsumerMode,
    pub keys: Option<Keys>,
    pub sizes: Vec<(RangeInclusive<usize>, f64)>,
    pub payload: Payload,
    pub rate: Rate,
    pub poisson: bool,
    /// Whether the load waits until every replica has taken a record.
    pub probes: bool,
    pub warmup: Duration,
    pub duration: Duration,
    pub events: Vec<Event>,
    pub event_timeout: Duration,
    pub drain_timeout: Duration,
    pub lateness_limit: Duration,
    pub spike_limit: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConsumerMode {
    #[default]
    Group,
    Assigned,
    Share,
}

impl ConsumerMode {
    const ALL: [Self; 3] = [Self::Group, Self::Assigned, Self::Share];

    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Assigned => "assigned",
            Self::Share => "share",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicShape {
    pub partitions: Vec<PartitionShape>,
    pub subscriptions: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionShape {
    pub weight: f64,
    /// Ranks among the cluster's broker ids. Empty leaves the placement to the cluster.
    pub replicas: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Fixed(f64),
    /// A record is made whenever the producer has room for it, so none has a due time.
    FlatOut,
    Search(Search),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub p99: Duration,
    /// Whether the limit is on end-to-end latency, rather than on produce latency.
    pub end_to_end: bool,
    pub start: f64,
    pub step: Duration,
    pub precision: f64,
    /// The factor between the first two rates.
    pub stride: f64,
}

/// What the command line says in place of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    pub rate: Option<f64>,
    pub search_p99: Option<Duration>,
    pub warmup: Option<Duration>,
    pub duration: Option<Duration>,
    pub backlog: Option<u64>,
}

impl Workload {
    pub const DEFAULT: &str = "{name: Default, partitionsPerTopic: 8, messageSize: 1024, \
                               producerRate: 5000, duration: 10s}";

    pub fn parse(
        path: &Path,
        text: &str,
        flags: Overrides,
        swept: &Variation,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let file = path.display().to_string();
        let mut fields = yaml::parse(&file, text)?;
        ensure!(
            fields.take("driverClass").is_none(),
            "{file}: this is a driver file; pass it with --driver"
        );
        swept.change_workload(&mut fields);
        forks::refuse_unserved(&mut fields)?;
        if let Some(field) = fields.take("requestsPerTransaction") {
            let zero = |text: &str| (values::number(text) == Some(0.0)).then_some(());
            field.parse(|text| zero(text).ok_or("0 here; it is a field of the driver file"))?;
        }
        let workload = Self::read(path, &mut fields, flags, warnings);
        // After an error the unread fields may be known ones, which must not be called unknown.
        if workload.is_ok() {
            fields.finish(warnings);
        }
        workload?.complete(&file)
    }

    pub fn mean_record_bytes(&self) -> f64 {
        mean(&self.sizes)
    }

    pub fn largest_record_bytes(&self) -> usize {
        self.sizes.iter().map(|(range, _)| *range.end()).max().unwrap_or(0)
    }

    /// Whether a snapshot or a skew has placed the replicas.
    pub fn is_placed(&self) -> bool {
        self.topics.iter().flat_map(|topic| &topic.partitions).any(|one| !one.replicas.is_empty())
    }

    pub fn backlog_bytes(&self) -> u64 {
        let bytes = |event: &Event| {
            if let Action::Backlog { bytes, .. } = event.action { bytes } else { 0 }
        };
        self.events.iter().map(bytes).sum()
    }

    fn read(
        path: &Path,
        fields: &mut Fields,
        flags: Overrides,
        warnings: &mut Vec<String>,
    ) -> Result<Draft> {
        let sizes = read_sizes(fields)?;
        let layout = layout::read(path, fields, warnings)?;
        let duration = flags.duration.or(read_time(fields, "duration", "testDurationMinutes")?);
        let warmup = flags.warmup.or(read_time(fields, "warmup", "warmupDurationMinutes")?);
        let length =
            duration.filter(|duration| !duration.is_zero()).unwrap_or(values::MAX_DURATION);
        let implied = layout.bytes_per_second.map(|bytes| bytes / mean(&sizes));
        let rate = read_rate(fields, flags, implied, length, warnings)?;
        let mut events = Vec::from_iter(read_backlog(path, fields, flags)?);
        events.extend(
            fields.read("events", |list| events::read(list, length, warnings))?.unwrap_or_default(),
        );
        // Lateness is part of the latency, so little of it must not end a search for a wide limit.
        let lateness_ms = match rate {
            Some(Rate::Search(search)) => (search.p99.as_millis() as u64 / 4).max(2),
            _ => 2,
        };
        let mut limit = |name, default| -> Result<Duration> {
            let given = fields.read(name, |field| field.parse(values::positive_duration))?;
            Ok(given.unwrap_or(Duration::from_millis(default)))
        };
        let workload = Self {
            event_timeout: limit("eventTimeout", 300_000)?,
            drain_timeout: limit("drainTimeout", 30_000)?,
            lateness_limit: limit("latenessLimit", lateness_ms)?,
            spike_limit: limit("spikeLimit", 50)?,
            name: fields.read("name", Field::text)?.unwrap_or_else(|| path.display().to_string()),
            topics: layout.topics,
            weighted: layout.weighted,
            replication_factor: fields
                .read("replicationFactor", |field| field.count(1..=MAX_REPLICAS))?,
            producers_per_topic: count(fields, "producersPerTopic", 1..=MAX_CLIENTS)?,
            consumers_per_subscription: count(fields, "consumerPerSubscription", 0..=MAX_CLIENTS)?,
            consumer_mode: fields
                .choose("consumerMode", &ConsumerMode::ALL.map(|it| (it.name(), it)))?,
            keys: read_keys(fields)?,
            payload: read_payload(path, fields, &sizes)?,
            sizes,
            rate: rate.unwrap_or(Rate::Fixed(0.0)),
            poisson: fields.choose("arrivals", &[("even", false), ("poisson", true)])?,
            probes: fields.read("probe", |field| field.parse(values::boolean))? == Some(true),
            warmup: warmup.unwrap_or((length / 5).min(Duration::from_secs(60))),
            duration: duration.unwrap_or_default(),
            events,
        };
        Ok(Draft(workload))
    }
}

/// A workload that may lack a field. That is said last, after the warning about its misspelling.
struct Draft(Workload);

impl Draft {
    fn complete(self, file: &str) -> Result<Workload> {
        let mut workload = self.0;
        ensure!(!workload.sizes.is_empty(), "{file}: messageSize is missing");
        ensure!(
            workload.rate != Rate::Fixed(0.0),
            "{file}: producerRate is missing; add it, or pass --rate"
        );
        ensure!(
            !workload.duration.is_zero(),
            "{file}: testDurationMinutes is missing or 0; set it, or pass --duration"
        );
        if workload.consumers_per_subscription == 0 {
            workload.topics.iter_mut().for_each(|topic| topic.subscriptions = 0);
        }
        let subscriptions: usize = workload.topics.iter().map(|topic| topic.subscriptions).sum();
        let clients = workload.topics.len() * workload.producers_per_topic
            + subscriptions * workload.consumers_per_subscription;
        ensure!(
            clients <= MAX_CLIENTS,
            "{file}: this needs {clients} clients; allowed: up to {MAX_CLIENTS}"
        );
        // Nothing recovers at saturation, and each producer sends as much as any other.
        ensure!(
            workload.rate != Rate::FlatOut
                || (workload.events.is_empty() && !workload.poisson && !workload.is_placed()),
            "{file}: a producerRate of {FLAT_OUT} means flat out; events, a backlog, poisson \
             arrivals, a snapshot and a skew need another"
        );
        if workload.backlog_bytes() > 0 {
            ensure!(subscriptions > 0, "{file}: a backlog needs consumers");
            ensure!(
                matches!(workload.rate, Rate::Fixed(_)),
                "{file}: a backlog needs a fixed producerRate"
            );
        }
        Ok(workload)
    }
}

pub(super) fn count(
    fields: &mut Fields,
    name: &'static str,
    range: RangeInclusive<usize>,
) -> Result<usize> {
    Ok(fields.read(name, |field| field.count(range))?.unwrap_or(1))
}

fn read_time(
    fields: &mut Fields,
    name: &'static str,
    in_minutes: &'static str,
) -> Result<Option<Duration>> {
    let most = values::MAX_DURATION.as_secs_f64() / 60.0;
    let minutes = fields.read(in_minutes, |field| field.number(0.0..=most))?;
    let exact = fields.read(name, |field| field.parse(values::duration))?;
    Ok(exact.or(minutes.map(|minutes| Duration::from_secs_f64(minutes * 60.0))))
}

fn read_rate(
    fields: &mut Fields,
    flags: Overrides,
    implied: Option<f64>,
    duration: Duration,
    warnings: &mut Vec<String>,
) -> Result<Option<Rate>> {
    let written = fields.read("producerRate", |field| field.parse(values::rate))?;
    let rate = flags.rate.or(written).or(implied.map(|rate| rate.clamp(0.001, values::MAX_RATE)));
    let mut search = Search {
        p99: Duration::from_secs(1),
        end_to_end: true,
        start: rate.filter(|rate| *rate > 0.0 && *rate != FLAT_OUT).unwrap_or(10_000.0),
        step: duration.min(Duration::from_secs(10)),
        precision: 0.05,
        stride: 2.0,
    };
    let asked = fields.take("search");
    if let Some(field) = &asked {
        let mut details = field.fields()?;
        let mut time = |name| details.read(name, |field| field.parse(values::positive_duration));
        search.p99 = time("p99")?.unwrap_or(search.p99);
        search.step = time("step")?.unwrap_or(search.step);
        search.end_to_end =
            details.choose("latency", &[("end_to_end", true), ("produce", false)])?;
        search.precision = details
            .read("precision", |field| field.number(0.001..=1.0))?
            .unwrap_or(search.precision);
        search.stride =
            details.read("stride", |field| field.number(1.01..=2.0))?.unwrap_or(search.stride);
        details.finish(warnings);
    }
    search.p99 = flags.search_p99.unwrap_or(search.p99);
    let searching = flags.search_p99.is_some()
        || rate == Some(0.0)
        || (asked.is_some() && flags.rate.is_none());
    Ok(match rate {
        _ if searching => Some(Rate::Search(search)),
        Some(FLAT_OUT) => Some(Rate::FlatOut),
        _ => rate.map(Rate::Fixed),
    })
}

fn read_backlog(path: &Path, fields: &mut Fields, flags: Overrides) -> Result<Option<Event>> {
    let gigabytes =
        fields.read("consumerBacklogSizeGB", |field| field.number(0.0..=1e6))?.unwrap_or(0.0);
    let drain_ratio =
        fields.read("backlogDrainRatio", |field| field.number(0.0..=1.0))?.unwrap_or(1.0);
    let bytes = flags.backlog.unwrap_or((gigabytes * f64::from(1 << 30)) as u64);
    let evict = fields.read("evictBacklog", |field| field.parse(values::boolean))? == Some(true);
    let action = Action::Backlog { bytes, drain_ratio, evict };
    Ok((bytes > 0).then(|| Event {
        at: Duration::ZERO,
        after: None,
        action,
        place: path.display().to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "name: w\nmessageSize: 100\nproducerRate: 50000\ntestDurationMinutes: 5\n\
        keyDistributor: KEY_ROUND_ROBIN\n";

    fn parse(text: &str) -> (Result<Workload>, Vec<String>) {
        let mut warnings = Vec::new();
        let (flags, swept) = Default::default();
        (Workload::parse(Path::new("w.yaml"), text, flags, &swept, &mut warnings), warnings)
    }

    fn error(text: &str) -> String {
        parse(text).0.unwrap_err().to_string()
    }

    #[test]
    fn quoting_and_letter_case_change_nothing() {
        let typed = "---\nNAME:\tw\nmessagesize: \"100\"\nproducer_rate: '5e4'\n\
            TestDurationMinutes: 5.0\nkeyDistributor: key_round_robin";
        let (workload, warnings) = parse(typed);
        assert_eq!(workload.unwrap(), parse(PLAIN).0.unwrap());
        assert_eq!(warnings, [""; 0]);
    }

    #[test]
    fn a_wrong_field_names_file_line_and_allowed_values() {
        assert_eq!(
            error(&format!("{PLAIN}arrivals: bursty")),
            "w.yaml:6: arrivals is \"bursty\"; allowed: even, poisson"
        );
        assert_eq!(
            error(&format!("{PLAIN}MessageSize: 200")),
            "w.yaml:6: MessageSize is given twice, first on line 2"
        );
        assert!(
            error(&PLAIN.replace("50000", "50,000"))
                .starts_with("w.yaml:3: producerRate is \"50,000\"")
        );
    }

    #[test]
    fn a_misspelt_field_is_named_with_the_nearest() {
        let (workload, warnings) = parse(&PLAIN.replace("producerRate", "producerRat"));
        assert_eq!(
            warnings,
            ["w.yaml:3: unknown field \"producerRat\" is ignored; did you mean producerRate?"]
        );
        assert!(workload.unwrap_err().to_string().contains("producerRate is missing"));
    }

    #[test]
    fn events_are_sorted_and_must_lie_within_the_run() {
        let text =
            format!("{PLAIN}events:\n- {{at: 50%, kill: {{broker: 1}}}}\n- {{at: 1m, add: }}");
        let times: Vec<u64> =
            parse(&text).0.unwrap().events.iter().map(|event| event.at.as_secs()).collect();
        assert_eq!(times, [60, 150]);
        assert!(error(&text.replace("1m", "5m")).starts_with("w.yaml:8: at is \"5m\""));
        assert!(error(&text.replace("add", "ad")).contains("exactly one action"));
    }

    #[test]
    fn an_event_that_follows_another_stays_behind_it() {
        let text = format!(
            "{PLAIN}events: [{{at: 9s, add: }}, {{after: 1h, elect: }}, {{rolling_restart: }}, \
             {{at: 2s, join: }}]"
        );
        let events = parse(&text).0.unwrap().events;
        let names = ["join 1", "add a broker", "elect preferred leaders", "rolling restart"];
        assert!(events.iter().map(|event| event.action.to_string()).eq(names));
        assert!(error(&text.replace("after", "afer")).contains("at is missing"));
        assert!(error(&text.replace("after", "at: 1s, after")).contains("at or after"));
    }

    #[test]
    fn sizes_are_weighted_and_a_rate_of_zero_searches() {
        let text = format!(
            "{}messageSizeDistribution: {{100-300: 3, 1KB: 1}}",
            PLAIN.replace("50000", "0")
        );
        let workload = parse(&text).0.unwrap();
        assert_eq!(workload.mean_record_bytes(), 406.0);
        assert!(matches!(workload.rate, Rate::Search(_)));
        assert_eq!(workload.lateness_limit, Duration::from_millis(250));
    }

    #[test]
    fn damaged_files_get_an_error_and_never_a_panic() {
        let text = format!(
            "{PLAIN}search: &a {{p99: 5ms}}\nb: *a\nevents: [{{at: 1s, freeze: {{broker: 1, for: \
             1s}}}}]"
        );
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..500 {
            let mut bytes = text.clone().into_bytes();
            bytes[random.usize(..text.len())] = random.choice(*b"-:{[*&%0e\n \"").unwrap();
            refused += usize::from(parse(&String::from_utf8(bytes).unwrap()).0.is_err());
        }
        assert!((100..500).contains(&refused), "{refused}");
    }
}
