//! Requests that a leader must refuse, and those that it must not hold up.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kring_wire::BatchBuilder;
use kring_wire::ids::{BrokerId, ProducerEpoch, ProducerId};

use super::client::Client;
use super::{acknowledged_end, any_follower, leader, state, write_some};
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::fail;

/// A producer's first batch comes before its topic does. The second must not take its place.
pub async fn refused_batch(cluster: &Cluster) {
    let leader = cluster.any_broker();
    let mut client = Client::connect(leader).await;
    let batch = |sequence| BatchBuilder::new().producer(ProducerId(1), ProducerEpoch(0), sequence);
    let refusal = client.produce(batch(0), 1).await.expect("there is no such topic");
    client.create_topic(&[leader]).await;
    client.write(1).await;
    if client.produce(batch(1), 1).await.is_none() {
        fail("producer order", format_args!("a batch has overtaken one that got {refusal:?}"));
    }
}

/// A client knows a follower's id and broker epoch, and fetches in its name.
pub async fn forged_fetch(cluster: &Cluster) {
    write_some(cluster).await;
    let (image, follower) = (cluster.image(), any_follower(cluster).id);
    let replica = ReplicaState::default()
        .with_replica_id(follower.into())
        .with_replica_epoch(image.brokers[&BrokerId(follower)].epoch.0);
    let partition = FetchPartition::default().with_fetch_offset(acknowledged_end(cluster));
    let topic = FetchTopic::default()
        .with_topic_id(image.topic_ids["plain"].0)
        .with_partitions(vec![partition]);
    let request = FetchRequest::default().with_replica_state(replica).with_topics(vec![topic]);
    let mut client = Client::connect(leader(cluster).expect("all are in sync")).await;
    if client.call(15, &request).await.responses[0].partitions[0].error_code == 0 {
        fail("identity", format_args!("a client has fetched as broker {follower}"));
    }
}

/// One parked produce spends a shard's whole budget. The fetches that release it must still pass.
pub async fn small_budget(cluster: &Cluster) {
    cluster.settle().await;
    let wanted = acknowledged_end(cluster) + 30;
    demand("writing", async || {
        let state = state(cluster);
        if state.isr.len() < state.replicas.len() {
            fail("starvation", format_args!("the ISR is down to {:?}, with no fault", state.isr));
        }
        acknowledged_end(cluster) >= wanted
    })
    .await;
}
