//! Receives images and hands them to the shards. These are two tasks, because the poll is the
//! heartbeat, and must go on while the shards open thousands of logs.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::sleep;
use tracing::error;

use super::LocalBroker;
use super::node::{Node, RETRY_DELAY};
use crate::controller::ControlError;
use crate::controller::rules::{self, Acceptance};
use crate::link::{Reply, Request, Update};
use crate::metadata::{Image, SequenceMark};

pub(super) async fn poll(node: Rc<Node>) {
    loop {
        let current = node.image();
        let have = current.as_ref().map(|image| image.version);
        let request = Request::Poll { broker: node.config.node_id, epoch: node.epoch, have };
        let update = match node.attempt(request, node.timing.session).await {
            Some(Reply::Update(Update::Unchanged)) | None => continue,
            Some(Reply::Update(update)) => update,
            Some(_) => Update::Unchanged,
        };
        match rules::accept(current.as_ref(), update) {
            Acceptance::Newer(image) => drop(node.received.send_replace(Some(image))),
            Acceptance::Ignored => sleep(RETRY_DELAY).await,
            Acceptance::StoreTooOld => {
                let evidence = "a new controller knows less than the last one did".into();
                return node.fail(ControlError::StoreTooOld { evidence });
            }
        }
    }
}

pub(super) async fn apply(node: Rc<Node>, local: impl LocalBroker) {
    let id = node.config.node_id;
    let mut received = node.received.subscribe();
    received.mark_changed();
    while received.changed().await.is_ok() {
        let Some(image) = received.borrow_and_update().clone() else { continue };
        match image.brokers.get(&id).map(|stored| stored.epoch).cmp(&Some(node.epoch)) {
            // An image deletes logs, so none is applied until the controller accepts this broker.
            Ordering::Less => continue,
            Ordering::Equal => {}
            Ordering::Greater => return node.fail(ControlError::Replaced { id }),
        }
        mark_sequence(&node, &image).await;
        local.apply(image.clone(), node.epoch).await;
        node.applied.send_replace(Some(image.clone()));

        if rules::awaits_positions(&image, id) {
            let positions = rules::awaited_positions(&image, id, &local.positions().await);
            tokio::select! {
                _ = node.call(Request::Positions { broker: id, epoch: node.epoch, positions }) => {}
                _ = received.changed() => received.mark_changed(),
            }
        }
    }
}

async fn mark_sequence(node: &Node, image: &Arc<Image>) {
    let current = node.applied.borrow().clone();
    if !rules::gains_replicas(current.as_deref(), image, node.config.node_id) {
        return;
    }
    let (mark, sequence) =
        (SequenceMark::new(node.config.log_dirs.clone()), image.version.sequence);
    // A broken disk must not keep this broker from learning who leads.
    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || mark.raise(sequence)).await {
        error!(%error, "cannot record the metadata sequence");
    }
}
