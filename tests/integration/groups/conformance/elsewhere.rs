use kafka_protocol::ResponseError::NotCoordinator;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;

use crate::groups::wire::Group;
use crate::harness::{Connection, eventually, target_cluster};

#[test]
fn a_broker_that_is_not_the_coordinator_refuses_every_request_and_lists_nothing() {
    let client = target_cluster();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let member = group.settle(&group.subscriber(&topic), b"");
    assert_eq!(group.state(), "classic Stable");
    let coordinator = group.connection.stream.peer_addr().unwrap().to_string();
    let other = client.brokers().into_values().find(|address| *address != coordinator).unwrap();
    group.connection = Connection::open(&other);
    eventually("the other broker knows the topic", || {
        group.commit_as("", -1, &topic, 1) == Some(NotCoordinator)
    });

    let id = group.id.clone();
    let wanted = OffsetFetchRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0]);
    let fetch =
        OffsetFetchRequest::default().with_group_id(id.clone()).with_topics(Some(vec![wanted]));
    let leave = LeaveGroupRequest::default().with_group_id(id.clone());
    let codes = [
        group.call(9, group.subscriber(&topic)).error_code,
        group.call(3, group.sync_request(&member, &[])).error_code,
        group.call(4, group.heartbeat_request(&member)).error_code,
        group.call(2, leave.clone()).error_code,
        group.call(5, leave).error_code,
        group.call(1, fetch.clone()).topics[0].partitions[0].error_code,
        group.call(2, fetch).error_code,
        group.fetch(group.fetch_request(&topic)).error_code,
        group.call(0, OffsetDeleteRequest::default().with_group_id(id)).error_code,
        group.call(1, group.entry_request("m", &[&topic])).error_code,
        group.describe(5).error_code,
        group.describe_consumers(1).error_code,
    ];
    assert_eq!(codes, [NotCoordinator.code(); 12]);
    assert_eq!((group.delete(2), group.state().as_str()), (Some(NotCoordinator), "none"));
}
