//! DeleteTopics.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

use super::*;

fn by_name(topic: &Topic) -> DeleteTopicState {
    DeleteTopicState::default().with_name(Some(topic.wire_name()))
}

fn by_id(topic: &Topic) -> DeleteTopicState {
    DeleteTopicState::default().with_name(None).with_topic_id(topic.id)
}

fn request(topics: Vec<DeleteTopicState>) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topics(topics).with_timeout_ms(60_000)
}

fn wait_until_gone(topic: &Topic) {
    eventually("the topic is gone", || {
        listed_partitions(&topic.name) == Err(UnknownTopicOrPartition)
    });
}

#[test]
fn versions_1_to_5_delete_by_name() {
    for version in 1..=5 {
        let topic = topic_with(&[&["a"]]);
        let request = request(Vec::new()).with_topic_names(vec![topic.wire_name()]);
        for expected in [None, Some(UnknownTopicOrPartition)] {
            let result = target().connect().call(version, &request).responses.remove(0);
            assert_eq!((result.error_code.err(), result.name), (expected, Some(topic.wire_name())));
        }
        wait_until_gone(&topic);
    }
}

#[test]
fn version_6_deletes_by_name_or_id_and_answers_with_both() {
    for select in [by_name, by_id] {
        let topic = topic_with(&[&["a"]]);
        let result = call(&request(vec![select(&topic)])).responses.remove(0);
        assert_eq!(result.error_code.err(), None);
        assert_eq!((result.name, result.topic_id), (Some(topic.wire_name()), topic.id));
        wait_until_gone(&topic);
    }
}

#[test]
fn a_topic_must_exist_and_be_named_once_in_one_way() {
    let (topic, unknown) = (topic_with(&[&["a"]]), Topic::unknown());
    let invalid = || vec![InvalidRequest];
    let rows = [
        ("an unknown name", vec![by_name(&unknown)], vec![UnknownTopicOrPartition]),
        ("an unknown id", vec![by_id(&unknown)], vec![UnknownTopicId]),
        ("neither name nor id", vec![by_id(&topic).with_topic_id(Uuid::nil())], invalid()),
        ("both name and id", vec![by_name(&topic).with_topic_id(topic.id)], invalid()),
        ("a name twice", vec![by_name(&topic); 2], invalid()),
        ("an id twice", vec![by_id(&topic); 2], invalid()),
        ("once by name and once by id", vec![by_name(&topic), by_id(&topic)], invalid()),
    ];
    check_table(rows, |topics| {
        let results = call(&request(topics)).responses;
        results.iter().filter_map(|result| result.error_code.err()).collect()
    });
    settle();
    assert_eq!(target().values(&topic, 0), ["a"]);
}

#[test]
fn a_deleted_topic_takes_no_writes_and_serves_no_reads() {
    let topic = topic_with(&[&["a"]]);
    target().delete_topic(&topic);
    settle();
    for (version, error) in [(12, UnknownTopicOrPartition), (13, UnknownTopicId)] {
        let mut connection = target().connect();
        let reply = connection.call(version, &topic.produce_request(0, Batch::of(["b"]).encode()));
        assert_eq!(appended(&only_answer(reply)), Err(error));
        let reply = connection.call(version, &topic.fetch_request(&[(0, 0)]));
        assert_eq!(fetched(&only_partition(reply)), Err(error));
    }
}

#[test]
fn a_topic_created_again_inherits_nothing() {
    let old = target().new_topic(2, &["max.message.bytes=200"]);
    assert_eq!(append(&old, &Batch::of(["old", "old"]).by(7, 3, 0)), Ok(0));
    delete_records(&old, 1);
    target().delete_topic(&old);

    let new = target().create_topic(&old.name, 1, 1, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(listed_partitions(&new.name), Ok(1));
    assert_eq!(append(&old, &Batch::of(["for the old id"])), Err(UnknownTopicId));
    let long = "new".repeat(100);
    assert_eq!(append(&new, &Batch::of([&long]).by(7, 0, 0)), Ok(0));
    assert_eq!(target().values(&new, 0), [long]);
    assert_eq!(fetched(&only_partition(call(&old.fetch_request(&[(0, 0)])))), Err(UnknownTopicId));
}
