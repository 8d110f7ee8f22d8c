//! A broker that the others would follow comes back with less than it had.

use std::rc::Rc;

use super::{PARTITION, leader, write_some};
use crate::broker::{Broker, Hold};
use crate::checkers::{demand, holds_acknowledged_records};
use crate::cluster::Cluster;
use crate::logs::StoredLog;
use crate::sleep_ms;

/// After `kill -9` of the leader, or of all brokers, its last segment is spoilt.
pub async fn spoil_leader(cluster: &Cluster, spoil: fn(&StoredLog)) {
    write_some(cluster).await;
    let leader = leader(cluster).expect("all are in sync");
    let (kills_all, first) = (fastrand::bool(), leader.kill());
    let others = cluster.others(leader).filter(|_| kills_all).map(Broker::kill).collect();
    leader.is_suspect.set(true);
    StoredLog::find(leader, PARTITION).iter().for_each(spoil);
    return_first(cluster, leader, first, others).await;
}

/// The broker that stopped last comes back first, with its directories from an earlier run.
pub async fn older_backup(cluster: &Cluster) {
    write_some(cluster).await;
    let last = cluster.any_broker();
    let hold = last.stop().await;
    let backups: Vec<_> = last.volumes.iter().map(|volume| volume.backup()).collect();
    drop(hold);
    write_some(cluster).await;
    let (first, others) = stop_in_turn(cluster, last).await;
    last.volumes.iter().zip(&backups).for_each(|(volume, backup)| volume.restore(backup));
    return_first(cluster, last, first, others).await;
}

/// The same with empty directories, and the default `min.insync.replicas` of 1.
pub async fn empty_directory(cluster: &Cluster) {
    write_some(cluster).await;
    // Groups go on committing to the last broker alone. The producers' records are on all three.
    cluster.workload().pause().await;
    cluster.excuse_losses();
    let last = cluster.any_broker();
    let (first, others) = stop_in_turn(cluster, last).await;
    last.volumes.iter().for_each(|volume| volume.wipe());
    return_first(cluster, last, first, others).await;
    cluster.brokers.iter().for_each(|broker| holds_acknowledged_records(cluster, broker));
    cluster.workload().resume();
}

async fn stop_in_turn(cluster: &Cluster, last: &Rc<Broker>) -> (Hold, Vec<Hold>) {
    let mut others = Vec::new();
    for other in cluster.others(last) {
        others.push(other.stop().await);
    }
    last.is_suspect.set(true);
    (last.stop().await, others)
}

/// The sound copies must win without an operator.
async fn return_first(cluster: &Cluster, broker: &Broker, first: Hold, others: Vec<Hold>) {
    drop(first);
    demand("the first broker's start", async || broker.is_ready()).await;
    sleep_ms(0..1000).await;
    drop(others);
    cluster.settle().await;
    broker.is_suspect.set(false);
}
