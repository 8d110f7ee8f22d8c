//! Kafka's dump tool on the records of kring's groups.

use kafka_protocol::messages::ConsumerProtocolAssignment;
use serde_json::{Value, json};

use super::restart::SETTINGS;
use super::wire::{Group, embed};
use crate::harness::{Broker, Program, text};

#[test]
fn kafka_decodes_every_kind_of_record() {
    let broker = Broker::start(SETTINGS);
    let topic = broker.client().create_topic("events", 2, 1, &[]);
    let mut group = Group::named(&broker.client(), "readers");
    assert_eq!(
        group.commit(4, group.commit_request(&topic, 7).with_retention_time_ms(1 << 30)),
        None
    );
    let request = group.subscriber(&topic).with_group_instance_id(Some("x".into()));
    group.settle(&request, &embed(&ConsumerProtocolAssignment::default()));
    let entry = group.entry_request("m", &[]).with_subscribed_topic_regex(Some(text("ev.*")));
    let epoch = group.enter(entry, 1).epoch;

    broker.wait_for_segments(|_| true);
    let dump = Program::kafka_tool("org.apache.kafka.tools.DumpLogSegments")
        .args(["--offsets-decoder", "--files"])
        .arg(broker.log_dir().join("__consumer_offsets-0/00000000000000000000.log"))
        .run();
    let records =
        dump.lines().filter_map(|line| line.split_once(" key: ")?.1.split_once(" payload: "));
    let records: Vec<(Value, Value)> = records
        .map(|(key, value)| (key.parse().unwrap(), value.parse().unwrap_or_default()))
        .collect();
    let expected = [
        ("1", "/offset", json!(7)),
        ("1", "/topicId", json!(kring_wire::ids::TopicId(topic.id).to_string())),
        ("2", "/members/0/groupInstanceId", json!("x")),
        ("2", "/members/0/subscription/topics", json!(["events"])),
        ("3", "/epoch", json!(epoch)),
        ("5", "/subscribedTopicRegex", json!("ev.*")),
        ("5", "/classicMemberMetadata/supportedProtocols/0/name", json!("range")),
        ("6", "/assignmentEpoch", json!(epoch)),
        ("7", "/topicPartitions/0/partitions", json!([1])),
        ("8", "/assignedPartitions/0/assignmentEpochs", json!([epoch])),
        ("16", "/topics", json!(["events"])),
    ];
    for (kind, path, value) in expected {
        let mut of_kind = records.iter().filter(|(key, _)| key["type"] == kind);
        assert!(
            of_kind.any(|(_, it)| it["data"].pointer(path) == Some(&value)),
            "{kind} {path}:\n{dump}"
        );
    }
    assert!(!dump.contains("Error"), "{dump}");
}
