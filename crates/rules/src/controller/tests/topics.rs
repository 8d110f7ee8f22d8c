//! Creation, placement and limits. Kafka's error codes are in the conformance suite.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{
    InvalidReplicationFactor, InvalidTopicException, PolicyViolation,
};
use kring_wire::ids::{BrokerId, ClusterId, TopicId};
use proptest::prelude::*;
use uuid::Uuid;

use super::scenario::Scenario;
use crate::controller::loads::Weights;
use crate::controller::placement::{Preferences, ReplicaPlacer};
use crate::link::{Command, NewTopic, Request};
use crate::metadata::{Broker, Image};

fn creation(name: &str, partitions: i32, replication_factor: i16) -> Command {
    Command::CreateTopic(NewTopic {
        id: TopicId::random(),
        name: name.into(),
        partitions,
        replication_factor,
        assignments: Vec::new(),
        overrides: BTreeMap::new(),
    })
}

#[test]
fn a_creation_that_is_sent_twice_succeeds_twice() {
    let (mut cluster, command) = (Scenario::new(0), creation("t", 1, 1));
    assert_eq!([cluster.command(command.clone()), cluster.command(command)], [Ok(()), Ok(())]);
}

#[test]
fn validation_stores_nothing() {
    let mut cluster = Scenario::new(0);
    cluster.send(Request::Admin { commands: vec![creation("t", 1, 1)], validate_only: true });
    assert!(cluster.operations.is_empty());
}

#[test]
fn names_may_not_differ_in_dots_and_underscores_alone() {
    let mut cluster = Scenario::new(0);
    for name in ["a.b_c", "a.b-c", "a0b_c", "a.b_cc"] {
        assert_eq!(cluster.command(creation(name, 1, 1)), Ok(()), "{name}");
    }
    for name in ["a.b.c", "a_b.c", "a_b_c"] {
        assert_eq!(cluster.command(creation(name, 1, 1)), Err(InvalidTopicException), "{name}");
    }
}

#[test]
fn a_new_controller_gives_leaders_to_a_topic_that_was_half_created() {
    let mut cluster = Scenario::new(2);
    cluster.send(Request::Admin { commands: vec![creation("t", 4, 3)], validate_only: false });
    cluster.store_silently();
    cluster.replace_controller();
    let states: Vec<_> = cluster.stored.partitions().map(|(_, state)| state).collect();
    assert_eq!(states.len(), 4);
    for state in states {
        assert_eq!((state.leader, state.leader_epoch.0), (Some(state.replicas[0]), 0));
    }
}

#[test]
fn an_absent_broker_gets_replicas_only_when_the_others_are_too_few() {
    let mut cluster = Scenario::new(2);
    cluster.kill(&[2]);
    cluster.command(creation("two", 6, 2)).unwrap();
    assert!(cluster.stored.partitions().all(|(_, state)| !state.replicas.contains(&BrokerId(2))));

    cluster.command(creation("three", 1, 3)).unwrap();
    let state = &cluster.stored.topic_named("three").unwrap().partitions[0];
    assert_eq!((state.replicas[2], state.isr.len()), (BrokerId(2), 2));
    assert_eq!(cluster.command(creation("four", 1, 4)), Err(InvalidReplicationFactor));
}

#[test]
fn a_topic_whose_assignment_would_not_fit_its_node_is_refused() {
    let mut cluster = Scenario::new(11);
    assert_eq!(cluster.command(creation("long", 20_001, 1)), Err(PolicyViolation));
    assert_eq!(cluster.command(creation("wide", 20_000, 12)), Err(PolicyViolation));
}

/// A new replica counts as 1.
fn weights(ingress: &[f64]) -> Weights {
    let ingress = (0..).map(BrokerId).zip(ingress.iter().copied()).collect();
    Weights { ingress, capacities: BTreeMap::new(), expected: 1.0 }
}

/// How many replicas each of four brokers gets, and how many of them lead.
fn placed(
    preferences: Preferences,
    topics: usize,
    partitions: i32,
    factor: i16,
) -> [[usize; 4]; 2] {
    let mut cluster = Scenario::new(3);
    cluster.controller.prefer(preferences);
    let commands = (0..topics).map(|it| creation(&format!("t{it}"), partitions, factor)).collect();
    cluster.ask(Request::Admin { commands, validate_only: false });
    let mut counts = [[0; 4]; 2];
    for (_, state) in cluster.stored.partitions() {
        state.replicas.iter().for_each(|id| counts[0][id.0 as usize] += 1);
        counts[1][state.replicas[0].0 as usize] += 1;
    }
    counts
}

fn by_load(weights: Weights) -> Preferences {
    Preferences { drained: Vec::new(), weights: Some(weights) }
}

#[test]
fn new_topics_fill_the_lightest_brokers_first() {
    assert_eq!(placed(by_load(weights(&[9.0, 4.0, 1.0, 2.0])), 8, 1, 1)[0], [0, 1, 4, 3]);
}

#[test]
fn a_broker_of_twice_the_capacity_gets_twice_the_replicas() {
    let weights = Weights { capacities: [(BrokerId(1), 2.0)].into(), ..weights(&[]) };
    assert_eq!(placed(by_load(weights), 10, 1, 1)[0], [2, 4, 2, 2]);
}

#[test]
fn an_empty_broker_does_not_get_a_whole_topic_or_all_its_leaders() {
    let [held, led] = placed(by_load(weights(&[100.0, 100.0, 100.0, 0.0])), 1, 12, 2);
    assert_eq!(held, [5, 5, 5, 9]);
    assert!(led.iter().all(|count| (2..=4).contains(count)), "{led:?}");
}

#[test]
fn a_drained_broker_gets_replicas_only_when_the_others_are_too_few() {
    let drained = |ids: &[i32]| Preferences { drained: super::scenario::ids(ids), weights: None };
    assert_eq!(placed(drained(&[1]), 1, 6, 2), [[4, 0, 4, 4], [2, 0, 2, 2]]);
    assert_eq!(placed(drained(&[1]), 1, 3, 4), [[3; 4], [1, 0, 1, 1]]);
    assert_eq!(placed(drained(&[0, 1, 2, 3]), 1, 4, 1), [[1; 4]; 2]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn placement_is_even_over_brokers_and_uses_every_rack_it_can(
        racks in 1..4_usize,
        per_rack in 1..4_usize,
        factor in 1..5_usize,
        ingress in prop::collection::vec(0.0..10.0, 9),
        seed: u128,
    ) {
        let count = racks * per_rack;
        let factor = factor.min(count);
        let mut image = Image::empty(ClusterId::from(Uuid::nil()));
        for id in 0..count {
            let broker = Broker { rack: Some((id / per_rack).to_string()), ..Broker::default() };
            image.brokers.insert(BrokerId(id as i32), broker);
        }
        let placement = ReplicaPlacer::new(&image, TopicId(Uuid::from_u128(seed)), factor, &[]).unwrap();
        let assignments = placement.assign(0..2 * count, None);
        let by_load = placement.assign(0..count, Some(&mut weights(&ingress[..count])));

        for replicas in assignments.iter().chain(&by_load) {
            let used: BTreeSet<_> = replicas.iter().map(|id| &image.brokers[id].rack).collect();
            prop_assert_eq!(replicas.iter().collect::<BTreeSet<_>>().len(), factor);
            prop_assert_eq!(used.len(), factor.min(racks));
        }
        for id in image.brokers.keys() {
            prop_assert_eq!(assignments.iter().filter(|replicas| replicas[0] == *id).count(), 2);
            prop_assert_eq!(assignments.iter().flatten().filter(|it| *it == id).count(), 2 * factor);
        }
    }
}
