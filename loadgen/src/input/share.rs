//! Settings of share consumers, and those of their groups.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::clients::{COMMIT_LINGER, ConsumerSettings};
use super::reader::{INT_MAX, Reader};

pub const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
const ISOLATION_LEVEL: &str = "share.isolation.level";
const OFFSET_RESET: &str = "share.auto.offset.reset";
const SESSION_TIMEOUT: &str = "share.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "share.heartbeat.interval.ms";

/// Settings of the group that stay the brokers' unless they are given.
const OF_THE_GROUP: [&str; 5] = [
    DELIVERY_LIMIT,
    HEARTBEAT_INTERVAL,
    SESSION_TIMEOUT,
    "share.partition.max.record.locks",
    "share.record.lock.duration.ms",
];

/// Settings of other consumers that no share request has a place for, each with its counterpart.
const REFUSED: [(&str, Option<&str>); 11] = [
    (COMMIT_LINGER, None),
    ("auto.commit.interval.ms", None),
    ("enable.auto.commit", None),
    ("group.instance.id", None),
    ("group.protocol", None),
    ("group.remote.assignor", None),
    ("heartbeat.interval.ms", Some(HEARTBEAT_INTERVAL)),
    ("max.partition.fetch.bytes", Some("fetch.max.bytes")),
    ("max.poll.interval.ms", None),
    ("partition.assignment.strategy", None),
    ("session.timeout.ms", Some(SESSION_TIMEOUT)),
];

#[derive(Clone, Debug)]
pub struct ShareSettings {
    pub max_records: i32,
    /// Whether `max_records` holds within a batch too.
    pub is_record_limit: bool,
    /// What the run sets for each of its groups.
    pub group: BTreeMap<&'static str, String>,
}

/// Makes share consumers of those that `reader` has just given.
pub(super) fn read(reader: &mut Reader, consumer: &mut ConsumerSettings) -> Result<()> {
    for (key, counterpart) in REFUSED {
        if let Some(given) = reader.unrecorded(key) {
            let hint = counterpart.map_or("remove it".into(), |other| format!("use {other}"));
            bail!("{}: {key} is not for consumerMode: share; {hint}", given.place);
        }
        reader.read.remove(key);
    }
    // Every record is accepted, which makes the same requests in both modes.
    reader.unrecorded_choice("share.acknowledgement.mode", &["implicit", "explicit"])?;
    let mut levels = ["read_uncommitted", "read_committed"];
    levels.rotate_left(consumer.read_committed.into());
    // The two keys mean the same, so they must not disagree.
    let choices = if reader.unrecorded("isolation.level").is_some() { 1 } else { 2 };
    let level = reader.choice(ISOLATION_LEVEL, &levels[..choices])?;
    reader.read.remove("isolation.level");
    consumer.read_committed = level == "read_committed";
    // A group finds its start at its first fetch, by when the load may have begun.
    let reset = reader.choice(OFFSET_RESET, &["earliest"])?;
    reader.unrecorded_choice("auto.offset.reset", &["earliest"])?;
    reader.read.remove("auto.offset.reset");
    let mut group = BTreeMap::from([(ISOLATION_LEVEL, level.into()), (OFFSET_RESET, reset.into())]);
    for key in OF_THE_GROUP {
        if reader.unrecorded(key).is_some() {
            group.insert(key, reader.whole(key, 1, 1, INT_MAX)?.to_string());
        }
    }
    let mode = reader.choice("share.acquire.mode", &["batch_optimized", "record_limit"])?;
    consumer.share = Some(ShareSettings {
        max_records: reader.whole("max.poll.records", 500, 1, INT_MAX)? as i32,
        is_record_limit: mode == "record_limit",
        group,
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::input::clients::Clients;
    use crate::input::properties;
    use crate::input::workload::ConsumerMode;

    fn read(mode: ConsumerMode, consumer: &str) -> Result<(Clients, Vec<String>), String> {
        let (given, mut warnings) = (properties::parse("d.yaml", 1, consumer).unwrap(), Vec::new());
        let clients = Clients::read(&[], &[], &given, (Default::default(), mode), &mut warnings);
        Ok((clients.map_err(|error| error.to_string())?, warnings))
    }

    #[test]
    fn the_group_gets_its_own_settings_and_only_those_in_force_are_recorded() {
        let given = "isolation.level=read_committed\nshare.delivery.count.limit=3\n\
                     max.poll.records=7\nshare.acquire.mode=RECORD_LIMIT";
        let (clients, warnings) = read(ConsumerMode::Share, given).unwrap();
        let share = clients.consumer.share.unwrap();
        assert_eq!((share.max_records, share.is_record_limit, warnings), (7, true, vec![]));
        let group = share.group.iter().map(|(key, value)| format!("{key}={value}"));
        assert!(group.eq([
            "share.auto.offset.reset=earliest",
            "share.delivery.count.limit=3",
            "share.isolation.level=read_committed"
        ]));
        assert_eq!(clients.recorded["consumer.max.poll.records"], "7");
        assert!(!clients.recorded.contains_key("consumer.group.protocol"));
    }

    #[test]
    fn a_setting_that_cannot_take_effect_is_named() {
        let error = |given| read(ConsumerMode::Share, given).unwrap_err();
        assert_eq!(
            error("max.partition.fetch.bytes=9"),
            "d.yaml:1: max.partition.fetch.bytes is not for consumerMode: share; use fetch.max.bytes"
        );
        assert!(error("auto.offset.reset=latest").ends_with("allowed: earliest"));
        let both = "isolation.level=read_committed\nshare.isolation.level=read_uncommitted";
        assert!(error(both).starts_with("d.yaml:2: share.isolation.level"));
        assert_eq!(
            read(ConsumerMode::Group, "share.acquire.mode=record_limit").unwrap().1,
            ["d.yaml:1: share.acquire.mode has no effect without consumerMode: share"]
        );
    }
}
