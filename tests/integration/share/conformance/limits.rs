//! How long, how often and how many records may be locked.

use super::*;

const BRIEF_LOCKS: &str = "share.record.lock.duration.ms=1000";
const TWO_DELIVERIES: &str = "share.delivery.count.limit=2";
const HUNDRED_LOCKS: &str = "share.partition.max.record.locks=100";
const LONG_LOCKS: &str = "share.record.lock.duration.ms=500000";

#[test]
fn an_expired_lock_hands_the_record_to_a_waiting_member() {
    let (group, topic) = queue(&[BRIEF_LOCKS], &[2]);
    let (mut slow, mut other) = (group.consumer(&topic), group.consumer(&topic));
    let reply = slow.poll_with(|request| request);
    assert_eq!((acquired(&reply), reply.acquisition_lock_timeout_ms), (vec![(0, 1, 1)], 1000));
    let waited = other.call_fetch(other.fetch_request().with_max_wait_ms(FOR_EVER_MS));
    assert_eq!(acquired(&waited), [(0, 1, 2)]);
    assert_eq!(slow.acknowledge(&[(0, 1, &[ACCEPT])]), Some(InvalidRecordState));
}

#[test]
fn a_renewal_starts_a_new_lock_of_the_groups_present_duration() {
    let (group, topic) = queue(&[LONG_LOCKS], &[2]);
    let (mut holder, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(holder.poll(), [(0, 1, 1)]);
    group.set(&[BRIEF_LOCKS]);
    assert_eq!(holder.acknowledge(&[(1, 1, &[RENEW])]), None);
    assert_eq!(other.poll(), [(1, 1, 2)]);
    assert_eq!(holder.acknowledge(&[(0, 0, &[ACCEPT])]), None);
}

#[test]
fn a_record_is_archived_when_its_last_delivery_is_released_expires_or_is_abandoned() {
    let (mut group, topic) = queue(&[TWO_DELIVERIES], &[]);
    let mut consumer = group.consumer(&topic);
    let deliver_twice = |consumer: &mut ShareConsumer, offset| {
        append(&topic, &[1]);
        assert_eq!(consumer.poll(), [(offset, offset, 1)]);
        assert_eq!(consumer.acknowledge(&[(offset, offset, &[RELEASE])]), None);
        assert_eq!(consumer.poll(), [(offset, offset, 2)]);
    };
    deliver_twice(&mut consumer, 0);
    assert_eq!(consumer.acknowledge(&[(0, 0, &[RELEASE])]), None);
    assert_eq!((consumer.fetch(), group.progress(&topic).1), (vec![], 0));

    let mut leaver = group.consumer(&topic);
    deliver_twice(&mut leaver, 1);
    leaver.close();
    eventually("the abandoned record is archived", || group.progress(&topic).1 == 0);

    deliver_twice(&mut consumer, 2);
    group.set(&[BRIEF_LOCKS]);
    assert_eq!(consumer.acknowledge(&[(2, 2, &[RENEW])]), None);
    eventually("the expired record is archived", || group.progress(&topic).1 == 0);
    assert_eq!(consumer.fetch(), NOTHING);
}

#[test]
fn records_near_their_delivery_limit_come_in_ever_smaller_ranges_and_at_last_alone() {
    let (group, topic) = queue(&[], &[8]);
    let mut consumer = group.consumer(&topic);
    let mut deliveries = Vec::new();
    for _ in 0..10 {
        let ranges = consumer.poll();
        for &(first, last, _) in &ranges {
            assert_eq!(consumer.acknowledge(&[(first, last, &[RELEASE])]), None);
        }
        deliveries.push(ranges);
    }
    let expected: [&[Acquired]; 10] = [
        &[(0, 7, 1)],
        &[(0, 7, 2)],
        &[(0, 7, 3)],
        &[(0, 3, 4)],
        &[(0, 0, 5)],
        &[(1, 1, 5)],
        &[(2, 2, 5)],
        &[(3, 3, 5)],
        &[(4, 7, 4)],
        &[(4, 4, 5)],
    ];
    assert_eq!(deliveries, expected);
}

#[test]
fn records_near_their_delivery_limit_share_no_reply_with_other_ranges() {
    let (group, topic) = queue(&["share.delivery.count.limit=3"], &[2]);
    let mut consumer = group.consumer(&topic);
    for count in [1, 2] {
        assert_eq!(consumer.poll(), [(0, 1, count)]);
        assert_eq!(consumer.acknowledge(&[(0, 1, &[RELEASE])]), None);
    }
    append(&topic, &[2]);
    assert_eq!([(); 3].map(|()| consumer.poll()), [[(0, 0, 3)], [(1, 1, 3)], [(2, 3, 1)]]);
}

#[test]
fn the_limit_on_locks_counts_from_the_start_offset_and_is_rounded_up_to_a_batch() {
    let (group, topic) = queue(&[HUNDRED_LOCKS], &[60, 60, 60, 60]);
    let (mut consumer, mut other) = (group.consumer(&topic), group.consumer(&topic));
    assert_eq!(consumer.poll(), [(0, 119, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 118, &[ACCEPT])]), None);
    assert_eq!(other.fetch(), NOTHING);

    assert_eq!(consumer.acknowledge(&[(119, 119, &[RELEASE])]), None);
    assert_eq!(other.poll(), [(119, 119, 2)]);

    let waiting = other.connection.send(2, &other.fetch_request().with_max_wait_ms(FOR_EVER_MS));
    assert!(other.connection.is_silent_for(A_MOMENT));
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
    assert_eq!(acquired(&other.connection.receive(waiting)), [(120, 239, 1)]);
}

#[test]
fn the_record_limit_mode_stops_at_the_limit_on_locks_but_the_batchs_rest_follows() {
    let (group, topic) = queue(&[HUNDRED_LOCKS], &[60, 60, 60]);
    let mut consumer = group.consumer(&topic);
    let strict = |request: ShareFetchRequest| request.with_share_acquire_mode(RECORD_LIMIT);
    assert_eq!(acquired(&consumer.poll_with(strict)), [(0, 99, 1)]);
    assert_eq!(acquired(&consumer.poll_with(strict)), [(100, 119, 1)]);
    assert_eq!(consumer.fetch(), NOTHING);
}
