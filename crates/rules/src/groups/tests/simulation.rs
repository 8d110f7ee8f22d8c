//! Members come, go and stall, topics change, answers get lost and the coordinator moves. Then the
//! faults end, and the group must settle.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kring_wire::ids::PartitionId;

use super::actor::{Actor, Outdated, Style};
use super::rig::{REBALANCE_MS, Rig, SESSION_MS, for_all_groups};
use crate::coordinator::Entry;
use crate::groups::consumer::Assignment;
use crate::groups::name::wire;

const SEEDS: u64 = 25;
const STEPS: usize = 600;
const TOPICS: [&str; 3] = ["a", "b", "c"];

struct World {
    rig: Rig,
    random: Rng,
    styles: &'static [Style],
    actors: Vec<Actor>,
    outdated: Outdated,
    acknowledged: BTreeMap<PartitionId, i64>,
    /// Topics that have never existed.
    unborn: BTreeSet<&'static str>,
    serial: u32,
}

impl World {
    fn new(seed: u64, styles: &'static [Style]) -> Self {
        let mut random = Rng::with_seed(seed);
        let rig = Rig::new(|settings| {
            settings.initial_rebalance_delay_ms = random.i32(0..2) * 3000;
            for_all_groups(settings, |it| {
                it.consumer_assignment_interval_ms = random.i32(0..2) * 1000
            });
            settings.assignors.rotate_left(random.usize(0..2));
            settings.downgrade = random.u8(0..4) > 0;
            settings.offsets_retention_ms = i64::MAX;
        });
        let acknowledged = BTreeMap::new();
        Self {
            rig,
            random,
            styles,
            actors: Vec::new(),
            outdated: false,
            acknowledged,
            unborn: ["c"].into(),
            serial: 0,
        }
    }

    fn step(&mut self) {
        let chosen = self.random.usize(0..self.actors.len().max(1));
        match self.random.u8(0..100) {
            _ if self.actors.is_empty() => self.arrive(),
            0..3 => self.arrive(),
            3 => self.actors.remove(chosen).leave(&mut self.rig),
            4 => drop(self.actors.remove(chosen)),
            5 => {
                self.actors[chosen].stalled_until_ms = self.rig.now_ms + self.random.i64(0..40_000)
            }
            // Kafka starts no rebalance for a static member that returns with other topics.
            6 if self.actors[chosen].instance.is_none() => {
                let topics = self.some_topics();
                self.actors[chosen].resubscribe(topics);
            }
            7 => self.change_topic(),
            8..10 => self.move_coordinator(),
            10..25 => self.rig.advance(self.random.i32(0..1500)),
            _ if self.actors[chosen].stalled_until_ms > self.rig.now_ms => {}
            25..29 => self.act_unheard(chosen),
            29..40 => self.commit(chosen),
            _ => self.actors[chosen].act(&mut self.rig, &mut self.outdated),
        }
    }

    fn some_topics(&mut self) -> Vec<&'static str> {
        let mask = self.random.u8(1..8);
        (0..).zip(TOPICS).filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, topic)| topic).collect()
    }

    /// A static member that is already running is restarted, perhaps with another protocol.
    fn arrive(&mut self) {
        self.serial += 1;
        let style = self.styles[self.random.usize(0..self.styles.len())];
        let instance = self.random.choice([Some("x"), Some("y"), None, None]).flatten().map(wire);
        let topics = if instance.is_some() { TOPICS.to_vec() } else { self.some_topics() };
        self.actors.retain(|actor| instance.is_none() || actor.instance != instance);
        self.actors.truncate(5);
        self.actors.push(Actor::new(style, self.serial, instance, topics));
    }

    fn change_topic(&mut self) {
        let name = TOPICS[self.random.usize(0..TOPICS.len())];
        let old =
            self.rig.coordinator.image.topic_named(name).map(|it| (it.id, it.partitions.len()));
        match old {
            Some((id, _)) if self.random.bool() => {
                self.acknowledged.retain(|partition, _| partition.topic != id);
                self.rig.set_topic(name, 0);
            }
            // The classic protocol names topics, so only the other can tell a new one from the old.
            None if self.styles != [Style::Modern] && !self.unborn.remove(name) => return,
            _ => {
                self.rig.set_topic(name, old.map_or(0, |(_, size)| size) + self.random.usize(1..4))
            }
        }
        self.outdated = true;
    }

    /// The answer is lost, on its way or with a coordinator that had not replicated the step.
    fn act_unheard(&mut self, chosen: usize) {
        let (logged, outdated, answered) = (self.rig.log.len(), self.outdated, self.rig.answered());
        self.actors[chosen].clone().act(&mut self.rig, &mut self.outdated);
        self.actors[chosen].lose_answer();
        if self.random.bool() {
            self.rig.log.truncate(logged);
            self.rig.retract_answers_except(&answered);
            self.outdated = outdated;
            self.rig.reload();
            self.check_offsets();
        }
    }

    fn move_coordinator(&mut self) {
        self.compact();
        assert_eq!(self.rig.replayed().store, self.rig.coordinator.store);
        self.rig.reload();
        self.check_offsets();
    }

    /// Drops any of the records that a later one replaces, as a cleaner that is under way may.
    fn compact(&mut self) {
        let mut later = BTreeSet::new();
        self.rig.log.reverse();
        self.rig.log.retain(|(_, entry)| match entry {
            Entry::Record { record, .. } => later.insert(record.key.clone()) || self.random.bool(),
            Entry::Marker { .. } => true,
        });
        self.rig.log.reverse();
    }

    /// Of all who think that a partition is theirs, at most one may commit for it.
    fn commit(&mut self, chosen: usize) {
        let Some(&partition) = self.random.choice(&self.actors[chosen].owned) else { return };
        let Some(topic) = self.rig.coordinator.image.topics.get(&partition.topic).cloned() else {
            return;
        };
        let mut accepted = Vec::new();
        for actor in
            self.actors.iter().filter(|it| it.is_working() && it.owned.contains(&partition))
        {
            self.serial += 1;
            if actor.commit(&mut self.rig, &topic.name, partition.index, self.serial.into()).is_ok()
            {
                self.acknowledged.insert(partition, self.serial.into());
                accepted.push(actor);
            }
        }
        assert!(accepted.len() <= 1, "{partition:?} has two owners: {accepted:#?}");
    }

    fn check_offsets(&self) {
        let image = &self.rig.coordinator.image;
        for (partition, _) in image.partitions() {
            let expected = self.acknowledged.get(&partition).copied().unwrap_or(-1);
            assert_eq!(
                self.rig.fetch(&image.topics[&partition.topic].name, partition.index),
                Ok(expected)
            );
        }
    }

    fn heal(&mut self) {
        for _ in 0..(3 * REBALANCE_MS + SESSION_MS) / 1000 {
            for actor in &mut self.actors {
                actor.act(&mut self.rig, &mut self.outdated);
            }
            self.rig.advance(1000);
        }
    }

    fn check_settled(&mut self) {
        assert!(self.rig.waiting.is_empty(), "requests were never answered");
        assert!(self.rig.state().ends_with("Stable"), "{}", self.rig.state());
        let image = self.rig.coordinator.image.clone();
        let wants = |actor: &Actor, partition: &PartitionId| {
            image
                .topics
                .get(&partition.topic)
                .is_some_and(|topic| actor.topics.contains(&&*topic.name))
        };
        let mut owned = Assignment::new();
        for actor in &self.actors {
            assert!(actor.is_working(), "{actor:?}");
            assert!(
                actor.owned.iter().all(|it| wants(actor, it) && owned.insert(*it)),
                "{actor:?}"
            );
        }
        let partitions = image.partitions().map(|(partition, _)| partition);
        let wanted = partitions.filter(|it| self.actors.iter().any(|actor| wants(actor, it)));
        assert_eq!(owned, wanted.collect(), "{:#?}", self.actors);
    }
}

fn simulate(styles: &'static [Style]) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed, styles);
        (0..STEPS).for_each(|_| world.step());
        world.arrive();
        world.heal();
        world.check_settled();
        world.move_coordinator();
        world.check_settled();
    }
}

#[test]
fn eager_groups_survive_faults() {
    simulate(&[Style::Eager]);
}

#[test]
fn cooperative_groups_survive_faults() {
    simulate(&[Style::Cooperative]);
}

#[test]
fn consumer_groups_survive_faults() {
    simulate(&[Style::Modern]);
}

#[test]
fn mixed_groups_survive_faults() {
    simulate(&[Style::Eager, Style::Cooperative, Style::Modern]);
}
