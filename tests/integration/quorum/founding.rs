//! How a quorum begins, and which cluster it is.

use super::{ALL, wait_for_voters};
use crate::control::refusal_of;
use crate::harness::{Broker, Cluster, Port, eventually};

fn cluster_id(broker: &Broker) -> String {
    broker.client().metadata(&[]).cluster_id.unwrap().to_string()
}

#[test]
fn it_takes_all_first_voters_and_says_which_is_missing() {
    let mut cluster = Cluster::combined(3, &["controller.quorum.bootstrap.servers={controllers}"]);
    cluster.brokers[..2].iter_mut().for_each(Broker::spawn);
    let missing = format!("needs all of its first voters: {}", cluster.controller_address(2));
    eventually("it is named", || cluster.brokers[0].log().contains(&missing));
    assert_eq!(cluster.brokers[0].get("/healthz").0, 200);
    assert_eq!(cluster.brokers[0].get("/readyz").0, 503);

    cluster.broker(2).restart();
    wait_for_voters(&cluster.client(), &ALL);
}

#[test]
fn the_cluster_id_of_the_environment_is_taken_and_another_is_refused() {
    let mut cluster = Cluster::combined(1, &["controller.quorum.fetch.timeout.ms=500"]);
    cluster.broker(0).set_env("CLUSTER_ID", "my-lab");
    cluster.add_broker();
    cluster.restart_all();
    assert_eq!(cluster.brokers.iter().map(cluster_id).collect::<Vec<_>>(), ["my-lab"; 2]);

    let stranger = cluster.add_broker();
    stranger.set_env("CLUSTER_ID", "your-lab");
    let message = refusal_of(stranger);
    assert!(message.contains("your-lab") && message.contains("holds cluster my-lab"), "{message}");
}

#[test]
fn a_broker_names_the_voters_that_it_cannot_reach() {
    let port = Port::reserve();
    let broker = Broker::new(&[
        "process.roles=broker",
        "node.id=1",
        "controller.listener.names=CONTROLLER",
        &format!("controller.quorum.voters=2@{}", port.address()),
        "initial.broker.registration.timeout.ms=100",
    ]);
    let message = refusal_of(&broker);
    assert!(
        message.contains(&format!("{}: the connection was refused", port.address())),
        "{message}"
    );
}

#[test]
fn a_second_process_with_a_brokers_id_is_refused() {
    let mut cluster = Cluster::combined(1, &["controller.quorum.fetch.timeout.ms=1000"]);
    cluster.add_broker();
    cluster.restart_all();
    let expected =
        format!("duplicate broker id 1: a live broker at {}", cluster.brokers[1].address());
    let impostor = cluster.add_broker();
    impostor.set("broker.id=1");
    let message = refusal_of(impostor);
    assert!(message.contains(&expected), "{message}");
}

#[test]
fn the_first_voter_of_a_quorum_that_has_grown_comes_back_empty_and_founds_no_other() {
    let mut cluster = grown_from_its_first_voter();
    let id = cluster_id(&cluster.brokers[0]);
    wipe(cluster.broker(0));
    cluster.broker(0).restart();
    assert_eq!(cluster_id(&cluster.brokers[0]), id);
    assert!(!cluster.broker(0).process().stderr().contains("founding"));
}

#[test]
fn voters_wait_for_each_other_beside_one_that_has_founded_another_quorum() {
    let mut cluster = grown_from_its_first_voter();
    let id = cluster_id(&cluster.brokers[0]);
    cluster.brokers[1..].iter_mut().for_each(Broker::kill);
    wipe(cluster.broker(0));
    cluster.broker(0).restart();

    let second = cluster.broker(1);
    second.spawn();
    eventually("it has waited long", || second.log().contains("it is of another quorum"));
    cluster.broker(2).restart();
    assert_eq!(cluster_id(&cluster.brokers[2]), id);
}

/// Each names only the first as its way into the quorum.
fn grown_from_its_first_voter() -> Cluster {
    let settings = [
        "controller.quorum.bootstrap.servers={controllers}",
        "controller.quorum.auto.join.enable=true",
    ];
    let mut cluster = Cluster::combined(3, &settings);
    let first = format!("controller.quorum.bootstrap.servers={}", cluster.controller_address(0));
    cluster.brokers.iter_mut().for_each(|node| node.set(&first));
    cluster.restart_all();
    wait_for_voters(&cluster.client(), &ALL);
    cluster
}

fn wipe(node: &mut Broker) {
    node.kill();
    std::fs::remove_dir_all(node.log_dir()).unwrap();
}
