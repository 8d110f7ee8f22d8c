//! Turns what operators write in the store into the commands that clients would send.

use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kring_rules::link::{Command, Election, Reply, Request, TopicKey};
use kring_rules::metadata::Image;
use kring_runtime::control::sleep;
use tracing::{info, warn};

use super::node::Node;
use crate::store::{
    AdminOrder, Changed, ClusterStore, ConfigOrder, Fence, Instruction, PartitionOrder, StoreError,
    Subject,
};

const PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(node: &Node, store: &dyn ClusterStore, fence: &Fence) -> Infallible {
    tokio::select! {
        never = persist(async || serve_admin(node, store, fence).await) => never,
        never = persist(async || serve_config(node, store, fence).await) => never,
    }
}

async fn persist(serve: impl AsyncFn() -> Result<Infallible, StoreError>) -> Infallible {
    loop {
        let Err(error) = serve().await;
        warn!(%error, "cannot read the operators' orders");
        sleep(PAUSE).await;
    }
}

/// An order is removed when it has been carried out or skipped. A reassignment stays
/// until its moves have ended, which is how operators tell.
async fn serve_admin(
    node: &Node,
    store: &dyn ClusterStore,
    fence: &Fence,
) -> Result<Infallible, StoreError> {
    let mut watch = store.watch(Subject::AdminOrders).await?;
    let mut under_way: Option<AdminOrder> = None;
    loop {
        let earlier = under_way.take();
        for order in store.admin_orders().await? {
            if earlier.as_ref() != Some(&order) {
                match &order.instruction {
                    Ok(instruction) => submit(node, &order.path, commands(instruction)).await,
                    Err(reason) => warn!(path = ?order.path, reason, "skipping a malformed order"),
                }
            }
            if node.image().is_some_and(|image| is_under_way(&order, &image)) {
                under_way = Some(order);
            } else {
                store.dismiss(fence, &order).await?;
            }
        }
        let mut images = node.received.subscribe();
        let ended = images.wait_for(|image| {
            (under_way.as_ref().zip(image.as_ref()))
                .is_some_and(|(order, image)| !is_under_way(order, image))
        });
        tokio::select! {
            changed = watch.changed() => drop(changed?),
            _ = ended => {}
        }
    }
}

async fn serve_config(
    node: &Node,
    store: &dyn ClusterStore,
    fence: &Fence,
) -> Result<Infallible, StoreError> {
    let mut watch = store.watch(Subject::ConfigOrders).await?;
    let mut changed = Changed::Anything;
    loop {
        for ConfigOrder { path, of, overrides } in store.config_orders(fence, changed).await? {
            match overrides {
                Ok(overrides) => {
                    submit(node, &path, vec![Command::AdoptSettings { of, overrides }]).await;
                }
                Err(reason) => warn!(?path, reason, "skipping a malformed order"),
            }
        }
        changed = watch.changed().await?;
    }
}

async fn submit(node: &Node, path: &str, commands: Vec<Command>) {
    info!(?path, "carrying out an operator's order");
    let reply = node.call_and_apply(Request::Admin { commands, validate_only: false }).await;
    let Reply::Admin { outcomes, .. } = reply else { return };
    for refusal in outcomes.into_iter().filter_map(Result::err) {
        if refusal.error() != ResponseError::ElectionNotNeeded {
            warn!(?path, reason = refusal.message, "skipping an order that cannot be carried out");
        }
    }
}

fn commands(instruction: &Instruction) -> Vec<Command> {
    let start_move = |PartitionOrder { topic, partition, replicas }| Command::Move {
        topic,
        partition,
        target: Some(replicas),
        may_resize: true,
    };
    let elect = |PartitionOrder { topic, partition, .. }| Command::Elect {
        topic,
        partition,
        election: Election::Preferred,
    };
    match instruction.clone() {
        Instruction::DeleteTopic(name) => vec![Command::DeleteTopic(TopicKey::Name(name))],
        Instruction::Move(orders) => orders.into_iter().map(start_move).collect(),
        Instruction::ElectPreferred(orders) => orders.into_iter().map(elect).collect(),
    }
}

fn is_under_way(order: &AdminOrder, image: &Image) -> bool {
    let Ok(Instruction::Move(moves)) = &order.instruction else { return false };
    let state = |it: &PartitionOrder| image.topic_named(&it.topic)?.partition(it.partition);
    moves.iter().filter_map(state).any(|state| state.is_moving())
}
