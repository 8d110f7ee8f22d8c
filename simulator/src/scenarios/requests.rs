//! Requests that a leader must refuse, and those that it must not hold up.

use kring_wire::BatchBuilder;
use kring_wire::ids::{ProducerEpoch, ProducerId};

use super::client::Client;
use super::{acknowledged_end, state};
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

/// One parked produce spends a shard's whole budget. The streams that release it must still pass.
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
