//! sarama, kafka-go and the Java client of Kafka 3 administer, write and read on three brokers.
//!
//! Each program takes a bootstrap address, and prints what it learns as it does this:
//!
//! 1. It creates `toured` and `doomed` with two partitions, three replicas and a `segment.ms`.
//! 2. It sets the `retention.ms` of `toured`, adds a partition, and deletes `doomed`.
//! 3. Twice, it writes a record to each partition, and reads them with a new member of the group
//!    `tourists`, which commits and leaves. So the second member must resume where the first ended.
//! 4. It fetches the group's offsets.

use crate::groups::wire::Group;
use crate::harness::{Cluster, Program};

const EXPECTED: &str = "\
topics doomed toured
segment.ms 7654321
retention.ms 1234567
partitions 3
topics toured
read 0@0=first 1@0=first 2@0=first
read 0@1=second 1@1=second 2@1=second
committed 2 2 2
";

fn tour(program: Program) {
    let settings = ["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=2"];
    let cluster = Cluster::start(3, &settings);
    assert_eq!(program.arg(cluster.brokers[0].address()).run(), EXPECTED);

    let client = cluster.client();
    let topic = client.topic("toured");
    for partition in 0..3 {
        assert_eq!(client.values(&topic, partition), ["first", "second"]);
        assert_eq!(client.partition(&topic, partition).replica_nodes.len(), 3);
    }
    assert_eq!(Group::named(&client, "tourists").committed(&topic), 2);
}

/// sarama chooses its requests by the version of Kafka that it is told to expect.
#[test]
fn sarama_with_its_oldest_and_newest_requests() {
    let binary = Program::build_go("tour/sarama");
    for version in ["2.1.0", "newest"] {
        tour(Program::new("sarama", &binary).arg(version));
    }
}

#[test]
fn kafka_go() {
    tour(Program::new("kafka-go", Program::build_go("tour/kafka-go")));
}

#[test]
fn the_java_client_of_kafka_3() {
    tour(Program::java_with("Tour", "kafka3/libs"));
}
