//! Acknowledgements, alone and in a fetch.

use super::*;

#[test]
fn only_released_records_come_again_in_both_versions() {
    for version in [1, 2] {
        let (mut group, topic) = queue(&[], &[8]);
        let mut consumer = ShareConsumer { version, ..group.consumer(&topic) };
        assert_eq!(consumer.poll(), [(0, 7, 1)]);
        let all: &[Acknowledgement] =
            &[(0, 1, &[ACCEPT]), (2, 3, &[RELEASE]), (4, 5, &[REJECT]), (6, 7, &[GAP])];
        let reply = consumer.call_acknowledge(consumer.acknowledge_request(0, all));
        assert_eq!(reply.responses[0].topic_id, topic.id);
        assert_eq!(reply.responses[0].partitions[0].error_code.err(), None);
        assert_eq!(reply.acquisition_lock_timeout_ms, if version < 2 { 0 } else { 600_000 });
        assert_eq!(group.progress(&topic).1, 2);

        assert_eq!(consumer.poll(), [(2, 3, 2)]);
        assert_eq!(consumer.acknowledge(&[(2, 3, &[ACCEPT])]), None);
        assert_eq!(consumer.fetch(), NOTHING);
        assert_eq!(group.progress(&topic).1, 0);
    }
}

#[test]
fn each_offset_may_have_a_type_of_its_own_across_ranges() {
    let (group, topic) = queue(&[], &[3, 3]);
    let mut consumer = group.consumer(&topic);
    let reply = consumer.poll_with(|request| request.with_batch_size(3));
    assert_eq!(acquired(&reply), [(0, 2, 1), (3, 5, 1)]);
    let types = [RELEASE, ACCEPT, RELEASE, RELEASE, REJECT, GAP];
    assert_eq!(consumer.acknowledge(&[(0, 5, &types)]), None);
    assert_eq!(consumer.poll(), [(0, 0, 2), (2, 2, 2), (3, 3, 2)]);
}

#[test]
fn a_fetch_carries_acknowledgements_and_reports_their_error_apart() {
    let (group, topic) = queue(&[], &[2]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 1, 1)]);
    let mut carry = |batch: Acknowledgement| {
        let request = consumer.piggyback_request(&[batch]).with_max_wait_ms(FOR_EVER_MS);
        let reply = consumer.call_fetch(request);
        (partitions(&reply)[0].acknowledge_error_code.err(), acquired(&reply))
    };
    append(&topic, &[1]);
    assert_eq!(carry((1, 1, &[ACCEPT])), (None, vec![(2, 2, 1)]));
    append(&topic, &[1]);
    assert_eq!(carry((1, 1, &[ACCEPT])), (Some(InvalidRecordState), vec![(3, 3, 1)]));
    append(&topic, &[1]);
    assert_eq!(carry((1, 0, &[ACCEPT])), (Some(InvalidRequest), vec![(4, 4, 1)]));
}

#[test]
fn a_malformed_acknowledgement_fails_its_partition_and_changes_nothing() {
    let (group, topic) = queue(&[], &[4]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    append(&topic, &[4]);
    let cases: [&[Acknowledgement]; 11] = [
        &[(1, 0, &[ACCEPT])],
        &[(-2, 0, &[ACCEPT])],
        &[(0, 1, &[])],
        &[(0, 2, &[ACCEPT, ACCEPT])],
        &[(0, 0, &[5])],
        &[(0, 0, &[-1])],
        &[(0, 0, &[RENEW])],
        &[(2, 3, &[ACCEPT]), (0, 1, &[ACCEPT])],
        &[(0, 2, &[ACCEPT]), (1, 3, &[ACCEPT])],
        &[(0, 4, &[ACCEPT])],
        &[(0, 3, &[ACCEPT]), (5, 6, &[ACCEPT])],
    ];
    for batches in cases {
        let reply = consumer.call_acknowledge(consumer.acknowledge_request(0, batches));
        let codes = (reply.error_code.err(), reply.responses[0].partitions[0].error_code.err());
        assert_eq!(codes, (None, Some(InvalidRequest)), "{batches:?}");
    }
    let touching: &[Acknowledgement] = &[(0, 1, &[ACCEPT]), (1, 3, &[ACCEPT])];
    assert_eq!(consumer.acknowledge(touching), Some(InvalidRecordState));
    assert_eq!(consumer.acknowledge(&[(0, 3, &[RELEASE])]), None);
    assert_eq!(consumer.poll(), [(0, 3, 2), (4, 7, 1)]);
}

#[test]
fn one_record_that_the_member_does_not_hold_fails_all_acknowledgements_of_its_partition() {
    let (group, topic) = queue(&[], &[4]);
    let (mut first, mut second) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(first.poll(), [(0, 3, 1)]);
    append(&topic, &[2]);
    assert_eq!(second.poll(), [(4, 5, 1)]);
    assert_eq!(first.acknowledge(&[(2, 2, &[ACCEPT]), (3, 3, &[RELEASE])]), None);

    for offset in [2, 3, 4] {
        let code = first.acknowledge(&[(0, 1, &[ACCEPT]), (offset, offset, &[ACCEPT])]);
        assert_eq!(code, Some(InvalidRecordState), "offset {offset}");
    }
    assert_eq!(second.acknowledge(&[(0, 1, &[RELEASE])]), Some(InvalidRecordState));
    assert_eq!(first.acknowledge(&[(0, 1, &[RELEASE])]), None);
    assert_eq!(second.poll(), [(0, 1, 2), (3, 3, 2)]);
}

#[test]
fn anybody_may_acknowledge_what_lies_before_the_start_offset() {
    let (group, topic) = queue(&[], &[4]);
    let (mut consumer, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 1, &[ACCEPT])]), None);
    assert_eq!(other.fetch(), NOTHING);
    assert_eq!(other.acknowledge(&[(0, 1, &[RELEASE])]), None);
    assert_eq!(consumer.acknowledge(&[(0, 3, &[ACCEPT])]), None);
    assert_eq!(consumer.acknowledge(&[(0, 3, &[RELEASE])]), None);
    assert_eq!(consumer.fetch(), NOTHING);
    // With nothing in flight, an offset past the end has another error than otherwise.
    assert_eq!(consumer.acknowledge(&[(4, 4, &[ACCEPT])]), Some(InvalidRecordState));
}

#[test]
fn partitions_succeed_and_fail_apart() {
    let client = target();
    let (mut group, topic) =
        (ShareGroup::new(&client, &[FROM_THE_START]), client.new_topic(2, &[]));
    group.initialize(&topic);
    let mut consumer = group.consumer(&topic);
    for index in [0, 1] {
        client.produce(&topic, index, &Batch::of(["a"]));
        let topics = consumer.naming(&[index]);
        consumer.poll_with(|request| request.with_topics(topics.clone()));
    }
    let mut request = consumer.acknowledge_request(0, &[(0, 0, &[RELEASE])]);
    let mut bad = consumer.acknowledge_request(1, &[(0, 9, &[RELEASE])]);
    request.topics[0].partitions.append(&mut bad.topics[0].partitions);
    let answers = consumer.call_acknowledge(request).responses.remove(0).partitions;
    let mut codes = Vec::from_iter(answers.iter().map(|it| (it.partition_index, it.error_code)));
    codes.sort_unstable();
    assert_eq!(codes, [(0, 0), (1, InvalidRequest.code())]);
    assert_eq!(consumer.poll(), [(0, 0, 2)]);
}

#[test]
fn a_renewal_needs_version_2_its_flag_and_the_groups_consent() {
    let (group, topic) = queue(&[], &[2]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 1, 1)]);
    consumer.version = 1;
    assert_eq!(consumer.acknowledge(&[(0, 1, &[RENEW])]), Some(InvalidRequest));
    consumer.version = 2;
    assert_eq!(consumer.acknowledge(&[(0, 1, &[RENEW, ACCEPT])]), None);
    assert_eq!(consumer.acknowledge(&[(1, 1, &[RENEW])]), Some(InvalidRecordState));

    group.set(&["share.renew.acknowledge.enable=false"]);
    assert_eq!(consumer.acknowledge(&[(0, 0, &[RENEW])]), Some(InvalidRecordState));
    assert_eq!(consumer.acknowledge(&[(0, 0, &[RELEASE])]), None);
    assert_eq!(consumer.poll(), [(0, 0, 2)]);
}

#[test]
fn a_fetch_that_renews_must_ask_for_nothing() {
    let (group, topic) = queue(&[], &[1]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    append(&topic, &[1]);
    let renewal = (consumer.piggyback_request(&[(0, 0, &[RENEW])]).with_is_renew_ack(true))
        .with_min_bytes(0)
        .with_max_bytes(0)
        .with_max_records(0);
    let greedy = [
        renewal.clone().with_min_bytes(1),
        renewal.clone().with_max_bytes(1),
        renewal.clone().with_max_records(1),
        renewal.clone().with_max_wait_ms(1),
    ];
    for request in greedy {
        assert_eq!(consumer.call_fetch(request).error_code.err(), Some(InvalidRequest));
    }
    let reply = consumer.call_fetch(renewal);
    assert_eq!((acquired(&reply), reply.acquisition_lock_timeout_ms), (vec![], 600_000));
    assert_eq!(partitions(&reply)[0].acknowledge_error_code.err(), None);
}

#[test]
fn acknowledgements_are_stored_before_the_reply_and_acquisitions_never() {
    let (group, topic) = queue(&[], &[6]);
    let (mut consumer, mut stored) = (group.consumer(&topic), stored(&group, &topic));
    assert_eq!(consumer.poll(), [(0, 5, 1)]);
    assert_eq!(stored.read(0).unwrap().batches, []);
    assert_eq!(consumer.acknowledge(&[(1, 4, &[ACCEPT, ACCEPT, RELEASE, REJECT])]), None);
    let expected = [(1, 2, ACKNOWLEDGED, 1), (3, 3, AVAILABLE, 1), (4, 4, ARCHIVED, 1)];
    assert_eq!(consumer.poll(), [(3, 3, 2)]);
    assert_eq!(stored.read(0).unwrap().batches, expected);
    assert_eq!(stored.summary().map(|it| (it.start_offset, it.complete)), Ok((0, 3)));
}
