//! Consumer groups whose members subscribe by a pattern, and differ in their rights.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kring_rules::metadata::{Operation, ResourceType};

use super::operators::kring;
use super::stage::{Rule, Stage, User, allow};
use crate::groups::wire::{Consumer, Group};
use crate::harness::{Topic, eventually, text};

const PARTITIONS: i32 = 4;

fn read(topic: &str) -> Rule {
    allow(Operation::Read, ResourceType::Topic, topic)
}

fn user_of(stage: &Stage, topics: &str) -> User {
    stage.user(&[allow(Operation::Read, ResourceType::Group, "*"), read(topics)])
}

fn entry(group: &Group, member: &str) -> ConsumerGroupHeartbeatRequest {
    group.entry_request(member, &[]).with_subscribed_topic_regex(Some(text("a.")))
}

fn join(group: &Group, user: &User) -> (Group, Consumer) {
    let mut group = group.again();
    group.connection = user.connect();
    let mut member = Consumer { id: user.name.clone(), epoch: 0, assigned: Vec::new() };
    member.hear(group.call(1, entry(&group, &user.name)));
    (group, member)
}

/// Waits until each member has so many partitions of each topic.
#[track_caller]
fn settle(members: &mut [(Group, Consumer)], topics: &[Topic; 2], expected: &[[usize; 2]]) {
    eventually(&format!("the members have {expected:?}"), || {
        let shares = members.iter_mut().map(|(group, member)| {
            group.confirm(member);
            topics.each_ref().map(|topic| {
                let own = member.assigned.iter().filter(|it| it.topic_id == topic.id);
                own.map(|it| it.partitions.len()).sum::<usize>()
            })
        });
        shares.collect::<Vec<_>>() == expected
    });
}

#[test]
fn a_pattern_follows_the_rights_of_its_subscriber() {
    let stage = kring();
    let topics = ["a1", "a2"].map(|name| stage.root().create_topic(name, 1, 1, &[]));
    let (mut group, user) = (Group::new(&stage.root()), user_of(&stage, "a1"));
    group.connection = user.connect();
    let mut member = group.enter(entry(&group, "member"), 1);
    assert_eq!(member.assigned[0].topic_id, topics[0].id);
    user.add(&[read("a2")]);
    group.beat_until(&mut member, 2);
}

#[test]
fn every_partition_goes_to_a_member_that_may_read_it() {
    let mut stage = kring();
    let topics = ["a1", "a2"].map(|name| stage.root().create_topic(name, PARTITIONS, 1, &[]));
    let users = [user_of(&stage, "a1"), user_of(&stage, "a2")];
    let group = Group::new(&stage.root());
    let mut members = users.each_ref().map(|user| join(&group, user));
    settle(&mut members, &topics, &[[4, 0], [0, 4]]);

    // The group's topics stay the same, and the coordinator has not seen the members yet.
    stage.target.broker().restart();
    for (user, topic) in users.iter().zip(["a2", "a1"]) {
        user.lose_all_rules();
        user.add(&[allow(Operation::Read, ResourceType::Group, "*"), read(topic)]);
    }
    Group::named(&stage.root(), &group.id);
    members.iter_mut().zip(&users).for_each(|((group, _), user)| group.connection = user.connect());
    settle(&mut members, &topics, &[[0, 4], [4, 0]]);
}

#[test]
fn a_member_with_more_rights_takes_what_the_others_may_not_read() {
    let stage = kring();
    let topics = ["a1", "a2"].map(|name| stage.root().create_topic(name, PARTITIONS, 1, &[]));
    let users = [user_of(&stage, "a1"), user_of(&stage, "a+")];
    for order in [[0, 1], [1, 0]] {
        let group = Group::new(&stage.root());
        let mut members = order.map(|index| join(&group, &users[index]));
        settle(&mut members, &topics, &order.map(|index| [[4, 0], [0, 4]][index]));
    }
}
