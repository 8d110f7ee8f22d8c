//! Adding and removing voters.

use kafka_protocol::ResponseError::{
    self, DuplicateVoter, InconsistentClusterId, InvalidRequest, VoterNotFound,
};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};

use super::{ALL, Status, describe_where, roles, wait_for_voters};
use crate::harness::{Client, Cluster, Port, eventually, text};

const DYNAMIC: &str = "controller.quorum.bootstrap.servers={controllers}";

fn add(client: &Client, node: &ReplicaState) -> Option<ResponseError> {
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_timeout_ms(60_000)
        .with_voter_id(node.replica_id.0)
        .with_voter_directory_id(node.replica_directory_id);
    client.connect().call(0, &request).error_code.err()
}

fn removal(node: &ReplicaState) -> RemoveRaftVoterRequest {
    RemoveRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(node.replica_id.0)
        .with_voter_directory_id(node.replica_directory_id)
}

fn remove(client: &Client, node: &ReplicaState) -> Option<ResponseError> {
    client.connect().call(0, &removal(node)).error_code.err()
}

#[test]
fn the_leader_is_removed_and_added_again_and_what_cannot_work_is_refused() {
    let cluster = Cluster::combined(3, &[DYNAMIC]).started();
    let (client, [leader, mut others @ ..]) = (cluster.client(), roles(&cluster));
    let voter = wait_for_voters(&client, &ALL).current_voters.remove(leader as usize);
    assert_eq!(add(&client, &voter), Some(DuplicateVoter));
    let stranger = voter.clone().with_replica_directory_id(uuid::Uuid::new_v4());
    assert_eq!(remove(&client, &stranger), Some(VoterNotFound));
    let foreign = removal(&voter).with_cluster_id(Some(text("other")));
    assert_eq!(client.connect().call(0, &foreign).error_code.err(), Some(InconsistentClusterId));

    assert_eq!(remove(&client, &voter), None);
    others.sort_unstable();
    wait_for_voters(&client, &others);
    describe_where(&client, |status| status.observers.iter().any(|it| it.replica_id == leader));
    client.create_topic("meanwhile", 1, 3, &[]);
    assert_eq!(add(&client, &voter), None);
    wait_for_voters(&client, &ALL);
}

#[test]
fn no_removal_leaves_the_quorum_without_a_majority() {
    let mut cluster =
        Cluster::combined(3, &[DYNAMIC, "controller.quorum.fetch.timeout.ms=1000"]).started();
    let [leader, dead, live] = roles(&cluster);
    let client = cluster.broker(leader).client();
    let voters = wait_for_voters(&client, &ALL).current_voters;
    cluster.broker(dead).kill();
    eventually("it is fenced", || client.brokers().len() == 2);
    assert_eq!(remove(&client, &voters[live as usize]), Some(InvalidRequest));

    assert_eq!(remove(&client, &voters[dead as usize]), None);
    assert_eq!(remove(&client, &voters[live as usize]), None);
    assert_eq!(remove(&client, &voters[leader as usize]), Some(VoterNotFound));
    client.create_topic("still-served", 1, 2, &[]);
}

#[test]
fn a_sixteenth_voter_is_refused() {
    let cluster = Cluster::combined(15, &[DYNAMIC]).started();
    let stranger = ReplicaState::default().with_replica_id(15.into());
    assert_eq!(add(&cluster.client(), &stranger), Some(InvalidRequest));
}

#[test]
fn a_voter_gets_its_vote_back_from_a_second_process_with_its_id() {
    let settings = [
        DYNAMIC,
        "controller.quorum.auto.join.enable=true",
        "controller.quorum.fetch.timeout.ms=1000",
    ];
    let mut cluster = Cluster::combined(3, &settings).started();
    let [leader, id, _] = roles(&cluster);
    let client = cluster.broker(leader).client();
    let directory = |status: &Status| status.current_voters[id as usize].replica_directory_id;
    let own = directory(&wait_for_voters(&client, &ALL));

    let port = Port::reserve();
    cluster.broker(id).freeze();
    let second = cluster.add_broker();
    second.set(&format!("broker.id={id}"));
    second.set("process.roles=controller");
    second.set(&format!("listeners=CONTROLLER://{}", port.address()));
    second.restart();
    assert_ne!(directory(&wait_for_voters(&client, &ALL)), own);
    second.kill();
    cluster.broker(id).thaw();
    describe_where(&client, |status| status.current_voters.len() == 3 && directory(status) == own);
}
