//! Crashes and freezes.

use std::rc::Rc;

use futures_util::future::join_all;
use kring_runtime::control::timeout;
use tokio::sync::oneshot;

use super::last;
use crate::broker::{Broker, Hold};
use crate::cluster::Cluster;
use crate::{messages, milliseconds};

pub type Crash = fn(&Rc<Broker>) -> Hold;

/// Crashes the broker right before one of its next writes, syncs or renames, if it makes one.
pub async fn crash_in_disk_call(victim: &Rc<Broker>, crash: Crash) -> Option<Hold> {
    let volume = fastrand::choice(&victim.volumes).expect("a broker has a disk");
    let (broker, (sender, crashed)) = (Rc::clone(victim), oneshot::channel());
    volume.set_trap(fastrand::u32(..40), move || drop(sender.send(crash(&broker))));
    let hold = timeout(milliseconds(1000..2000), crashed).await;
    volume.clear_trap();
    hold.ok()?.ok()
}

/// All crash at once, and come back one by one.
pub async fn crash_all(cluster: &Cluster, crash: Crash) {
    let holds: Vec<_> = cluster.brokers.iter().map(crash).collect();
    join_all(holds.into_iter().map(last)).await;
}

pub async fn freeze(victim: &Broker) {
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
        victim = successor.ok().and_then(|host| cluster.broker_on(host));
    }
}
