//! Steps that cases about different APIs share.

use std::fmt::Debug;
use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_records_response::DeleteRecordsPartitionResult;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::protocol::Request;

use super::*;

/// Long enough for a reply that should not come to show itself.
pub const A_MOMENT: Duration = Duration::from_millis(150);

/// A `max_wait_ms` beyond the tests' patience: a fetch that returns was woken.
pub const FOR_EVER_MS: i32 = 600_000;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
pub const SET: i8 = 0;

pub type Outcome<T> = Result<T, ResponseError>;

pub fn outcome<T>(error_code: i16, value: T) -> Outcome<T> {
    error_code.err().map_or(Ok(value), Err)
}

/// Runs every row of (description, input, expected result), then reports all that differ.
#[track_caller]
pub fn check_table<I, R: PartialEq + Debug>(
    rows: impl IntoIterator<Item = (&'static str, I, R)>,
    mut run: impl FnMut(I) -> R,
) {
    let differing = rows.into_iter().filter_map(|(description, input, expected)| {
        let actual = run(input);
        (actual != expected).then(|| format!("{description}: {actual:?}, expected {expected:?}"))
    });
    let differing: Vec<_> = differing.collect();
    assert!(differing.is_empty(), "\n{}\n", differing.join("\n"));
}

pub fn newest<R: Request>() -> i16 {
    *versions::<R>().end()
}

/// Sends a request in its newest version, on a connection of its own.
#[track_caller]
pub fn call<R: Request>(request: &R) -> R::Response {
    target().connect().call(newest::<R>(), request)
}

pub fn broker_id() -> i32 {
    *target().brokers().keys().next().unwrap()
}

/// A topic whose only partition has these batches of values.
pub fn topic_with(batches: &[&[&str]]) -> Topic {
    let topic = target().new_topic(1, &[]);
    for values in batches {
        target().produce(&topic, 0, &Batch::of(*values));
    }
    topic
}

/// Sends bytes to partition 0.
#[track_caller]
pub fn produce(topic: &Topic, records: Vec<u8>) -> PartitionProduceResponse {
    only_answer(call(&topic.produce_request(0, records)))
}

#[track_caller]
pub fn only_answer(mut reply: ProduceResponse) -> PartitionProduceResponse {
    assert_eq!((reply.responses.len(), reply.responses[0].partition_responses.len()), (1, 1));
    reply.responses.remove(0).partition_responses.remove(0)
}

/// The first offset or the error. Beside an error the offset must be -1, or clients take it as real.
#[track_caller]
pub fn appended(answer: &PartitionProduceResponse) -> Outcome<i64> {
    outcome(answer.error_code, answer.base_offset)
        .inspect_err(|error| assert_eq!(answer.base_offset, -1, "the offset beside {error:?}"))
}

#[track_caller]
pub fn append(topic: &Topic, batch: &Batch) -> Outcome<i64> {
    appended(&produce(topic, batch.encode()))
}

#[track_caller]
pub fn only_partition(mut reply: FetchResponse) -> PartitionData {
    assert_eq!(reply.error_code.err(), None);
    assert_eq!((reply.responses.len(), reply.responses[0].partitions.len()), (1, 1));
    reply.responses.remove(0).partitions.remove(0)
}

/// The values or the error. Records must never be null, which librdkafka cannot read.
#[track_caller]
pub fn fetched(partition: &PartitionData) -> Outcome<Vec<String>> {
    let batches = Batch::read_all(partition.records.as_ref().expect("records that are not null"));
    let values = batches.iter().flat_map(|batch| &batch.records).map(Record::text).collect();
    assert!(partition.error_code == 0 || batches.is_empty(), "records beside an error");
    outcome(partition.error_code, values)
}

/// What [`fetched`] gives for these values.
pub fn values(values: &[&str]) -> Outcome<Vec<String>> {
    Ok(values.iter().map(ToString::to_string).collect())
}

pub fn delete_records_request(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition =
        DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic =
        DeleteRecordsTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}

/// Deletes the records of partition 0 below an offset.
pub fn delete_records(topic: &Topic, offset: i64) -> DeleteRecordsPartitionResult {
    call(&delete_records_request(topic, 0, offset)).topics.remove(0).partitions.remove(0)
}

pub fn describe_request(
    resource_type: i8,
    name: &str,
    keys: Option<&[&str]>,
) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

/// A change is (operation, key, value).
pub fn alter_request(
    resource_type: i8,
    name: &str,
    changes: &[(i8, &str, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    let config = |&(operation, key, value): &(i8, &str, Option<&str>)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(value.map(text))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configs(changes.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// The number of partitions that Metadata lists.
pub fn listed_partitions(name: &str) -> Outcome<usize> {
    let listed = target().metadata(&[name]).topics.remove(0);
    outcome(listed.error_code, listed.partitions.len())
}

/// Returns once every change acknowledged so far is visible, so that a case can check that
/// something did not happen. Changes become visible in order.
pub fn settle() {
    target().new_topic(1, &[]);
}

pub fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}
