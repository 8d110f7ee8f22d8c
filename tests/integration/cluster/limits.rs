//! What brokers take of each other's connections and memory.

use std::collections::BTreeSet;
use std::fs;

use super::replicas::{NO_FENCING_BY_TIME, first_offset, roles, send, topic_on, wait_for_isr};
use crate::harness::{Batch, Broker, Cluster, Coordinator, eventually, text};

const PRODUCE_VERSION: i16 = 9;

fn connections(broker: &Broker) -> usize {
    broker.metric("kring_connections", &[]) as usize
}

#[test]
fn a_shard_has_one_stream_from_each_broker_and_none_counts_as_a_client() {
    let mut cluster = Cluster::start(3, &["kring.shards=6", "max.connections.per.ip=5"]);
    let topic = cluster.client().create_topic("t", 72, 3, &["min.insync.replicas=3"]);
    for restarts in [false, true] {
        if restarts {
            cluster.broker(1).stop();
            cluster.broker(1).restart();
        }
        for index in 0..72 {
            wait_for_isr(&cluster.client(), &topic, index, &[0, 1, 2]);
            cluster.client().produce(&topic, index, &Batch::of(["a"]));
        }
        // Beside the streams there are the other brokers' links to the controller.
        let are_few = |broker| connections(broker) <= 2 * 6 + 8;
        eventually("the streams are few", || cluster.brokers.iter().all(are_few));
    }

    let try_client = || {
        let mut client = cluster.brokers[0].connect();
        client.try_metadata(&[]).ok().map(|_| client)
    };
    // The fifth may be the idle connection of a controller that is no broker.
    let mut served = Vec::new();
    eventually("four clients are served", || {
        served.extend(try_client());
        served.len() == 4
    });
    assert!([try_client(), try_client()].iter().any(Option::is_none));
}

#[test]
fn produces_that_wait_for_a_frozen_follower_leave_the_budget_to_others() {
    let own =
        ["kring.shards=1", "queued.max.request.bytes=200000", "replica.lag.time.max.ms=3600000"];
    let mut cluster = Cluster::start(3, &[&own[..], &NO_FENCING_BY_TIME].concat());
    let [_, leader, follower] = roles(&cluster);
    let topic = topic_on(&cluster, &[leader, follower], &[]);
    cluster.client().produce(&topic, 0, &Batch::of(["first"]));
    cluster.broker(follower).freeze();

    let (broker, large) = (&cluster.brokers[leader as usize], "x".repeat(90_000));
    let request = topic.produce_request(0, Batch::of([&large]).encode());
    let (request, mut producer) =
        (request.with_acks(-1).with_timeout_ms(i32::MAX), broker.connect());
    let parked = [(); 10].map(|()| producer.send(PRODUCE_VERSION, &request));
    eventually("all are written", || broker.metric("kring_produced_bytes_total", &[]) > 900_000.0);
    assert_eq!(send(broker, &topic, 1, &large), Ok(11));

    cluster.broker(follower).thaw();
    assert!(parked.into_iter().map(|it| first_offset(producer.receive(it))).eq((1..11).map(Ok)));
}

#[test]
fn a_shard_makes_64_calls_of_one_kind_to_a_broker_at_a_time() {
    let own = [
        "kring.shards=1",
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.replication.factor=1",
        "transaction.state.log.min.isr=1",
    ];
    let mut cluster = Cluster::start(2, &[&own[..], &NO_FENCING_BY_TIME].concat());
    let address =
        cluster.client().coordinator(Coordinator::Transaction, "id").stream.peer_addr().unwrap();
    let coordinator = i32::from(cluster.brokers[1].address() == address.to_string());
    let topic = topic_on(&cluster, &[1 - coordinator], &[]);
    drop(cluster.client().leader(&topic, 0));
    cluster.broker(coordinator).freeze();
    let established = format!(":{:04X} 01 ", address.port());
    let calls = || {
        // The table is read in pieces, and repeats rows when other sockets open meanwhile.
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().filter(|row| row.contains(&established));
        BTreeSet::from_iter(rows.map(|row| row.split_whitespace().nth(1))).len()
    };

    // Each has to be verified with the coordinator.
    let batch = Batch::of(["a"]).by(1, 0, 0).in_transaction().encode();
    let request = topic.produce_request(0, batch).with_transactional_id(Some(text("id").into()));
    let leader = &cluster.brokers[1 - coordinator as usize];
    let mut producers: Vec<_> = (0..200).map(|_| leader.connect()).collect();
    producers.iter_mut().for_each(|producer| _ = producer.send(PRODUCE_VERSION, &request));
    let waiting = || leader.find_metric("kring_waiting_requests", &[("api", "Produce")]);
    eventually("all wait, and many call", || waiting() == Some(200.0) && calls() >= 64);
    // The controller and the streams have a few more.
    let calls = calls();
    assert!(calls < 80, "{calls}");
}

#[test]
fn a_silent_connection_on_trial_is_closed_long_before_the_time_for_a_login() {
    let mut cluster =
        Cluster::start(0, &["max.connections=0", "kring.authentication.timeout.ms=3600000"]);
    let broker = cluster.add_broker();
    broker.restart();
    assert!(broker.connect().gets_closed());
}
