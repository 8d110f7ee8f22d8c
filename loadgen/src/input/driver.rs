//! The OpenMessaging Benchmark's driver file for Kafka.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::clients::{Clients, TransactionShape};
use super::properties::{self, Property};
use super::sweep::Variation;
use super::workload::ConsumerMode;
use super::yaml::{self, Field, Fields};
use super::{forks, values};

pub const MAX_REPLICAS: usize = i16::MAX as usize;
/// A producer remembers each until its transaction ends.
const MAX_RECORDS_PER_TRANSACTION: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Driver {
    pub name: String,
    pub replication_factor: Option<usize>,
    pub bootstrap_servers: Option<String>,
    pub topic_config: BTreeMap<String, String>,
    pub clients: Clients,
}

/// What else decides how a driver is read.
#[derive(Default)]
pub struct Circumstances {
    pub swept: Variation,
    pub consumer_mode: ConsumerMode,
}

impl Driver {
    /// The driver of a run that names none.
    pub const DEFAULT: &str = "name: Java defaults";

    pub fn parse(
        file: &str,
        text: &str,
        Circumstances { swept, consumer_mode }: &Circumstances,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut fields = yaml::parse(file, text)?;
        ensure!(
            fields.take("producerRate").is_none(),
            "{file}: this is a workload, not a driver file"
        );
        swept.change_driver(&mut fields);
        forks::refuse_unserved(&mut fields)?;
        let shape = read_transactions(&mut fields)?;
        fields.read("driverClass", |field| field.parse(|class| check_class(class, shape)))?;
        // It asks for old topics to be deleted. A run has fresh topics and touches no others.
        fields.read("reset", |field| field.parse(values::boolean))?;
        let mut block = |name, owner| -> Result<Vec<Property>> {
            Ok([fields.read(name, block)?.unwrap_or_default(), swept.settings(owner)].concat())
        };
        let (topic, common) = (block("topicConfig", "topic")?, block("commonConfig", "common")?);
        let producer = block("producerConfig", "producer")?;
        let consumer = block("consumerConfig", "consumer")?;
        let servers = consumer
            .iter()
            .chain(&common)
            .chain(&producer)
            .rfind(|one| one.key == "bootstrap.servers");
        let driver = Self {
            name: fields.read("name", Field::text)?.unwrap_or_else(|| file.to_owned()),
            replication_factor: fields
                .read("replicationFactor", |field| field.count(1..=MAX_REPLICAS))?,
            bootstrap_servers: servers.map(|property| property.value.clone()),
            topic_config: topic
                .into_iter()
                .map(|property| (property.key, property.value))
                .collect(),
            clients: Clients::read(
                &common,
                &producer,
                &consumer,
                (shape, *consumer_mode),
                warnings,
            )?,
        };
        fields.finish(warnings);
        Ok(driver)
    }
}

fn read_transactions(fields: &mut Fields) -> Result<TransactionShape> {
    let records = fields
        .read("requestsPerTransaction", |field| field.count(0..=MAX_RECORDS_PER_TRANSACTION))?;
    let abort_share = fields.read("abortShare", |field| {
        let share = field.parse(values::share)?;
        ensure!(records.is_some() || share == 0.0, field.wrong("0 without requestsPerTransaction"));
        Ok(share)
    })?;
    Ok(TransactionShape { records, abort_share: abort_share.unwrap_or(0.0) })
}

/// Redpanda's transactional driver differs from its plain one only in the package.
fn check_class(class: &str, shape: TransactionShape) -> Result<(), &'static str> {
    let class = class.to_lowercase();
    match class.rsplit('.').next() {
        _ if class.contains(".tx.") && shape.records.is_none() => {
            Err("a transactional driver only with requestsPerTransaction")
        }
        Some("kafkabenchmarkdriver" | "redpandabenchmarkdriver") => Ok(()),
        _ => Err("io.openmessaging.benchmark.driver.kafka.KafkaBenchmarkDriver"),
    }
}

/// Reads a block of `key=value` lines, or the same written as a YAML map.
fn block(field: &Field) -> Result<Vec<Property>> {
    if field.is_text() {
        let properties = properties::parse(field.file(), field.line(), &field.text()?)?;
        // Without `|`, YAML folds the lines into one, and all but the first would be lost.
        let folded = |one: &&Property| {
            let is_free_text = properties::is_secret(&one.key) || one.key.contains("certificate");
            !is_free_text && one.value.contains(' ') && one.value.contains('=')
        };
        // A secret may be among them, so they are not quoted.
        if let Some(folded) = properties.iter().find(folded) {
            return Err(
                folded.refuse("is followed by others; write one key=value a line, after `|`")
            );
        }
        return Ok(properties);
    }
    let property = |entry: &Field| {
        Ok(Property {
            key: entry.name().to_lowercase(),
            value: if entry.is_null() { String::new() } else { entry.text()? },
            place: entry.place(),
        })
    };
    field.entries()?.iter().map(property).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Driver> {
        Driver::parse("d.yaml", text, &Circumstances::default(), &mut Vec::new())
    }

    #[test]
    fn a_wrong_setting_names_its_line_within_the_block() {
        let error = parse("name: x\nproducerConfig: |\n  linger.ms=1\n\n  acks=2\n").unwrap_err();
        assert_eq!(
            error.to_string(),
            "d.yaml:5: acks=\"2\" is not supported; allowed: all, -1, 0, 1"
        );
    }

    #[test]
    fn a_block_may_be_a_map_but_not_folded_lines() {
        assert_eq!(parse("producerConfig:\n  acks: 1\n").unwrap().clients.producer.acks, 1);
        assert!(parse("commonConfig:\n  client.id=a\n  acks=1\n").is_err());
    }
}
