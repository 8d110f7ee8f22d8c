use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::groups::wire::Group;
use crate::harness::target;

#[test]
fn a_classic_member_that_returns_gets_a_new_id_and_the_old_one_is_fenced() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let instance = || Some("x".into());
    let request = group.subscriber(&topic).with_group_instance_id(instance());
    let old = group.settle(&request, b"mine");
    assert!(old.member_id.starts_with("x-"));
    assert_eq!(old.members[0].group_instance_id, instance());

    let new = group.call(9, request.clone());
    assert_ne!(new.member_id, old.member_id);
    assert_eq!((new.generation_id, new.skip_assignment, new.members.len()), (1, true, 1));
    assert_eq!(new.leader, new.member_id);
    assert_eq!(group.call(3, group.sync_request(&new, &[])).assignment, &b"mine"[..]);

    let commit = group
        .commit_request(&topic, 1)
        .with_member_id(old.member_id.clone())
        .with_generation_id_or_member_epoch(1);
    let codes = [
        group
            .call(4, group.heartbeat_request(&old).with_group_instance_id(instance()))
            .error_code
            .err(),
        group
            .call(3, group.sync_request(&old, &[]).with_group_instance_id(instance()))
            .error_code
            .err(),
        group.call(9, request.clone().with_member_id(old.member_id.clone())).error_code.err(),
        group.commit(9, commit.with_group_instance_id(instance())),
        group.leave(&[(&old.member_id, Some("x"))])[0],
    ];
    assert_eq!(codes, [Some(FencedInstanceId); 5]);

    // An older client cannot be told to skip the assignment, so it is not told that it leads.
    let older = group.call(8, request);
    assert_eq!((&older.leader, older.members.len()), (&new.member_id, 0));
    assert_eq!(group.leave(&[("", Some("y")), ("", Some("x"))]), [Some(UnknownMemberId), None]);
    assert_eq!(group.state(), "classic Empty");
}

#[test]
fn a_waiting_join_is_fenced_by_its_successor() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let first = group.settle(&group.subscriber(&topic), b"");
    let request = group.subscriber(&topic).with_group_instance_id(Some("x".into()));
    let (mut old, mut new) = (group.again(), group.again());
    let pending = old.connection.send(9, &request);
    group.await_rebalance(&first);
    new.connection.send(9, &request);
    assert_eq!(old.connection.receive(pending).error_code.err(), Some(FencedInstanceId));
}

#[test]
fn a_consumer_that_steps_out_leaves_its_partitions_to_its_successor() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    let instance = || Some("x".into());
    let old = group.enter(group.entry_request("old", &[&topic]).with_instance_id(instance()), 2);
    let successor = group.entry_request("new", &[&topic]).with_instance_id(instance());
    assert_eq!(group.beat(successor.clone()), Some(UnreleasedInstanceId));

    let left = group.call(1, group.beat_request("old", -2).with_instance_id(instance()));
    assert_eq!((left.error_code.err(), left.member_epoch), (None, -2));
    let new = group.enter(successor, 2);
    assert_eq!(new.epoch, old.epoch);

    let zombie = group.beat_request("old", old.epoch);
    assert_eq!(group.beat(zombie.clone().with_instance_id(instance())), Some(FencedInstanceId));
    assert_eq!(group.beat(zombie.with_instance_id(Some("y".into()))), Some(UnknownMemberId));
    assert_eq!(group.leave(&[("", Some("x"))]), [None]);
    assert_eq!(group.state(), "consumer Empty");
}
