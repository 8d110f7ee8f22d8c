//! Settings of the producers and consumers, under the Java client's names and with its defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::properties::Property;
use super::reader::{INT_MAX, Reader};
use super::security::Security;
use super::share::{self, ShareSettings};
use super::unused;
use super::workload::ConsumerMode;

/// A setting of Redpanda's fork of the OpenMessaging Benchmark, and not of the Java client.
pub(super) const COMMIT_LINGER: &str = "offsetCommitLingerMs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip { level: u32 },
    Snappy,
    Lz4,
    Zstd { level: i32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Range,
    RoundRobin,
    Sticky,
    CooperativeSticky,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub security: Security,
    pub client_id: String,
    pub send_buffer_bytes: Option<u32>,
    pub receive_buffer_bytes: Option<u32>,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    pub retry_backoff: Duration,
    pub retry_backoff_max: Duration,
    pub reconnect_backoff: Duration,
    pub metadata_max_age: Duration,
}

#[derive(Clone, Debug)]
pub struct ProducerSettings {
    pub network: Network,
    pub acks: i16,
    pub idempotent: bool,
    pub retries: usize,
    pub max_in_flight: usize,
    pub batch_bytes: usize,
    pub linger: Duration,
    pub codec: Codec,
    pub buffer_bytes: usize,
    pub max_request_bytes: usize,
    pub max_block: Duration,
    pub delivery_timeout: Duration,
    pub round_robin: bool,
    pub adaptive: bool,
    pub ignore_keys: bool,
    pub transactions: Option<Transactions>,
}

/// What the driver's own fields say of transactions.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionShape {
    /// In each. 0 asks for none.
    pub records: Option<usize>,
    pub abort_share: f64,
}

#[derive(Clone, Debug)]
pub struct Transactions {
    pub records: usize,
    pub abort_share: f64,
    /// What the producers' ids begin with.
    pub id: String,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct ConsumerSettings {
    pub network: Network,
    pub fetch_min_bytes: i32,
    pub fetch_max_bytes: i32,
    pub fetch_max_wait: Duration,
    pub partition_max_bytes: i32,
    pub read_committed: bool,
    pub check_crcs: bool,
    pub reset_to_earliest: bool,
    pub auto_commit_interval: Option<Duration>,
    pub poll_commits: Option<PollCommits>,
    pub classic: bool,
    /// What the ids of static members begin with.
    pub instance: Option<String>,
    pub rack: Option<String>,
    pub assignor: Assignor,
    pub remote_assignor: Option<String>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub rebalance_timeout: Duration,
    /// Under `consumerMode: share`.
    pub share: Option<ShareSettings>,
}

/// The OpenMessaging Benchmark's own commits, of the partitions in each poll.
#[derive(Clone, Copy, Debug)]
pub struct PollCommits {
    pub max_poll_records: i64,
    /// With this, one commit is in flight, and the next waits this long after its reply.
    pub linger: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Clients {
    pub producer: ProducerSettings,
    pub consumer: ConsumerSettings,
    /// Every setting in force, given or not, by `producer.` or `consumer.` and its key.
    pub recorded: BTreeMap<String, String>,
}

impl Clients {
    /// A client's own properties override the common ones.
    pub fn read(
        common: &[Property],
        producer: &[Property],
        consumer: &[Property],
        (shape, mode): (TransactionShape, ConsumerMode),
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut producing = Reader::new(common, producer);
        let mut consuming = Reader::new(common, consumer);
        let mut settings = (read_producer(&mut producing, shape)?, read_consumer(&mut consuming)?);
        if mode == ConsumerMode::Share {
            share::read(&mut consuming, &mut settings.1)?;
        }
        ensure!(
            settings.0.network.security.protocol() == settings.1.network.security.protocol(),
            "{}: producers and consumers share a listener; set security.protocol in commonConfig",
            producer
                .iter()
                .chain(consumer)
                .find(|one| one.key == "security.protocol")
                .map_or("", |one| &one.place)
        );
        unused::warn(common, &[&producing, &consuming], None, warnings);
        unused::warn(producer, &[&producing], Some(("consumer", &consuming)), warnings);
        unused::warn(consumer, &[&consuming], Some(("producer", &producing)), warnings);
        let recorded = [("producer", producing.read), ("consumer", consuming.read)]
            .into_iter()
            .flat_map(|(side, read)| {
                read.into_iter().map(move |(key, value)| (format!("{side}.{key}"), value))
            })
            .collect();
        Ok(Self { producer: settings.0, consumer: settings.1, recorded })
    }
}

fn read_network(reader: &mut Reader, receive_buffer_bytes: i64) -> Result<Network> {
    reader.choice("interceptor.classes", &[""])?;
    reader.unrecorded_choice("config.providers", &[""])?;
    Ok(Network {
        security: Security::read(reader)?,
        client_id: reader.text("client.id", "kring-loadgen"),
        send_buffer_bytes: reader.whole("send.buffer.bytes", 131_072, -1, INT_MAX)?.try_into().ok(),
        receive_buffer_bytes: reader
            .whole("receive.buffer.bytes", receive_buffer_bytes, -1, INT_MAX)?
            .try_into()
            .ok(),
        connect_timeout: reader.millis("socket.connection.setup.timeout.ms", 10_000, 1)?,
        request_timeout: reader.millis("request.timeout.ms", 30_000, 1)?,
        retry_backoff: reader.millis("retry.backoff.ms", 100, 0)?,
        retry_backoff_max: reader.millis("retry.backoff.max.ms", 1000, 0)?,
        reconnect_backoff: reader.millis("reconnect.backoff.ms", 50, 0)?,
        metadata_max_age: reader.millis("metadata.max.age.ms", 300_000, 0)?,
    })
}

fn read_producer(reader: &mut Reader, shape: TransactionShape) -> Result<ProducerSettings> {
    const ROUND_ROBIN: &str = "org.apache.kafka.clients.producer.RoundRobinPartitioner";
    reader.choice("partitioner.availability.timeout.ms", &["0"])?;
    reader.choice("partitioner.rack.aware", &["false"])?;
    let network = read_network(reader, 32_768)?;
    let acks = reader.choice("acks", &["all", "-1", "0", "1"])?.parse().unwrap_or(-1);
    let retries = reader.whole("retries", INT_MAX, 0, INT_MAX)? as usize;
    // As in Java, idempotence gives way to conflicting settings unless it is asked for.
    let possible = acks == -1 && retries > 0;
    let idempotent = reader.flag("enable.idempotence", possible)?;
    if idempotent && !possible {
        return Err(
            reader.wrong("enable.idempotence", "false, unless acks=all and retries is above 0")
        );
    }
    let most_in_flight = if idempotent { 5 } else { INT_MAX };
    let linger = reader.millis("linger.ms", 5, 0)?;
    let shortest = ((linger + network.request_timeout).as_millis() as i64).min(INT_MAX);
    Ok(ProducerSettings {
        acks,
        idempotent,
        retries,
        max_in_flight: reader.whole(
            "max.in.flight.requests.per.connection",
            5,
            1,
            most_in_flight,
        )? as usize,
        batch_bytes: reader.whole("batch.size", 16_384, 0, INT_MAX)? as usize,
        linger,
        codec: read_codec(reader)?,
        buffer_bytes: reader.whole("buffer.memory", 32 << 20, 1, 1 << 50)? as usize,
        max_request_bytes: reader.whole("max.request.size", 1 << 20, 1, INT_MAX)? as usize,
        max_block: Duration::from_millis(reader.whole("max.block.ms", 60_000, 0, i64::MAX)? as u64),
        delivery_timeout: reader.millis("delivery.timeout.ms", shortest.max(120_000), shortest)?,
        round_robin: reader.choice("partitioner.class", &["", ROUND_ROBIN])? == ROUND_ROBIN,
        adaptive: reader.flag("partitioner.adaptive.partitioning.enable", true)?,
        ignore_keys: reader.flag("partitioner.ignore.keys", false)?,
        transactions: read_transactions(reader, shape, idempotent)?,
        network,
    })
}

fn read_transactions(
    reader: &mut Reader,
    TransactionShape { records, abort_share }: TransactionShape,
    is_idempotent: bool,
) -> Result<Option<Transactions>> {
    const KEY: &str = "transactional.id";
    let id = reader.text(KEY, "");
    ensure!(
        records.is_some() || id.is_empty(),
        "{}: {KEY} needs the driver's field requestsPerTransaction, the records in each",
        reader.place(KEY)
    );
    let Some(records @ 1..) = records else { return Ok(None) };
    ensure!(
        is_idempotent,
        "transactions need enable.idempotence=true, acks=all and retries above 0"
    );
    reader.read.insert("requestsPerTransaction", records.to_string());
    reader.read.insert("abortShare", abort_share.to_string());
    let timeout = reader.millis("transaction.timeout.ms", 60_000, 1)?;
    Ok(Some(Transactions { records, abort_share, id, timeout }))
}

fn read_codec(reader: &mut Reader) -> Result<Codec> {
    let lz4_level = reader.whole("compression.lz4.level", 9, 1, 17)?;
    let gzip_level = reader.whole("compression.gzip.level", -1, -1, 9)?.try_into().unwrap_or(6);
    let zstd_level = reader.whole("compression.zstd.level", 3, -131_072, 22)? as i32;
    Ok(match reader.choice("compression.type", &["none", "gzip", "snappy", "lz4", "zstd"])? {
        "gzip" => Codec::Gzip { level: gzip_level },
        "snappy" => Codec::Snappy,
        "lz4" if lz4_level != 9 => bail!(reader.wrong("compression.lz4.level", "9")),
        "lz4" => Codec::Lz4,
        "zstd" => Codec::Zstd { level: zstd_level },
        _ => Codec::None,
    })
}

fn read_consumer(reader: &mut Reader) -> Result<ConsumerSettings> {
    let [instance, rack, remote_assignor] =
        ["group.instance.id", "client.rack", "group.remote.assignor"]
            .map(|key| Some(reader.text(key, "")).filter(|text| !text.is_empty()));
    let (auto_commit_interval, poll_commits) = read_commits(reader)?;
    Ok(ConsumerSettings {
        network: read_network(reader, 65_536)?,
        fetch_min_bytes: reader.whole("fetch.min.bytes", 1, 0, INT_MAX)? as i32,
        fetch_max_bytes: reader.whole("fetch.max.bytes", 50 << 20, 0, INT_MAX)? as i32,
        fetch_max_wait: reader.millis("fetch.max.wait.ms", 500, 0)?,
        partition_max_bytes: reader.whole("max.partition.fetch.bytes", 1 << 20, 0, INT_MAX)? as i32,
        read_committed: reader
            .choice("isolation.level", &["read_uncommitted", "read_committed"])?
            == "read_committed",
        check_crcs: reader.flag("check.crcs", true)?,
        reset_to_earliest: reader.choice("auto.offset.reset", &["latest", "earliest"])?
            == "earliest",
        auto_commit_interval,
        poll_commits,
        classic: reader.choice("group.protocol", &["classic", "consumer"])? == "classic",
        assignor: read_assignor(reader)?,
        instance,
        rack,
        remote_assignor,
        session_timeout: reader.millis("session.timeout.ms", 45_000, 1)?,
        heartbeat_interval: reader.millis("heartbeat.interval.ms", 3000, 1)?,
        rebalance_timeout: reader.millis("max.poll.interval.ms", 300_000, 1)?,
        share: None,
    })
}

/// Without `enable.auto.commit`, Java takes it for true and the OpenMessaging Benchmark for false,
/// so both commit.
fn read_commits(reader: &mut Reader) -> Result<(Option<Duration>, Option<PollCommits>)> {
    const KEY: &str = "enable.auto.commit";
    let interval = reader.millis("auto.commit.interval.ms", 5000, 0)?;
    let automatic = reader.flag(KEY, true)?;
    if reader.unrecorded(KEY).is_none() {
        reader.read.insert(KEY, "not set".into());
    } else if automatic {
        return Ok((Some(interval), None));
    }
    let linger_ms = reader.whole(COMMIT_LINGER, -1, -INT_MAX, INT_MAX)?;
    let polls = PollCommits {
        max_poll_records: reader.whole("max.poll.records", 500, 1, INT_MAX)?,
        linger: linger_ms.try_into().ok().map(Duration::from_millis),
    };
    Ok((automatic.then_some(interval), Some(polls)))
}

/// All members list the same assignors, so the first one is chosen.
fn read_assignor(reader: &mut Reader) -> Result<Assignor> {
    const KEY: &str = "partition.assignment.strategy";
    let list = reader.text(KEY, "org.apache.kafka.clients.consumer.RangeAssignor");
    let first = list.split(',').next().and_then(|class| class.trim().rsplit('.').next());
    match first.map(str::to_lowercase).as_deref() {
        Some("rangeassignor") => Ok(Assignor::Range),
        Some("roundrobinassignor") => Ok(Assignor::RoundRobin),
        Some("stickyassignor") => Ok(Assignor::Sticky),
        Some("cooperativestickyassignor") => Ok(Assignor::CooperativeSticky),
        _ => bail!(reader.wrong(
            KEY,
            "RangeAssignor, RoundRobinAssignor, StickyAssignor or CooperativeStickyAssignor"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::properties;

    fn read(producer: &str) -> (Result<Clients>, Vec<String>) {
        let mut warnings = Vec::new();
        (
            Clients::read(
                &[],
                &properties::parse("d.yaml", 1, producer).unwrap(),
                &[],
                Default::default(),
                &mut warnings,
            ),
            warnings,
        )
    }

    #[test]
    fn defaults_are_those_of_java_and_are_recorded() {
        let recorded = read("").0.unwrap().recorded;
        assert_eq!(recorded["producer.linger.ms"], "5");
        assert_eq!(recorded["producer.enable.idempotence"], "true");
        assert_eq!(recorded["consumer.fetch.max.wait.ms"], "500");
    }

    #[test]
    fn idempotence_gives_way_unless_it_is_asked_for() {
        assert!(!read("acks=1").0.unwrap().producer.idempotent);
        let error = read("acks=1\nenable.idempotence=TRUE").0.unwrap_err().to_string();
        assert!(error.starts_with("d.yaml:2: enable.idempotence"), "{error}");
    }

    #[test]
    fn an_unsupported_setting_is_an_error_and_an_unknown_one_a_warning() {
        let error = read("interceptor.classes=a").0.unwrap_err().to_string();
        assert!(error.ends_with("allowed: no value"), "{error}");
        let (clients, warnings) = read("lingr.ms=1\nkey.serializer=a");
        assert_eq!(
            warnings,
            ["d.yaml:1: unknown setting \"lingr.ms\" is ignored; did you mean linger.ms?"]
        );
        assert!(clients.is_ok());
    }
}
