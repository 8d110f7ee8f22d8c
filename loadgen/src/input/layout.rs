//! The fields of a workload that say which topics there are, and how traffic is spread over them.

use std::path::Path;

use anyhow::Result;

use super::records::exponent;
use super::workload::{MAX_CLIENTS, PartitionShape, TopicShape, count};
use super::yaml::{Field, Fields};
use super::{skew, snapshot};

const MAX_PARTITIONS: usize = 1_000_000;

pub struct Layout {
    pub topics: Vec<TopicShape>,
    pub weighted: bool,
    /// The traffic that a snapshot implies.
    pub bytes_per_second: Option<f64>,
}

pub fn read(path: &Path, fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Layout> {
    let subscriptions =
        fields.read("subscriptionsPerTopic", |field| field.count(0..=MAX_CLIENTS))?;
    let mut layout = if let Some(field) = fields.take("snapshot") {
        refuse_others(fields, "snapshot")?;
        from_snapshot(path, &field, warnings)?
    } else if let Some(field) = fields.take("skew") {
        refuse_others(fields, "skew")?;
        Layout { topics: skew::read(&field, warnings)?, weighted: true, bytes_per_second: None }
    } else {
        equal_topics(fields)?
    };
    for topic in &mut layout.topics {
        topic.subscriptions = subscriptions.unwrap_or(topic.subscriptions);
    }
    Ok(layout)
}

fn refuse_others(fields: &mut Fields, source: &str) -> Result<()> {
    let decided =
        ["topics", "partitionsPerTopic", "partitionDistributor", "replicationFactor", "skew"];
    for name in decided.into_iter().filter(|name| *name != source) {
        if let Some(field) = fields.take(name) {
            return Err(field.wrong(format!("no value, because the {source} decides it")));
        }
    }
    Ok(())
}

fn from_snapshot(path: &Path, field: &Field, warnings: &mut Vec<String>) -> Result<Layout> {
    let mut details = field.fields()?;
    let topics = snapshot::read(&details.require("file")?.locate(path)?)?;
    let scale = details.read("scale", |field| field.number(1e-12..=1e6))?.unwrap_or(1.0);
    details.finish(warnings);
    let total: f64 = topics.iter().flat_map(|topic| &topic.partitions).map(|one| one.weight).sum();
    Ok(Layout { topics, weighted: true, bytes_per_second: Some(total * scale) })
}

fn equal_topics(fields: &mut Fields) -> Result<Layout> {
    let topics = count(fields, "topics", 1..=MAX_CLIENTS)?;
    let partitions = count(fields, "partitionsPerTopic", 1..=MAX_PARTITIONS / topics)?;
    let zipf = exponent(fields, "partitionZipfExponent")?;
    let skew = fields.choose(
        "partitionDistributor",
        &[("CLIENT", None), ("UNIFORM", Some(0.0)), ("ZIPF", Some(zipf))],
    )?;
    let partition = |rank| PartitionShape {
        weight: (rank as f64).powf(-skew.unwrap_or(0.0)),
        replicas: Vec::new(),
    };
    let topic =
        TopicShape { partitions: (1..=partitions).map(partition).collect(), subscriptions: 1 };
    Ok(Layout { topics: vec![topic; topics], weighted: skew.is_some(), bytes_per_second: None })
}
