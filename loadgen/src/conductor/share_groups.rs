//! Gives the run's share groups their settings, and removes both at its end.

use anyhow::{Context, Result};
use kafka_protocol::messages::GroupId;

use crate::input::share::DELIVERY_LIMIT;
use crate::kafka::cluster::Cluster;
use crate::plan::Plan;
use crate::results::run::Run;

const KAFKAS_DELIVERY_LIMIT: u64 = 5;

fn groups(plan: &Plan) -> impl Iterator<Item = GroupId> {
    plan.topics.iter().flat_map(|topic| (0..topic.rosters.len()).map(|it| topic.group_id(it)))
}

pub async fn configure(cluster: &Cluster, plan: &Plan) -> Result<()> {
    let Some(share) = &plan.clients.consumer.share else { return Ok(()) };
    let settings = Vec::from_iter(share.group.iter().map(|(key, it)| (*key, Some(it.as_str()))));
    for group in groups(plan) {
        let set = cluster.persist(async || cluster.set_for_group(&group, &settings).await).await;
        set.with_context(|| format!("the cluster refused the settings of the group {}", group.0))?;
    }
    Ok(())
}

/// Neither a share group nor its settings expire.
pub async fn delete(cluster: &Cluster, plan: &Plan) -> Result<()> {
    let Some(share) = &plan.clients.consumer.share else { return Ok(()) };
    let settings = Vec::from_iter(share.group.keys().map(|key| (*key, None)));
    for group in groups(plan) {
        cluster.persist(async || cluster.set_for_group(&group, &settings).await).await?;
        cluster.persist(async || cluster.delete_group(&group).await).await?;
    }
    Ok(())
}

/// The groups' own, or else the lowest that a broker describes.
pub fn delivery_limit(run: &Run) -> u64 {
    let own = run.settings.get(&format!("consumer.{DELIVERY_LIMIT}"));
    let key = format!("group.{DELIVERY_LIMIT}");
    let described = run.brokers.values().filter_map(|it| it.settings.get(&key)?.parse().ok());
    own.and_then(|it| it.parse().ok()).or(described.min()).unwrap_or(KAFKAS_DELIVERY_LIMIT)
}
