//! How long offsets last, and which of several wins.

use bytes::Bytes;
use kafka_protocol::ResponseError::UnstableOffsetCommit;
use kring_wire::ids::Offset;

use super::rig::*;
use crate::coordinator::{Coordinator, Entry, Record};

#[test]
fn offsets_without_members_expire_one_by_one_and_take_the_group_along() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.advance(RETENTION_MS - CHECK_MS);
    rig.commit(&commit_request("a", 1, 8)).unwrap();
    assert_eq!(rig.fetch("a", 0), Ok(7));
    rig.advance(CHECK_MS);
    assert_eq!((rig.fetch("a", 0), rig.fetch("a", 1)), (Ok(-1), Ok(8)));
    rig.advance(RETENTION_MS);
    assert_eq!(rig.state(), "none");
    assert_eq!(rig.replayed().store, Default::default());
}

#[test]
fn a_request_may_bring_its_own_retention() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7).with_retention_time_ms(1)).unwrap();
    rig.commit(&commit_request("a", 1, 8).with_retention_time_ms(i64::MAX)).unwrap();
    rig.reload();
    rig.advance(CHECK_MS);
    assert_eq!(rig.fetch("a", 0), Ok(-1));
    rig.advance(2 * RETENTION_MS);
    assert_eq!(rig.fetch("a", 1), Ok(8));
}

#[test]
fn subscribed_offsets_last_until_the_group_has_long_been_empty() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.commit(&commit_request("b", 0, 8)).unwrap();
    rig.settle(&newcomer().with_session_timeout_ms(2 * RETENTION_MS));
    rig.advance(3 * RETENTION_MS - CHECK_MS);
    assert_eq!(rig.state(), "classic Empty");
    assert_eq!((rig.fetch("a", 0), rig.fetch("b", 0)), (Ok(7), Ok(-1)));
    rig.reload();
    rig.advance(CHECK_MS);
    assert_eq!(rig.state(), "none");
}

#[test]
fn a_consumer_group_keeps_the_offsets_that_its_pattern_matches() {
    let mut rig = Rig::new(|settings| {
        for_all_groups(settings, |it| it.consumer_session_timeout_ms = 2 * RETENTION_MS)
    });
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.commit(&commit_request("b", 0, 8)).unwrap();
    rig.consumer_heartbeat(
        &consumer_join("m", &[]).with_subscribed_topic_regex(Some("a.*".into())),
    );
    rig.advance(RETENTION_MS);
    assert_eq!((rig.fetch("a", 0), rig.fetch("b", 0)), (Ok(7), Ok(-1)));
    rig.advance(RETENTION_MS + CHECK_MS);
    assert_eq!(rig.replayed().store, Default::default());
}

#[test]
fn nothing_expires_during_a_rebalance() {
    let mut rig = Rig::new(|settings| settings.initial_rebalance_delay_ms = 2 * RETENTION_MS);
    rig.commit(&commit_request("b", 0, 7)).unwrap();
    rig.join(3, &newcomer());
    rig.advance(2 * RETENTION_MS + CHECK_MS);
    assert_eq!((rig.state().as_str(), rig.fetch("b", 0)), ("classic CompletingRebalance", Ok(7)));
}

#[test]
fn a_sweep_goes_through_many_groups_in_slices() {
    let mut rig = Rig::new(|settings| settings.max_groups = 2500);
    for number in 0..2500 {
        let group = kafka_protocol::protocol::StrBytes::from_string(number.to_string());
        rig.commit(&commit_request("a", 0, 7).with_group_id(group.into())).unwrap();
    }
    rig.set_topic("a", 0);
    rig.advance(0);
    assert_eq!(rig.coordinator.store.offsets.groups().count(), 1500);
    rig.advance(2);
    assert_eq!(rig.replayed().store, Default::default());
}

#[test]
fn a_topic_created_again_has_none_of_the_old_offsets() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.commit_in_transaction(1, 8);
    rig.set_topic("a", 0);
    rig.set_topic("a", 4);
    rig.commit(&commit_request("a", 1, 9)).unwrap();
    rig.end_transaction(1, true);
    assert_eq!((rig.fetch("a", 0), rig.fetch("a", 1)), (Ok(-1), Ok(9)));
}

#[test]
fn a_deleted_group_stays_deleted_even_if_its_transaction_commits() {
    let mut rig = Rig::new(|_| {});
    rig.settle(&newcomer());
    rig.commit_in_transaction(1, 8);
    rig.advance(SESSION_MS);
    rig.step(|groups, step| groups.delete(GROUP, step)).unwrap();
    rig.end_transaction(1, true);
    rig.reload();
    assert_eq!(rig.state(), "none");
    assert_eq!(rig.coordinator.store, Default::default());
}

#[test]
fn a_pending_offset_is_unstable_through_a_move_and_past_its_retention() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.commit_in_transaction(1, 8);
    rig.reload();
    rig.advance(2 * RETENTION_MS);
    assert_eq!(rig.fetch("a", 0), Err(UnstableOffsetCommit));
    rig.end_transaction(1, false);
    assert_eq!(rig.fetch("a", 0), Ok(7));
}

#[test]
fn the_later_record_wins_whichever_transaction_ends_first() {
    let mut rig = Rig::new(|_| {});
    rig.commit_in_transaction(1, 10);
    rig.commit_in_transaction(2, 5);
    rig.end_transaction(2, true);
    rig.end_transaction(1, true);
    assert_eq!(rig.fetch("a", 0), Ok(5));

    rig.commit_in_transaction(1, 20);
    rig.commit(&commit_request("a", 0, 6)).unwrap();
    rig.end_transaction(1, true);
    assert_eq!(rig.fetch("a", 0), Ok(6));
    assert_eq!(rig.replayed().store, rig.coordinator.store);
}

#[test]
fn a_damaged_record_is_reported_and_never_panics() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.settle(&newcomer());
    rig.consumer_heartbeat(&consumer_join("m", &[]).with_subscribed_topic_regex(Some("a".into())));
    let mut replay = |key: Bytes, value: Bytes| {
        let record = Record { key, value: Some(value) };
        rig.coordinator.replay(Offset(0), Entry::Record { record, transaction: None })
    };
    for (_, entry) in &rig.log {
        let Entry::Record { record: Record { key, value: Some(value) }, .. } = entry else {
            continue;
        };
        assert!(replay(key.slice(..key.len() - 1), value.clone()).is_err());
        assert!(replay(key.clone(), value.slice(..value.len() / 2)).is_err());
        let newer = replay(key.clone(), [&[0, 9], &value[2..]].concat().into());
        assert_eq!(newer.unwrap_err().0, "its value has the unknown version 9");
        for position in 0..value.len() {
            let mut damaged = value.to_vec();
            damaged[position] ^= 0xff;
            drop(replay(key.clone(), damaged.into()));
        }
    }
}
