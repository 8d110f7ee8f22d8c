//! Refuses a sweep whose results would name values that were not in force.

use anyhow::{Result, bail, ensure};

use super::job::Variant;
use super::run::Arguments;
use crate::conductor::Target;
use crate::input::sweep::{Dimension, PLACE, canonical};
use crate::launch::recipe::is_placing;

pub fn check(arguments: &Arguments, variants: &[Variant]) -> Result<()> {
    let Arguments { rate, warmup, duration, backlog, replication_factor, .. } = arguments;
    let flags = [
        ("--rate", rate.is_some(), &["producerRate"][..]),
        ("--warmup", warmup.is_some(), &["warmup", "warmupDurationMinutes"]),
        ("--duration", duration.is_some(), &["duration", "testDurationMinutes"]),
        ("--backlog", backlog.is_some(), &["consumerBacklogSizeGB"]),
        ("--replication-factor", replication_factor.is_some(), &["replicationFactor"]),
    ];
    let first = &variants[0];
    for (flag, _, fields) in flags.into_iter().filter(|(_, is_given, _)| *is_given) {
        if let Some(field) = fields.iter().find(|field| first.job.varied.has(field)) {
            bail!("{PLACE}: {flag} would override {field}");
        }
    }
    ensure!(
        !(first.job.varied.has("replicationFactor") && first.job.workload.is_placed()),
        "{PLACE}: replicationFactor cannot change the placement of a snapshot or a skew"
    );
    for setting in first.job.varied.settings("broker") {
        ensure!(!is_placing(&setting.key), "{PLACE}: the launch decides broker.{}", setting.key);
        ensure!(
            first.targets.iter().all(|target| matches!(target, Target::Launch(_))),
            "{PLACE}: broker.{} needs every target to be launched",
            setting.key
        );
    }
    for dimension in &arguments.sweep {
        ensure!(has_effect(dimension, variants), "{PLACE}: {} changes nothing here", dimension.key);
    }
    Ok(())
}

fn has_effect(Dimension { key, values }: &Dimension, variants: &[Variant]) -> bool {
    let level = key.strip_prefix("producer.compression.").and_then(|it| it.strip_suffix(".level"));
    if let Some(codec) = level {
        let mut recorded = variants.iter().map(|it| &it.job.driver.clients.recorded);
        return recorded
            .any(|it| it.get("producer.compression.type").is_some_and(|it| it == codec));
    }
    if ["producer.", "consumer."].iter().any(|client| canonical(key).starts_with(client)) {
        let recorded = variants.iter().flat_map(|it| it.job.driver.clients.recorded.keys());
        return recorded.into_iter().any(|name| name.eq_ignore_ascii_case(key));
    }
    let differs = |variant: &Variant| {
        let unchanged = variant.job.varied.with(key, &values[0]);
        variants.iter().any(|other| other.job.varied == unchanged && !is_same(variant, other))
    };
    values.len() == 1 || variants.iter().any(differs)
}

fn is_same(one: &Variant, other: &Variant) -> bool {
    let (driver, other_driver) = (&one.job.driver, &other.job.driver);
    (&one.job.workload, one.job.replication_factor, &one.targets)
        == (&other.job.workload, other.job.replication_factor, &other.targets)
        && driver.topic_config == other_driver.topic_config
        && driver.clients.recorded == other_driver.clients.recorded
}
