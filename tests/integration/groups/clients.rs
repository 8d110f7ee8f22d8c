//! Real consumers share a topic, take over from one that dies, and resume after a restart.

use std::collections::BTreeSet;

use super::wire::Group;
use crate::harness::{Batch, Broker, Client, Process, Program, Topic, eventually};

const PARTITIONS: i32 = 4;
const TOPIC: &str = "events";
const GROUP: &str = "readers";

/// Short timeouts, so that the dead are soon missed.
pub const BROKER_SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=2",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.min.session.timeout.ms=1000",
    "group.consumer.session.timeout.ms=6000",
    "group.consumer.min.heartbeat.interval.ms=100",
    "group.consumer.heartbeat.interval.ms=200",
];

pub const CLASSIC: &[&str] = &["session.timeout.ms=6000", "heartbeat.interval.ms=200"];
pub const CONSUMER: &[&str] = &["group.protocol=consumer"];

fn settings(bootstrap: &str, protocol: &[&str]) -> Vec<String> {
    let common = [
        "auto.offset.reset=earliest",
        "auto.commit.interval.ms=100",
        "reconnect.backoff.max.ms=500",
    ];
    let place = [format!("bootstrap.servers={bootstrap}"), format!("group.id={GROUP}")];
    common.iter().chain(protocol).map(ToString::to_string).chain(place).collect()
}

fn java(bootstrap: &str, protocol: &[&str]) -> Program {
    Program::java("groups/Member").arg(TOPIC).args(settings(bootstrap, protocol))
}

pub fn python(client: &str, bootstrap: &str, protocol: &[&str]) -> Program {
    Program::python("groups/member.py").args([client, TOPIC]).args(settings(bootstrap, protocol))
}

/// A topic that is written in rounds, one record to each partition.
pub struct Feed {
    client: Client,
    topic: Topic,
    rounds: i64,
}

impl Feed {
    pub fn new(client: Client, replicas: i16) -> Self {
        Self { topic: client.create_topic(TOPIC, PARTITIONS, replicas, &[]), client, rounds: 0 }
    }

    /// Writes a round, waits until it is read, and gives how much of it each member got.
    pub fn round(&mut self, members: &[&Process]) -> Vec<usize> {
        for partition in 0..PARTITIONS {
            self.client.produce(&self.topic, partition, &Batch::of(["event"]));
        }
        let offset = self.rounds;
        self.rounds += 1;
        let share = |member: &&Process| -> BTreeSet<_> {
            read_by(member).into_iter().filter(|record| record.1 == offset).collect()
        };
        eventually("the round is read", || {
            members.iter().flat_map(share).collect::<BTreeSet<_>>().len() == PARTITIONS as usize
        });
        members.iter().map(|member| share(member).len()).collect()
    }

    /// Writes rounds until the two members get half each.
    pub fn await_sharing(&mut self, members: [&Process; 2]) {
        eventually("the members share the topic", || self.round(&members) == [2, 2]);
    }

    pub fn await_commits(&self) {
        let mut group = self.group();
        eventually("every round is committed", || {
            let topics = group.fetch(group.fetch_request(&self.topic).with_topics(None)).topics;
            let offsets = topics.iter().flat_map(|it| &it.partitions).map(|it| it.committed_offset);
            offsets.eq([self.rounds; PARTITIONS as usize])
        });
    }

    pub fn group(&self) -> Group {
        Group::named(&self.client, GROUP)
    }
}

/// Partitions and offsets.
fn read_by(member: &Process) -> Vec<(i32, i64)> {
    let output = member.stdout();
    let lines =
        output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    lines.map(|(partition, offset)| (partition.parse().unwrap(), offset.parse().unwrap())).collect()
}

/// `member` gets the broker's address and a number from 0 to 2. `kinds` are the types that the
/// group has while two members share it, and after the second has died.
fn exercise(kinds: [&str; 2], member: impl Fn(&str, usize) -> Program) {
    let mut broker = Broker::start(BROKER_SETTINGS);
    let address = broker.address();
    let mut feed = Feed::new(broker.client(), 1);
    let mut first = member(&address, 0).spawn();
    feed.round(&[&first]);

    let mut second = member(&address, 1).spawn();
    feed.await_sharing([&first, &second]);
    eventually("the group has its type", || feed.group().state().starts_with(kinds[0]));
    second.kill();
    feed.round(&[&first]);
    eventually("the group has its type", || feed.group().state().starts_with(kinds[1]));

    broker.restart();
    feed.round(&[&first]);
    feed.await_commits();
    first.kill();

    broker.restart();
    let third = member(&address, 2).spawn();
    let committed = feed.rounds;
    feed.round(&[&third]);
    assert!(read_by(&third).iter().all(|&(_, offset)| offset == committed), "{}", third.stdout());
}

#[test]
fn java_with_the_classic_protocol() {
    exercise(["classic"; 2], |bootstrap, _| java(bootstrap, CLASSIC));
}

#[test]
fn java_with_the_consumer_protocol() {
    exercise(["consumer"; 2], |bootstrap, _| java(bootstrap, CONSUMER));
}

#[test]
fn confluent_kafka_with_cooperative_rebalances() {
    let cooperative = [CLASSIC, &["partition.assignment.strategy=cooperative-sticky"]].concat();
    exercise(["classic"; 2], |bootstrap, _| python("confluent-kafka", bootstrap, &cooperative));
}

#[test]
fn confluent_kafka_with_the_consumer_protocol() {
    exercise(["consumer"; 2], |bootstrap, _| python("confluent-kafka", bootstrap, CONSUMER));
}

#[test]
fn confluent_kafka_with_both_protocols_in_one_group() {
    exercise(["consumer", "classic"], |bootstrap, number| {
        python("confluent-kafka", bootstrap, if number == 0 { CLASSIC } else { CONSUMER })
    });
}

#[test]
fn kafka_python() {
    exercise(["classic"; 2], |bootstrap, _| python("kafka-python", bootstrap, CLASSIC));
}

#[test]
fn franz_go() {
    let binary = Program::build_go("groups/franz");
    exercise(["classic"; 2], |bootstrap, _| {
        Program::new("franz-go", &binary).args([bootstrap, TOPIC, GROUP])
    });
}

#[test]
fn kcat() {
    exercise(["classic"; 2], |bootstrap, _| {
        let settings =
            settings(bootstrap, CLASSIC).into_iter().flat_map(|it| ["-X".to_owned(), it]);
        Program::kcat(bootstrap)
            .args(settings)
            .args(["-E", "-u", "-f", "%p %o\n", "-G", GROUP, TOPIC])
    });
}
