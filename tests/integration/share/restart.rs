//! What a share group keeps when its only broker is killed.

use kafka_protocol::ResponseError::KafkaStorageError;

use super::wire::*;
use crate::harness::{Batch, Broker, Client, SHARE_SETTINGS, Topic, eventually};

const ONE_LOG: &str = "share.coordinator.state.topic.num.partitions=1";

pub fn start(settings: &[&str]) -> (Broker, Client, Topic) {
    let broker = Broker::start(&[SHARE_SETTINGS, &[ONE_LOG], settings].concat());
    let (client, topic) = (broker.client(), broker.client().create_topic("jobs", 1, 1, &[]));
    (broker, client, topic)
}

#[test]
fn members_acknowledgements_and_delivery_counts_outlast_a_crash() {
    let (mut broker, client, topic) = start(&[]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    let mut member = group.join("m", &[&topic], 1);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d", "e"]));
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 4, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 3, &[ACCEPT, RELEASE, ACCEPT, REJECT])]), None);
    let described = group.describe();

    broker.restart();
    let mut group = ShareGroup::named(&client, &group.id);
    group.refresh(&mut member);
    assert_eq!(group.describe(), described);
    assert_eq!(group.consumer(&topic).poll(), [(1, 1, 2), (4, 4, 1)]);
}

#[test]
fn a_group_that_began_at_the_latest_offset_gets_what_it_never_acknowledged() {
    let (mut broker, client, topic) = start(&[]);
    let mut group = ShareGroup::new(&client, &[]);
    group.initialize(&topic);
    client.produce(&topic, 0, &Batch::of(["before"]));
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.fetch(), []);
    client.produce(&topic, 0, &Batch::of(["after"]));
    assert_eq!(consumer.poll(), [(1, 1, 1)]);

    broker.restart();
    assert_eq!(group.consumer(&topic).poll(), [(1, 1, 1)]);
}

#[test]
fn a_batch_that_damage_makes_look_like_a_marker_is_not_skipped() {
    const ATTRIBUTES_END: usize = 22;
    const CONTROL: u8 = 0x20;
    let (mut broker, client, topic) = start(&[]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    group.initialize(&topic);
    ["a", "b"].into_iter().for_each(|value| _ = client.produce(&topic, 0, &Batch::of([value])));
    broker.stop();
    let path = broker.log_dir().join("jobs-0/00000000000000000000.log");
    let mut segment = std::fs::read(&path).unwrap();
    segment[ATTRIBUTES_END] ^= CONTROL;
    std::fs::write(path, segment).unwrap();

    broker.restart();
    let mut consumer = group.consumer(&topic);
    eventually("the damage is reported", || {
        let reply = consumer.call_fetch(consumer.fetch_request().with_max_wait_ms(100));
        assert!(partitions(&reply).iter().all(|it| it.acquired_records.is_empty()), "{reply:?}");
        partitions(&reply).iter().any(|it| it.error_code == KafkaStorageError.code())
    });
}

#[test]
fn the_state_topic_is_pruned_and_an_idle_group_keeps_its_place() {
    let (mut broker, client, topic) = start(&["share.coordinator.state.topic.segment.bytes=2000"]);
    let [mut idle, mut busy] = [(); 2].map(|()| ShareGroup::new(&client, &[FROM_THE_START]));
    client.produce(&topic, 0, &Batch::of(["a", "b"]));
    for group in [&mut idle, &mut busy] {
        group.initialize(&topic);
    }
    let mut consumer = idle.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 1, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 1, &[ACCEPT])]), None);

    let (states, mut other) = (client.topic("__share_group_state"), busy.consumer(&topic));
    let written = client.offset(&states, 0, -1);
    eventually("the idle group's records are deleted", || {
        client.produce(&topic, 0, &Batch::of(["more"]));
        let (first, last, _) = other.poll()[0];
        assert_eq!(other.acknowledge(&[(first, last, &[ACCEPT])]), None);
        client.offset(&states, 0, -2) > written
    });
    broker.restart();
    assert_eq!(idle.consumer(&topic).poll()[..2].iter().map(|it| it.0).collect::<Vec<_>>(), [0, 2]);
}
