//! Receives images and hands them to the shards. These are two tasks, because the poll is the
//! heartbeat, and must go on while the shards open thousands of logs.

use std::cmp::Ordering;
use std::rc::Rc;

use kring_rules::controller::{self as rules, Acceptance};
use kring_rules::link::{Reply, Request, Update};
use kring_runtime::control::sleep;

use super::node::{Node, RETRY_DELAY};
use super::{LocalBroker, losses};
use crate::controller::ControlError;

pub(super) async fn poll(node: Rc<Node>) {
    loop {
        let current = node.image();
        let have = current.as_ref().map(|image| image.version);
        let (broker, silent) = (node.config.node_id, node.handle.contacts().silent());
        let request = Request::Poll { broker, epoch: node.epoch, have, silent };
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
    tokio::select! {
        () = apply_images(&node, local) => {}
        never = node.mark_writer.run() => match never {},
    }
}

async fn apply_images(node: &Node, local: impl LocalBroker) {
    let id = node.config.node_id;
    let mut received = node.received.subscribe();
    received.mark_changed();
    while received.changed().await.is_ok() {
        let Some(image) = received.borrow_and_update().clone() else { continue };
        match image.brokers.get(&id).map(|stored| stored.epoch).cmp(&Some(node.epoch)) {
            Ordering::Less if node.applied.borrow().is_some() => {
                return node.fail(ControlError::Unregistered { id });
            }
            // An image deletes logs, so none is applied until the controller accepts this broker.
            Ordering::Less => continue,
            Ordering::Equal => {}
            Ordering::Greater => return node.fail(ControlError::Replaced { id }),
        }
        let former = node.applied.borrow().clone();
        node.mark_writer.raise(image.revision());
        if rules::must_be_marked(former.as_deref(), &image, id) {
            node.mark_writer.flush().await;
        }
        if let Err(error) = local.apply(image.clone(), node.epoch).await {
            return node.fail(error);
        }
        node.applied.send_replace(Some(image.clone()));
        losses::announce(former.as_deref(), &image, id);

        if rules::awaits_positions(&image, id) {
            let mut positions = rules::awaited_positions(&image, id, &local.positions().await);
            // Such a log is not empty. Called so, it would lose the election and then its records.
            let offline = local.offline_logs().await;
            positions.retain(|awaited| !offline.contains(&awaited.position.partition));
            tokio::select! {
                _ = node.call(Request::Positions { broker: id, epoch: node.epoch, positions }) => {}
                _ = received.changed() => received.mark_changed(),
            }
        }
    }
}
