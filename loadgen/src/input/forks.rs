//! Fields that forks of the OpenMessaging Benchmark add, which change the load and are not served.

use anyhow::{Result, ensure};

use super::values;
use super::yaml::{Field, Fields};

/// Each with the value at which it asks for nothing. For a list, that is an empty one.
const UNSERVED: [(&str, Option<&str>); 19] = [
    // Redpanda's
    ("existingTopicList", None),
    ("existingProduceTopicList", None),
    ("existingConsumeTopicList", None),
    // Confluent's
    ("consumerOnly", Some("false")),
    // AutoMQ's
    ("partitionsPerTopicList", None),
    ("producersPerTopicList", None),
    ("producerRateList", None),
    // DataStax's
    ("useTransactions", Some("false")),
    ("maxConcurrentTransactions", Some("1")),
    ("batchSize", Some("1")),
    ("sync", Some("false")),
    ("messageRateReceivedForSubscription", Some("100")),
    ("producerStartRate", Some("10000")),
    ("acceptableBacklog", Some("10000")),
    ("producerIncrementRate", Some("0")),
    ("producerIncrementSeconds", Some("60")),
    ("producerPermits", Some("1000")),
    ("producerPauseBeforeDrain", Some("0")),
    ("producerPauseDuringDrain", Some("0")),
];

/// A result under the file's name would claim work that was not done.
pub fn refuse_unserved(fields: &mut Fields) -> Result<()> {
    for (name, neutral) in UNSERVED {
        let Some(field) = fields.take(name) else { continue };
        ensure!(
            is_neutral(&field, neutral),
            field.wrong(format!("{}, because it is not served", neutral.unwrap_or("no value")))
        );
    }
    Ok(())
}

fn is_neutral(field: &Field, neutral: Option<&str>) -> bool {
    let Some(neutral) = neutral else { return field.items().is_ok_and(|items| items.is_empty()) };
    let meaning = |text: &str| (values::number(text), values::boolean(text).ok());
    field.text().is_ok_and(|text| meaning(&text) == meaning(neutral))
}
