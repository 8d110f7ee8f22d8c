//! Only a process with the cluster's secret counts as a broker, also on a listener without a login.

use kafka_protocol::ResponseError::{NotLeaderOrFollower, RequestTimedOut};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kring_rules::link::{BrokerIdentity, BrokerToken, Call, Reply, Request};
use kring_rules::metadata::{ClusterSecret, Operation};
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};

use super::replicas::{NO_FENCING_BY_TIME, first_offset, roles, topic_on};
use crate::authorization::operators::call_link;
use crate::control::tree::Tree;
use crate::harness::{Batch, Cluster, LATEST};
use crate::tenants::wire::{CLIENT, FETCH, REQUEST, alter_quotas};

/// Anybody may read it in ZooKeeper, and a quorum counts from one.
fn likely_epochs(cluster: &Cluster, broker: i32) -> Vec<i64> {
    if cluster.controller.is_some() {
        return (1..=cluster.brokers.len() as i64).collect();
    }
    let record = Tree::at(&cluster.zookeeper_connect).json(&format!("/kring/brokers/{broker}"));
    vec![record["epoch"].as_i64().unwrap()]
}

#[test]
fn a_client_that_fetches_as_a_follower_commits_and_reads_nothing() {
    let settings = [&NO_FENCING_BY_TIME[..], &["replica.lag.time.max.ms=3600000"]].concat();
    let mut cluster = Cluster::start(3, &settings);
    let [leader, follower, _] = roles(&cluster);
    let topic = topic_on(&cluster, &[leader, follower], &[]);
    let client = cluster.broker(leader).client();
    client.produce(&topic, 0, &Batch::of(["committed"]));
    cluster.broker(follower).freeze();
    let request = topic.produce_request(0, Batch::of(["on one disk"]).encode());
    let reply = client.connect().call(9, &request.with_timeout_ms(100));
    assert_eq!(first_offset(reply), Err(RequestTimedOut));

    for epoch in likely_epochs(&cluster, follower).into_iter().chain([i64::MAX]) {
        let state =
            ReplicaState::default().with_replica_id(follower.into()).with_replica_epoch(epoch);
        for offset in [1, 2] {
            let fetch = topic.fetch_request(&[(0, offset)]);
            let old = client.connect().call(12, &fetch.clone().with_replica_id(follower.into()));
            let new = client.connect().call(15, &fetch.with_replica_state(state.clone()));
            for reply in [old, new] {
                let answer = &reply.responses[0].partitions[0];
                assert_eq!(answer.error_code.err(), Some(NotLeaderOrFollower));
                assert_eq!(answer.records.as_deref().unwrap_or_default(), b"");
            }
        }
    }
    assert_eq!(client.offset(&topic, 0, LATEST), 1);
}

#[test]
fn neither_a_replica_id_nor_a_brokers_client_id_escapes_a_quota() {
    let cluster = Cluster::start(1, &[]);
    let (client, topic) = (cluster.client(), cluster.client().new_topic(1, &[]));
    assert_eq!(alter_quotas(&client, &[(CLIENT, Some("follower"))], &[(FETCH, Some(1.0))]), None);
    let limits = [(REQUEST, Some(1e-6))];
    assert_eq!(alter_quotas(&client, &[(CLIENT, Some("kring-broker-1"))], &limits), None);

    let mut connection = client.connect();
    connection.client_id = "follower".into();
    let fetch = topic.fetch_request(&[(0, 0)]).with_replica_id(1.into());
    assert!(connection.call(12, &fetch).throttle_time_ms > 0);
    let mut connection = client.connect();
    connection.client_id = "kring-broker-1".into();
    assert!(connection.try_metadata(&[]).unwrap().throttle_time_ms > 0);
}

#[test]
fn a_client_cannot_call_the_controller() {
    let cluster = Cluster::start(1, &[]);
    let controller = cluster.controller.as_ref().unwrap_or(&cluster.brokers[0]);
    let (broker, epoch) = (BrokerId(0), BrokerEpoch(likely_epochs(&cluster, 0)[0]));
    let id = cluster.client().metadata(&[]).cluster_id.unwrap().parse().unwrap();
    let call = |request| Call::Controller { cluster: id, seen: ControllerEpoch(0), request };
    for request in [
        Request::Poll { broker, epoch, have: None, silent: Vec::new() },
        Request::Stop { broker, epoch },
    ] {
        let mut connection = controller.connect();
        assert_eq!(call_link(&mut connection, &call(request.clone())), None);

        let guess =
            BrokerToken::new(&ClusterSecret::random(), id, BrokerIdentity { broker, epoch });
        let mut connection = controller.connect();
        let reply = call_link(&mut connection, &Call::Authenticate(guess));
        assert_eq!(reply, Some(Reply::Denied(Operation::ClusterAction)));
        assert_eq!(call_link(&mut connection, &call(request)), None);
    }
}

#[test]
fn the_secret_is_replaced_by_deleting_it_and_restarting_every_broker() {
    let mut cluster = Cluster::on_zookeeper(1, &[]);
    Tree::at(&cluster.zookeeper_connect).delete("/kring/secret");
    let refused = cluster.add_broker().program().finish();
    assert_eq!(refused.status.code(), Some(1));
    assert!(refused.stderr.contains("another cluster secret"), "{}", refused.stderr);

    cluster.brokers.iter_mut().for_each(|broker| broker.restart());
    let topic = topic_on(&cluster, &[0, 1], &[("min.insync.replicas", "2")]);
    assert_eq!(cluster.client().produce(&topic, 0, &Batch::of(["replicated"])), 0);
}
