//! Crashes and freezes.

use std::rc::Rc;

use futures_util::future::join_all;
use kring_runtime::control::timeout;
use kring_runtime::simulation::Volume;
use tokio::sync::oneshot;

use super::last;
use crate::cluster::Cluster;
use crate::node::{Hold, Node};
use crate::{messages, milliseconds};

pub type Crash = fn(&Rc<Node>) -> Hold;

/// Crashes the node right before one of its next writes, syncs or renames there, if it makes one.
pub async fn crash_in_disk_call(victim: &Rc<Node>, volume: Volume, crash: Crash) -> Option<Hold> {
    let (broker, (sender, crashed)) = (Rc::clone(victim), oneshot::channel());
    volume.set_trap(fastrand::u32(..40), move || drop(sender.send(crash(&broker))));
    let hold = timeout(milliseconds(1000..2000), crashed).await;
    volume.clear_trap();
    hold.ok()?.ok()
}

/// All crash at once, and come back one by one.
pub async fn crash_all(cluster: &Cluster, crash: Crash) {
    let holds: Vec<_> = cluster.nodes.iter().map(crash).collect();
    join_all(holds.into_iter().map(last)).await;
}

pub async fn freeze(victim: &Node) {
    if let Some(process) = victim.process() {
        process.freeze();
        last(()).await;
        process.thaw();
    }
}

pub async fn cascade(cluster: &Cluster) {
    let (mut victim, mut holds) = (cluster.controller(), Vec::new());
    while let Some(controller) = victim.filter(|_| holds.len() < 3) {
        holds.push(controller.kill());
        let successor = timeout(milliseconds(0..2000), messages::next(messages::ELECTED)).await;
        victim = successor.ok().and_then(|host| cluster.node_on(host));
    }
}
