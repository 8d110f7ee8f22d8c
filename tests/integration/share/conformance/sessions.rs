//! Share sessions.

use kafka_protocol::messages::share_fetch_request::ForgottenTopic;

use super::*;

fn fetch_at(consumer: &mut ShareConsumer, epoch: i32) -> Code {
    consumer.call_fetch(consumer.fetch_request().with_share_session_epoch(epoch)).error_code.err()
}

fn acknowledge_at(consumer: &mut ShareConsumer, epoch: i32) -> Code {
    let request = consumer.acknowledge_request(0, &[]).with_share_session_epoch(epoch);
    consumer.call_acknowledge(request).error_code.err()
}

#[test]
fn only_a_fetch_opens_a_session_and_both_requests_count_its_epochs() {
    let (group, topic) = queue(&[], &[]);
    for version in [1, 2] {
        let consumer = &mut ShareConsumer { version, ..group.consumer(&topic) };
        for epoch in [1, FINAL, -2] {
            assert_eq!(fetch_at(consumer, epoch), Some(ShareSessionNotFound));
            assert_eq!(acknowledge_at(consumer, epoch), Some(ShareSessionNotFound));
        }
        assert_eq!(acknowledge_at(consumer, 0), Some(InvalidShareSessionEpoch));

        assert_eq!(fetch_at(consumer, 0), None);
        assert_eq!(acknowledge_at(consumer, 1), None);
        for epoch in [1, 3, -2] {
            assert_eq!(fetch_at(consumer, epoch), Some(InvalidShareSessionEpoch));
            assert_eq!(acknowledge_at(consumer, epoch), Some(InvalidShareSessionEpoch));
        }
        assert_eq!(fetch_at(consumer, 2), None, "a wrong epoch leaves the session as it was");

        assert_eq!(fetch_at(consumer, FINAL), None);
        eventually("the session is gone", || fetch_at(consumer, 9) == Some(ShareSessionNotFound));
    }
}

#[test]
fn a_request_needs_a_group_and_a_member_id_of_at_most_36_characters() {
    let (group, topic) = queue(&[], &[]);
    let mut consumer = group.consumer(&topic);
    let (fetch, acknowledge) = (consumer.fetch_request(), consumer.acknowledge_request(0, &[]));
    let cases = [
        (None, Some(text("m"))),
        (Some(group.id.clone()), None),
        (Some(group.id.clone()), Some(text(""))),
        (Some(group.id.clone()), Some(text(&"m".repeat(37)))),
    ];
    for (group, member) in cases {
        let request = fetch.clone().with_group_id(group.clone()).with_member_id(member.clone());
        let refused = consumer.call_fetch(request);
        assert_eq!((refused.error_code.err(), refused.responses.len()), (Some(InvalidRequest), 0));
        let request = acknowledge.clone().with_group_id(group).with_member_id(member);
        assert_eq!(consumer.call_acknowledge(request).error_code.err(), Some(InvalidRequest));
    }
    consumer.id = "m".repeat(36);
    assert_eq!(fetch_at(&mut consumer, 0), None);
}

#[test]
fn an_opening_fetch_may_not_acknowledge() {
    let (group, topic) = queue(&[], &[1]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    let request = consumer.piggyback_request(&[(0, 0, &[ACCEPT])]).with_share_session_epoch(0);
    assert_eq!(consumer.call_fetch(request).error_code.err(), Some(InvalidRequest));
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
}

#[test]
fn a_member_that_opens_its_session_again_keeps_its_records() {
    let (group, topic) = queue(&[], &[2]);
    let mut old = group.consumer(&topic);
    assert_eq!(old.poll(), [(0, 1, 1)]);
    let mut new = ShareConsumer { id: old.id.clone(), ..group.consumer(&topic) };
    assert_eq!(new.fetch(), NOTHING);

    // The old connection no longer has a session to take with it.
    drop(old);
    let waited = new.call_fetch(new.fetch_request().with_max_wait_ms(200));
    assert_eq!(acquired(&waited), NOTHING);
    assert_eq!(new.acknowledge(&[(0, 1, &[ACCEPT])]), None);
}

#[test]
fn closing_a_session_applies_its_acknowledgements_and_releases_the_rest() {
    let (group, topic) = queue(&[], &[4]);
    let [mut first, mut second, mut third] = [(); 3].map(|()| group.consumer(&topic));
    assert_eq!(first.poll(), [(0, 3, 1)]);
    first.epoch = FINAL;
    assert_eq!(first.acknowledge(&[(0, 0, &[ACCEPT])]), None);
    assert_eq!(second.poll(), [(1, 3, 2)]);

    append(&topic, &[1]);
    let last = second.piggyback_request(&[(1, 1, &[ACCEPT])]).with_share_session_epoch(FINAL);
    let reply = second.call_fetch(last.with_max_wait_ms(FOR_EVER_MS));
    assert_eq!((listed(&reply), acquired(&reply)), (vec![(0, None)], vec![]));
    assert_eq!(partitions(&reply)[0].acknowledge_error_code.err(), None);
    let mut seen = Vec::new();
    while seen.len() < 2 {
        seen.extend(third.poll());
    }
    seen.sort_unstable();
    assert_eq!(seen, [(2, 3, 3), (4, 4, 1)]);
}

#[test]
fn a_session_serves_any_connection_and_ends_with_the_one_that_opened_it() {
    let (group, topic) = queue(&[], &[2]);
    let (mut opener, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(opener.poll(), [(0, 1, 1)]);
    assert_eq!(other.fetch(), NOTHING);
    let (id, epoch) = (opener.id.clone(), opener.epoch);
    let mut guest = ShareConsumer { id, epoch, ..group.consumer(&topic) };
    assert_eq!(guest.acknowledge(&[(0, 0, &[ACCEPT])]), None);

    drop(opener);
    assert_eq!(other.poll(), [(1, 1, 2)]);
    eventually("the session is gone", || fetch_at(&mut guest, 99) == Some(ShareSessionNotFound));
}

#[test]
fn leaving_the_group_ends_neither_the_session_nor_its_locks() {
    let (mut group, topic) = queue(&[], &[1]);
    let mut consumer = group.consumer(&topic);
    group.join(&consumer.id, &[&topic], 1);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    group.leave(&consumer.id);
    append(&topic, &[1]);
    assert_eq!(consumer.poll(), [(1, 1, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 1, &[ACCEPT])]), None);
}

#[test]
fn a_reply_lists_a_partition_when_it_is_new_or_has_records_or_was_acknowledged() {
    let client = target();
    let (mut group, topic) =
        (ShareGroup::new(&client, &[FROM_THE_START]), client.new_topic(3, &[]));
    group.initialize(&topic);
    // Another consumer has the leader read the state, on which the lists would depend.
    let mut early = group.consumer(&topic);
    for index in 0..3 {
        client.produce(&topic, index, &Batch::of(["a"]));
        let topics = early.naming(&[index]);
        early.poll_with(|request| request.with_topics(topics.clone()));
    }

    let mut consumer = group.consumer(&topic);
    let opened =
        consumer.call_fetch(consumer.fetch_request().with_topics(consumer.naming(&[0, 1])));
    assert_eq!(listed(&opened), [(0, None), (1, None)]);
    assert_eq!(partitions(&opened)[0].records.as_deref(), Some(&[][..]));
    assert_eq!(listed(&consumer.call_fetch(consumer.fetch_request())), []);
    let added = consumer.call_fetch(consumer.fetch_request().with_topics(consumer.naming(&[1, 2])));
    assert_eq!(listed(&added), [(2, None)]);

    append(&topic, &[1]);
    assert_eq!(listed(&consumer.poll_with(|request| request)), [(0, None)]);
    let acknowledged = consumer.call_fetch(consumer.piggyback_request(&[(1, 1, &[ACCEPT])]));
    assert_eq!(listed(&acknowledged), [(0, None)]);
}

#[test]
fn a_forgotten_partition_is_not_fetched_and_its_records_stay_locked() {
    let (group, topic) = queue(&[], &[1]);
    let (mut consumer, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    append(&topic, &[1]);
    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![0]);
    let request = consumer.fetch_request().with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(listed(&consumer.call_fetch(request.with_max_wait_ms(FOR_EVER_MS))), []);
    assert_eq!(other.poll(), [(1, 1, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
}

#[test]
fn unknown_topics_and_partitions_fail_in_every_reply_of_the_session() {
    let (group, topic) = queue(&[], &[]);
    let cases = [(Topic::unknown(), 0, UnknownTopicId), (topic, 7, UnknownTopicOrPartition)];
    for (topic, index, error) in cases {
        let mut consumer = group.consumer_on(group.client.connect(), &topic);
        let opening = consumer.fetch_request().with_topics(consumer.naming(&[index]));
        let opened = consumer.call_fetch(opening.with_max_wait_ms(FOR_EVER_MS));
        assert_eq!(listed(&opened), [(index, Some(error))]);
        assert_eq!(listed(&consumer.call_fetch(consumer.fetch_request())), [(index, Some(error))]);
        let request = consumer.acknowledge_request(index, &[(0, 0, &[ACCEPT])]);
        let reply = consumer.call_acknowledge(request);
        assert_eq!(reply.responses[0].partitions[0].error_code.err(), Some(error));
    }
}

#[test]
fn a_partition_that_the_group_was_never_assigned_cannot_be_fetched() {
    let (known, _) = queue(&[], &[]);
    let topic = known.client.new_topic(1, &[]);
    append(&topic, &[1]);
    for group in [known, ShareGroup::new(&target(), &[])] {
        stored(&group, &topic);
        let mut consumer = group.consumer(&topic);
        // Kafka tells only a fetch that waits, and only when its time is up.
        let errors = eventually_some("the partition is listed", || {
            let reply = consumer.call_fetch(consumer.fetch_request().with_max_wait_ms(100));
            Some(listed(&reply)).filter(|errors| !errors.is_empty())
        });
        assert_eq!(errors, [(0, Some(UnknownServerError))]);
        assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), Some(UnknownTopicOrPartition));
    }
}
