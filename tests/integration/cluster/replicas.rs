//! Where a partition's replicas are, and what they hold.

use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, ProduceResponse};

use crate::harness::{
    Batch, Broker, Client, Cluster, Topic, eventually, eventually_ok, text, unique,
};

/// With these a frozen broker is never fenced, so a test decides who is in the ISR.
pub const NO_FENCING_BY_TIME: [&str; 2] =
    ["broker.session.timeout.ms=3600000", "zookeeper.session.timeout.ms=3600000"];

/// A topic of one partition, led by the first of these brokers.
pub fn topic_on(cluster: &Cluster, replicas: &[i32], settings: &[(&str, &str)]) -> Topic {
    let brokers = replicas.iter().copied().map(BrokerId).collect();
    let config = |&(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    let name = unique("placed");
    let wanted = CreatableTopic::default()
        .with_name(text(&name).into())
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)])
        .with_configs(settings.iter().map(config).collect());
    let request = CreateTopicsRequest::default().with_topics(vec![wanted]);
    let created = cluster.client().connect().call(7, &request).topics.remove(0);
    assert_eq!(created.error_code.err(), None);
    let topic = Topic { name, id: created.topic_id };
    cluster.client().leader(&topic, 0);
    topic
}

/// The controller, then the two other brokers.
pub fn roles(cluster: &Cluster) -> [i32; 3] {
    let controller = cluster.client().metadata(&[]).controller_id.0;
    [0, 1, 2].map(|step| (controller + step) % 3)
}

#[track_caller]
pub fn wait_for_isr(client: &Client, topic: &Topic, partition: i32, expected: &[i32]) {
    eventually_ok(&format!("the ISR is {expected:?} and has the leader"), || {
        let state = client.partition(topic, partition);
        let is_expected = |id: &BrokerId| expected.contains(&id.0);
        let is_same =
            state.isr_nodes.len() == expected.len() && state.isr_nodes.iter().all(is_expected);
        (is_same && is_expected(&state.leader_id)).then_some(()).ok_or(state)
    });
}

pub fn first_offset(reply: ProduceResponse) -> Result<i64, ResponseError> {
    let answer = &reply.responses[0].partition_responses[0];
    answer.error_code.err().map_or(Ok(answer.base_offset), Err)
}

/// Sends one record to partition 0 on this broker.
pub fn send(broker: &Broker, topic: &Topic, acks: i16, value: &str) -> Result<i64, ResponseError> {
    let request = topic.produce_request(0, Batch::of([value]).encode()).with_acks(acks);
    first_offset(broker.connect().call(9, &request))
}

/// A replica's segments, end to end. One that is missing or vanishes meanwhile counts as empty.
pub fn stored_bytes(broker: &Broker, topic: &Topic, partition: i32) -> Vec<u8> {
    let name = format!("{}-{partition}", topic.name);
    let directories = broker.log_dirs().into_iter().flat_map(|it| fs::read_dir(it.join(&name)));
    let mut segments: Vec<_> = directories.flatten().flatten().map(|file| file.path()).collect();
    segments.retain(|path| path.extension().is_some_and(|ending| ending == "log"));
    segments.sort();
    segments.iter().flat_map(fs::read).collect::<Vec<_>>().concat()
}

/// Waits until these replicas hold the same bytes, and returns the batches.
#[track_caller]
pub fn identical_logs(
    cluster: &Cluster,
    topic: &Topic,
    partition: i32,
    replicas: &[i32],
) -> Vec<Batch> {
    let stored = |id: i32| stored_bytes(&cluster.brokers[id as usize], topic, partition);
    let broker = &cluster.brokers[replicas[0] as usize];
    broker.wait_for_segments(|id| (id.topic.0, id.index) == (topic.id, partition));
    let mut first = Vec::new();
    eventually(&format!("the replicas of partition {partition} are identical"), || {
        first = stored(replicas[0]);
        replicas[1..].iter().all(|&id| stored(id) == first)
    });
    Batch::read_all(&first)
}

pub fn values(batches: &[Batch]) -> Vec<String> {
    batches.iter().flat_map(|batch| &batch.records).map(|record| record.text()).collect()
}
