//! What is stored when, and what brokers get to see of it.

use std::sync::Arc;
use std::time::Duration;

use kring_wire::ids::{BrokerId, ControllerEpoch, ProducerId};

use super::scenario::{PARTITION, Scenario};
use crate::controller::{Acceptance, Effect, Input, Ticket, accept};
use crate::link::{Reply, Request, Update};
use crate::metadata::Image;

const PRODUCER_IDS: Request = Request::ProducerIds { broker: BrokerId(1) };

#[test]
fn nothing_is_published_or_answered_before_it_is_stored() {
    let mut cluster = Scenario::with_topic(2);
    let poll = cluster.heartbeat(2);
    let request = cluster.send(PRODUCER_IDS);
    cluster.store_silently();
    assert!(cluster.replies.is_empty());
    cluster.step(Input::Stored);
    assert_eq!(cluster.replies.keys().copied().collect::<Vec<_>>(), [poll, request]);
}

#[test]
fn after_a_lost_reply_the_fence_rises_before_the_store_is_read() {
    for arrived in [true, false] {
        let mut cluster = Scenario::new(1);
        let request = cluster.send(PRODUCER_IDS);
        match arrived {
            true => cluster.store_silently(),
            false => cluster.operations.clear(),
        }
        cluster.step(Input::WriteUnknown);
        assert!(matches!(cluster.operations.pop_front(), Some(Effect::RaiseFence)));
        assert!(cluster.operations.is_empty());
        cluster.step(Input::FenceRaised);
        assert!(matches!(cluster.operations.pop_front(), Some(Effect::ReadBack)));
        cluster.step(Input::ReadBack(cluster.stored.version.sequence));
        cluster.store_all();

        let granted = Reply::ProducerIds { first: ProducerId(0), count: 1000 };
        assert_eq!(cluster.replies[&request], granted);
        assert_eq!(cluster.stored.next_producer_id, ProducerId(1000));
    }
}

#[test]
fn a_brokers_epoch_is_stored_after_the_verdict_on_its_replicas() {
    let mut cluster = Scenario::with_topic(2);
    let epoch = cluster.epoch(1);
    cluster.send(Request::Register(cluster.registration(1, false)));
    cluster.store_silently();
    cluster.expect(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.epoch(1), epoch);
}

#[test]
fn a_new_controller_finishes_a_failover_that_was_cut_short() {
    let mut cluster = Scenario::with_topic(2);
    cluster.step(Input::Unreachable { broker: BrokerId(1), epoch: cluster.epoch(1) });
    cluster.store_silently();
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    cluster.replace_controller();
    cluster.expect(Some(2), &[2, 3], &[]);
}

#[test]
fn without_its_store_a_controller_refuses_changes_and_then_resigns() {
    let mut cluster = Scenario::with_topic(2);
    cluster.step(Input::StoreConnected(false));
    assert_eq!(cluster.ask(PRODUCER_IDS), Reply::Unavailable);
    cluster.run(17, &[]);
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    assert_eq!(cluster.controller.deadline(), Some(cluster.now + Duration::from_secs(1)));

    let poll = cluster.heartbeat(1);
    cluster.run(1, &[]);
    assert!(cluster.resigned);
    assert_eq!(cluster.replies[&poll], Reply::NotController);
    assert_eq!(cluster.ask(PRODUCER_IDS), Reply::NotController);
}

#[test]
fn a_controller_does_not_answer_a_broker_that_knows_its_successor() {
    let mut cluster = Scenario::new(1);
    let ticket = Ticket(0);
    cluster.step(Input::Request { ticket, seen: ControllerEpoch(2), request: PRODUCER_IDS });
    assert_eq!(cluster.replies[&ticket], Reply::NotController);
}

#[test]
fn a_broker_catches_up_by_changes_or_by_a_whole_image_and_keeps_unchanged_topics() {
    for (commits, by_changes) in [(3, true), (100, false)] {
        let mut cluster = Scenario::with_topic(2);
        let old: Arc<Image> =
            Arc::new(postcard::from_bytes(&postcard::to_stdvec(&cluster.stored).unwrap()).unwrap());
        (0..commits).for_each(|_| drop(cluster.ask(PRODUCER_IDS)));
        let have = Some(old.version);
        let poll = Request::Poll {
            broker: BrokerId(1),
            epoch: cluster.epoch(1),
            have,
            silent: Vec::new(),
        };
        let Reply::Update(update) = cluster.ask(poll) else { panic!("no update") };
        assert_eq!(matches!(update, Update::Changes { .. }), by_changes);

        let Acceptance::Newer(new) = accept(Some(&old), update.clone()) else {
            panic!("not newer")
        };
        assert_eq!(new, cluster.stored);
        assert!(Arc::ptr_eq(&new.topics[&PARTITION.topic], &old.topics[&PARTITION.topic]));
        assert_eq!(accept(Some(&new), update), Acceptance::Ignored);
    }
}

#[test]
fn a_broker_ignores_a_deposed_controller_and_refuses_a_store_that_went_back() {
    let image = |epoch, sequence| {
        let mut image = Scenario::new(0).stored;
        let version = &mut Arc::make_mut(&mut image).version;
        (version.controller_epoch, version.sequence) = (ControllerEpoch(epoch), sequence);
        image
    };
    let current = image(2, 10);
    assert_eq!(accept(Some(&current), Update::Whole(image(1, 10))), Acceptance::Ignored);
    assert_eq!(accept(Some(&current), Update::Whole(image(2, 9))), Acceptance::Ignored);
    assert_eq!(accept(Some(&current), Update::Whole(image(3, 9))), Acceptance::StoreTooOld);
}
