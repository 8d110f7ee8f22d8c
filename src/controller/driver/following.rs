//! Receives images and hands them to the shards. These are two tasks, because the poll is the
//! heartbeat, and must go on while the shards open thousands of logs.

use std::cmp::Ordering;
use std::rc::Rc;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::error;

use super::LocalBroker;
use super::node::{Node, RETRY_DELAY};
use crate::controller::ControlError;
use crate::controller::rules::{self, Acceptance, Gain};
use crate::link::{Reply, Request, Update};
use crate::metadata::SequenceMark;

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
    let marker = Marker::default();
    tokio::select! {
        () = apply_images(&node, local, &marker) => {}
        () = marker.run(SequenceMark::new(node.config.log_dirs.clone())) => {}
    }
}

async fn apply_images(node: &Node, local: impl LocalBroker, marker: &Marker) {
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
        let gain = rules::gained_replicas(node.applied.borrow().as_deref(), &image, id);
        if let Some(gain) = gain {
            marker.raise(image.version.sequence, gain).await;
        }
        local.apply(image.clone(), node.epoch).await;
        node.applied.send_replace(Some(image.clone()));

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

/// Writes the sequence mark beside the flow of images, because its syncs would delay new leaders.
#[derive(Default)]
struct Marker {
    wanted: watch::Sender<u64>,
    written: watch::Sender<u64>,
}

impl Marker {
    async fn raise(&self, sequence: u64, gain: Gain) {
        self.wanted.send_replace(sequence);
        if gain == Gain::Members {
            drop(self.written.subscribe().wait_for(|&written| written >= sequence).await);
        }
    }

    async fn run(&self, mark: SequenceMark) {
        let mut wanted = self.wanted.subscribe();
        let is_due = |&sequence: &u64| sequence > *self.written.borrow();
        while let Ok(sequence) = wanted.wait_for(is_due).await.map(|sequence| *sequence) {
            let mark = mark.clone();
            // A broken disk must not keep this broker from learning who leads.
            if let Ok(Err(error)) = spawn_blocking(move || mark.raise(sequence)).await {
                error!(%error, "cannot record the metadata sequence");
            }
            self.written.send_replace(sequence);
        }
    }
}
