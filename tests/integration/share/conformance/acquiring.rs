//! Which records a ShareFetch acquires, and when it returns.

use super::*;

#[test]
fn a_record_goes_to_one_member_of_each_group_in_both_versions() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    client.produce(&topic, 0, &Batch::of(["a", "b"]).compressed(Codec::Gzip));
    client.produce(&topic, 0, &Batch::of(["c"]));
    for version in [1, 2] {
        let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
        group.initialize(&topic);
        let mut consumer = ShareConsumer { version, ..group.consumer(&topic) };
        let reply = consumer.poll_with(|request| request);
        assert_eq!(acquired(&reply), [(0, 2, 1)]);
        assert_eq!(batches(&reply), client.batches(&topic, 0));
        assert_eq!((reply.acquisition_lock_timeout_ms, reply.node_endpoints.len()), (600_000, 0));
        let partition = partitions(&reply)[0];
        assert_eq!(partition.error_message, None);
        let leader = &partition.current_leader;
        assert_eq!((leader.leader_id, leader.leader_epoch), (0, 0));
        assert_eq!(consumer.fetch(), NOTHING);
        assert_eq!(group.consumer(&topic).fetch(), NOTHING);
    }
}

#[test]
fn max_records_is_rounded_up_to_the_end_of_a_batch() {
    let (group, topic) = queue(&[], &[3, 3, 3, 3]);
    let mut consumer = group.consumer(&topic);
    let reply = consumer.poll_with(|request| request.with_max_records(4));
    assert_eq!((acquired(&reply), bases(&reply)), (vec![(0, 5, 1)], vec![0, 3]));
    let reply = consumer.poll_with(|request| request.with_max_records(1));
    assert_eq!((acquired(&reply), bases(&reply)), (vec![(6, 8, 1)], vec![6]));
}

#[test]
fn batch_size_divides_the_ranges_where_batches_begin() {
    let (group, topic) = queue(&[], &[3, 3, 3, 5, 1]);
    let mut consumer = group.consumer(&topic);
    let reply = consumer.poll_with(|request| request.with_batch_size(4));
    assert_eq!(acquired(&reply), [(0, 5, 1), (6, 13, 1), (14, 14, 1)]);

    // A range that is released whole comes back whole.
    assert_eq!(consumer.acknowledge(&[(0, 14, &[RELEASE])]), None);
    let reply = consumer.poll_with(|request| request.with_max_records(1).with_batch_size(1));
    assert_eq!(acquired(&reply), [(0, 5, 2)]);
    assert_eq!(consumer.poll(), [(6, 13, 2), (14, 14, 2)]);
}

#[test]
fn the_record_limit_mode_acquires_part_of_a_batch_and_sends_all_of_it() {
    let (group, topic) = queue(&[], &[5, 5]);
    let mut consumer = group.consumer(&topic);
    let mut take = |count| {
        let reply = consumer.poll_with(|request| {
            request.with_share_acquire_mode(RECORD_LIMIT).with_max_records(count).with_batch_size(1)
        });
        (acquired(&reply), bases(&reply))
    };
    assert_eq!(take(2), (vec![(0, 1, 1)], vec![0]));
    assert_eq!(take(2), (vec![(2, 3, 1)], vec![0]));
    assert_eq!(take(3), (vec![(4, 4, 1), (5, 6, 1)], vec![0, 5]));
    assert_eq!(take(9), (vec![(7, 9, 1)], vec![5]));
}

#[test]
fn max_bytes_limits_the_batches_but_the_first_always_comes() {
    let (group, topic) = queue(&[], &[2, 2, 2, 2]);
    let size = group.client.batches(&topic, 0)[0].encode().len() as i32;
    let mut consumer = group.consumer(&topic);
    assert_eq!(acquired(&consumer.poll_with(|request| request.with_max_bytes(1))), [(0, 1, 1)]);
    let reply = consumer.poll_with(|request| request.with_max_bytes(size * 5 / 2));
    assert_eq!((acquired(&reply), bases(&reply)), (vec![(2, 5, 1)], vec![2, 4]));
}

#[test]
fn a_fetch_for_no_records_or_no_bytes_returns_at_once() {
    let (group, topic) = queue(&[], &[1]);
    let mut consumer = group.consumer(&topic);
    for (records, bytes) in [(0, 1000), (500, 0)] {
        let request = consumer.fetch_request().with_max_wait_ms(FOR_EVER_MS);
        let reply = consumer.call_fetch(request.with_max_records(records).with_max_bytes(bytes));
        assert_eq!(listed(&reply), []);
    }
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
}

#[test]
fn max_records_counts_over_all_partitions() {
    let client = target();
    let (mut group, topic) =
        (ShareGroup::new(&client, &[FROM_THE_START]), client.new_topic(3, &[]));
    group.initialize(&topic);
    (0..3).for_each(|index| _ = client.produce(&topic, index, &Batch::of(["a", "b"])));
    let mut consumer = group.consumer(&topic);
    let topics = consumer.naming(&[0, 1, 2]);
    for _ in 0..3 {
        let reply = consumer.poll_with(|it| it.with_topics(topics.clone()).with_max_records(2));
        assert_eq!(acquired(&reply), [(0, 1, 1)]);
    }
    assert_eq!(consumer.fetch(), NOTHING);
}

#[test]
fn released_records_come_before_new_ones() {
    let (group, topic) = queue(&[], &[2, 2, 2]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 5, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 1, &[RELEASE]), (4, 5, &[RELEASE])]), None);
    append(&topic, &[2]);
    let reply = consumer.poll_with(|request| request);
    assert_eq!(acquired(&reply), [(1, 1, 2), (4, 5, 2), (6, 7, 1)]);
    let sent = bases(&reply);
    assert!([0, 4, 6].iter().all(|base| sent.contains(base)), "{sent:?}");
}

#[test]
fn a_waiting_fetch_is_woken_by_new_records() {
    let (group, topic) = queue(&[], &[]);
    let mut consumer = started(&group, &topic);
    let waiting =
        consumer.connection.send(2, &consumer.fetch_request().with_max_wait_ms(FOR_EVER_MS));
    assert!(consumer.connection.is_silent_for(A_MOMENT));
    append(&topic, &[2]);
    assert_eq!(acquired(&consumer.connection.receive(waiting)), [(0, 1, 1)]);
}

#[test]
fn a_fetch_waits_for_min_bytes_and_takes_less_when_its_time_is_up() {
    let (group, topic) = queue(&[], &[]);
    let mut consumer = started(&group, &topic);
    append(&topic, &[1]);
    assert_eq!(acquired(&consumer.poll_with(|request| request.with_min_bytes(1000))), [(0, 0, 1)]);

    append(&topic, &[1]);
    let request = consumer.fetch_request().with_min_bytes(1000).with_max_wait_ms(FOR_EVER_MS);
    let waiting = consumer.connection.send(2, &request);
    assert!(consumer.connection.is_silent_for(A_MOMENT));
    append(&topic, &[100]);
    assert_eq!(acquired(&consumer.connection.receive(waiting)), [(1, 101, 1)]);
}

#[test]
fn a_waiting_fetch_gets_a_released_record_with_the_next_new_one_at_the_latest() {
    let (group, topic) = queue(&[], &[2]);
    let (mut holder, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(holder.poll(), [(0, 1, 1)]);
    let waiting = other.connection.send(2, &other.fetch_request().with_max_wait_ms(FOR_EVER_MS));
    assert!(other.connection.is_silent_for(A_MOMENT));
    assert_eq!(holder.acknowledge(&[(1, 1, &[RELEASE])]), None);
    // On Kafka a release wakes nobody.
    append(&topic, &[1]);
    assert_eq!(acquired(&other.connection.receive(waiting))[0], (1, 1, 2));
}

#[test]
fn a_backlog_satisfies_min_bytes_however_few_records_are_asked_for() {
    let (group, topic) = queue(&[], &[1, 100]);
    let mut consumer = group.consumer(&topic);
    let request = consumer.fetch_request().with_min_bytes(500).with_max_records(1);
    assert_eq!(acquired(&consumer.call_fetch(request.with_max_wait_ms(FOR_EVER_MS))), [(0, 0, 1)]);
}
