//! A broker that the others would follow comes back with less than it had.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use kring_runtime::clock;
use kring_runtime::control::sleep;
use kring_runtime::simulation::Volume;

use super::{
    PARTITION, acknowledged_batches, acknowledged_end, any_follower, expect_everywhere,
    has_damage_note, leader, state, write_more, write_some,
};
use crate::checkers::{demand, holds_acknowledged_records};
use crate::cluster::Cluster;
use crate::logs::StoredLog;
use crate::node::{Hold, Node};
use crate::workload::Operation;
use crate::{fail, one_in, sleep_ms};

/// The leader crashes, and maybe the others are killed with it. Then its log is spoilt.
pub async fn crash_leader(cluster: &Cluster, crash: fn(&Rc<Node>) -> Hold, spoil: fn(&StoredLog)) {
    write_some(cluster).await;
    let leader = leader(cluster).expect("all are in sync");
    let (kills_all, first) = (fastrand::bool(), crash(leader));
    let others = cluster.others(leader).filter(|_| kills_all).map(Node::kill).collect();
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

/// All are killed, and the leader comes back with a backup from the same run. Nothing on its disks
/// tells of the loss, so it leads, and only its followers can keep the records.
pub async fn hot_backup(cluster: &Rc<Cluster>) {
    write_some(cluster).await;
    let leader = leader(cluster).expect("all are in sync");
    let backups: Vec<_> = leader.volumes.iter().map(|volume| volume.backup()).collect();
    write_some(cluster).await;
    let batches = acknowledged_batches(cluster);
    // The followers learn that these are committed. What follows them may be lost unnoticed.
    write_some(cluster).await;
    cluster.excuse_losses();
    cluster.accept_losses_if_any_are_due();
    let (first, others) = (leader.kill(), cluster.others(leader).map(Node::kill).collect());
    leader.volumes.iter().zip(&backups).for_each(|(volume, backup)| volume.restore(backup));
    return_first(cluster, leader, first, others).await;
    expect_everywhere(cluster, &batches).await;
}

/// With `flush.messages=1`, the power goes everywhere right after an acknowledgement. One follower
/// may have fallen behind before. Nothing that was acknowledged is lost.
pub async fn blackout(cluster: &Cluster) {
    for _ in 0..3 {
        write_some(cluster).await;
        let behind = if one_in(3) { Some(any_follower(cluster).stop().await) } else { None };
        write_more(cluster).await;
        cluster.workload().operate(Operation::DeleteRecords).await;
        let (before, deadline) = (acknowledged_end(cluster), clock::now() + Duration::from_secs(1));
        while acknowledged_end(cluster) == before && clock::now() < deadline {
            sleep(Duration::from_micros(100)).await;
        }
        cluster.brokers.iter().for_each(|broker| drop(broker.cut_power()));
        drop(behind);
    }
}

/// A broker that has no record of the store cannot tell a deleted topic from one that the store
/// has lost. So it keeps the records.
pub async fn unknown_log(cluster: &Cluster) {
    let broker = cluster.any_broker();
    let segment = || {
        let log = StoredLog::find(broker, "scratch-0").pop()?;
        log.volume.inspect(log.segments().first()?, <[u8]>::to_vec)
    };
    demand("writing", async || segment().is_some()).await;
    let hold = broker.stop().await;
    let records = segment().expect("the topic keeps everything");
    let topic_id = || cluster.image().topic_ids.get("scratch").copied();
    let former = topic_id();
    demand("a deletion", async || {
        cluster.workload().operate(Operation::RecreateTopic).await;
        topic_id() != former
    })
    .await;
    broker.volumes.iter().for_each(|volume| volume.remove(Path::new("metadata.sequence")));
    drop(hold);
    cluster.settle().await;
    sleep_ms(500..1000).await;
    if !broker.volumes.iter().any(|&volume| has_file(volume, Path::new(""), &records)) {
        fail("survival", format_args!("broker {} has deleted a log without evidence", broker.id));
    }
}

/// At or below `path`.
fn has_file(volume: Volume, path: &Path, contents: &[u8]) -> bool {
    volume.inspect(path, |bytes| bytes == contents) == Some(true)
        || volume.list(path).iter().any(|name| has_file(volume, &path.join(name), contents))
}

async fn stop_in_turn(cluster: &Cluster, last: &Rc<Node>) -> (Hold, Vec<Hold>) {
    let mut others = Vec::new();
    for other in cluster.others(last) {
        others.push(other.stop().await);
    }
    last.is_suspect.set(true);
    (last.stop().await, others)
}

/// Once the broker is ready, the controller knows what it lacks. The sound copies must then win
/// without an operator.
async fn return_first(cluster: &Cluster, broker: &Node, first: Hold, others: Vec<Hold>) {
    let (before, is_empty) = (state(cluster), StoredLog::find(broker, PARTITION).is_empty());
    drop(first);
    demand("the first broker's start", async || broker.is_ready()).await;
    // A log that is known to be damaged serves on until a sound one is back.
    broker.is_suspect.set(has_damage_note(broker));
    let (id, after) = (broker.id, state(cluster));
    if after.leader.is_some_and(|leader| leader.0 == id) {
        if after.leader_epoch == before.leader_epoch {
            fail("leadership", format_args!("broker {id} leads in the epoch of its last run"));
        }
        if is_empty {
            fail("completeness", format_args!("broker {id} leads {PARTITION} without its log"));
        }
    }
    sleep_ms(0..1000).await;
    drop(others);
    cluster.settle().await;
    demand("healing", async || !has_damage_note(broker)).await;
    cluster.settle().await;
    broker.is_suspect.set(false);
}
