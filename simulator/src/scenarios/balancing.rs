//! Plans of the balancer, which the controller carries out.

use kring_rules::balancer::steps::PartitionName;
use kring_rules::link::{NewPlan, PlanOrder, Reply, Request};
use kring_rules::metadata::{Image, Step};
use kring_wire::ids::BrokerId;
use uuid::Uuid;

use super::write_some;
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::sleep_ms;

/// An operator's plan empties a broker although its controller dies. Once that broker may take
/// replicas again, continuous mode gives it some.
pub async fn drain_and_refill(cluster: &Cluster) {
    write_some(cluster).await;
    let drained = BrokerId(cluster.any_broker().id);
    cordon(cluster, drained, true).await;
    let is_measured = |reply| matches!(reply, Some(Reply::Snapshot(Ok(_))));
    demand("a snapshot", async || is_measured(cluster.ask(Request::Snapshot).await)).await;
    // It is refused while a plan of continuous mode is running.
    demand("the start of a plan", async || {
        let (id, steps) = (Uuid::new_v4(), steps_away_from(&cluster.image(), drained));
        let is_empty = steps.is_empty();
        let plan = NewPlan { id, is_automatic: false, ceiling_bytes_per_sec: 100_000, steps };
        let start = Request::Plan(PlanOrder::Start(plan));
        is_empty || matches!(cluster.ask(start).await, Some(Reply::Done(_)))
    })
    .await;
    sleep_ms(0..500).await;
    drop(cluster.controller().map(|controller| controller.kill()));

    let is_empty = || steps_away_from(&cluster.image(), drained).is_empty();
    demand("the end of the plan", async || is_empty()).await;
    cordon(cluster, drained, false).await;
    demand("a plan of continuous mode", async || !is_empty()).await;
}

async fn cordon(cluster: &Cluster, broker: BrokerId, is_cordoned: bool) {
    let request = || Request::Cordon { broker, is_cordoned };
    demand("a cordon", async || matches!(cluster.ask(request()).await, Some(Reply::Done(_)))).await;
}

fn steps_away_from(image: &Image, drained: BrokerId) -> Vec<Step<PartitionName>> {
    let mut steps = Vec::new();
    for topic in image.topics.values() {
        for (index, state) in (0..).zip(&topic.partitions) {
            if state.replicas.contains(&drained) {
                steps.push(Step {
                    partition: PartitionName { topic: topic.name.to_string(), index },
                    from: state.replicas.clone(),
                    to: image.brokers.keys().copied().filter(|&id| id != drained).collect(),
                    size_bytes: 10_000,
                    bytes_in_per_sec: 0,
                });
            }
        }
    }
    steps
}
