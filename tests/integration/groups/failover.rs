//! Groups whose coordinator moves between three brokers.

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{ElectLeadersRequest, FindCoordinatorRequest};

use super::clients::{BROKER_SETTINGS, CLASSIC, CONSUMER, Feed, python};
use super::restart::SETTINGS;
use super::wire::Group;
use crate::harness::{Client, Cluster, eventually};

const OFFSETS: &str = "__consumer_offsets";
/// Nothing but the test moves a leader, not even a stall of a loaded machine.
const STEADY: &[&str] = &["auto.leader.rebalance.enable=false", "broker.session.timeout.ms=60000"];

fn coordinator(client: &Client) -> i32 {
    client.partition(&client.topic(OFFSETS), 0).leader_id.0
}

fn await_full_isr(client: &Client) {
    eventually("all are in sync", || {
        client.partition(&client.topic(OFFSETS), 0).isr_nodes.len() == 3
    });
}

#[test]
fn the_next_coordinator_knows_every_member_and_commit() {
    let mut cluster = Cluster::start(3, &[SETTINGS, STEADY].concat());
    let client = cluster.client();
    let topic = client.create_topic("events", 1, 3, &[]);
    let (mut classic, mut consumer) = (Group::new(&client), Group::new(&client));
    let joined = classic.settle(&classic.subscriber(&topic), b"mine");
    let member = consumer.enter(consumer.entry_request("m", &[&topic]), 1);
    assert_eq!(classic.commit_as(&joined.member_id, joined.generation_id, &topic, 7), None);
    assert_eq!(consumer.commit_as("m", member.epoch, &topic, 8), None);

    let first = coordinator(&client);
    cluster.broker(first).kill();
    let (mut classic, mut consumer) = (classic.again(), consumer.again());
    assert_eq!(classic.heartbeat(&joined), None);
    assert_eq!(
        consumer.call(1, consumer.beat_request("m", member.epoch)).member_epoch,
        member.epoch
    );
    assert_eq!((classic.committed(&topic), consumer.committed(&topic)), (7, 8));
    assert_eq!(consumer.commit_as("m", member.epoch, &topic, 9), None);

    // The first broker takes its partition back from a coordinator at which a member waits.
    cluster.broker(first).restart();
    await_full_isr(&client);
    let mut newcomer = classic.again();
    let pending = newcomer.connection.send(3, &classic.subscriber(&topic));
    classic.await_rebalance(&joined);
    let election =
        ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(60_000);
    assert_eq!(client.connect().call(2, &election).error_code.err(), None);
    assert_eq!(newcomer.connection.receive(pending).error_code.err(), Some(NotCoordinator));
    assert_eq!(consumer.commit_as("m", member.epoch, &topic, 10), Some(NotCoordinator));
    assert_eq!(consumer.state(), "none");
    assert_eq!(consumer.again().committed(&topic), 9);
}

#[test]
fn real_consumers_go_on_while_each_coordinator_is_killed_in_turn() {
    let mut cluster = Cluster::start(3, &[BROKER_SETTINGS, SETTINGS].concat());
    let client = cluster.client();
    let mut feed = Feed::new(client.clone(), 3);
    let members =
        [CLASSIC, CONSUMER].map(|it| python("confluent-kafka", client.bootstrap(), it).spawn());
    feed.await_sharing(members.each_ref());
    for _ in 0..2 {
        let victim = coordinator(&client);
        cluster.broker(victim).kill();
        feed.await_sharing(members.each_ref());
        feed.await_commits();
        cluster.broker(victim).restart();
        await_full_isr(&client);
    }
}

#[test]
fn groups_wait_for_enough_brokers_and_the_log_says_so() {
    let mut cluster =
        Cluster::start(1, &[SETTINGS, &["offsets.topic.replication.factor=2"]].concat());
    let request = FindCoordinatorRequest::default().with_key("readers".into());
    let refused = cluster.client().connect().call(3, &request);
    assert_eq!(refused.error_code.err(), Some(CoordinatorNotAvailable));
    eventually("the log names the setting", || {
        cluster.broker(0).log().contains("offsets.topic.replication.factor")
    });

    cluster.add_broker().restart();
    assert_eq!(Group::named(&cluster.client(), "readers").state(), "none");
}

#[test]
fn below_the_minimum_of_replicas_a_commit_is_refused_and_holds_nothing_up() {
    let minimum = ["offsets.topic.replication.factor=2", "min.insync.replicas=2"];
    let mut cluster = Cluster::start(2, &[SETTINGS, STEADY, &minimum].concat());
    let client = cluster.client();
    let topic = client.create_topic("events", 1, 2, &[]);
    let mut group = Group::new(&client);
    let joined = group.settle(&group.subscriber(&topic), b"mine");
    assert_eq!(group.commit_as(&joined.member_id, joined.generation_id, &topic, 7), None);

    let coordinator = coordinator(&client);
    cluster.broker(1 - coordinator).kill();
    eventually("the coordinator knows that it is alone", || {
        cluster.broker(coordinator).metric("kring_under_replicated_partitions", &[]) == 2.0
    });
    let refusal = group.commit_as(&joined.member_id, joined.generation_id, &topic, 8);
    assert_eq!(refusal, Some(CoordinatorNotAvailable));
    assert_eq!((group.heartbeat(&joined), group.committed(&topic)), (None, 7));
}
