//! Faults that destroy copies of records.
//!
//! A record survives until `min.insync.replicas` copies of it are destroyed. So one broker at a
//! time loses its copies, and the next only when every replica is in sync again.

use std::rc::Rc;

use kring_runtime::{control, simulation};

use super::disks::any_volume;
use super::last;
use super::processes::{crash_all, crash_in_disk_call};
use crate::cluster::Cluster;
use crate::logs::StoredLog;
use crate::node::Node;
use crate::workload::Operation;
use crate::{one_in, sleep_ms};

/// Says whether `victim` may lose its copies now.
fn begin(cluster: &Cluster, victim: &Node) -> bool {
    if cluster.lacks_a_copy.replace(true) {
        simulation::trace(format_args!("that is left out, since copies are missing already"));
        return false;
    }
    cluster.has_lost_a_copy.set(true);
    victim.is_suspect.set(true);
    true
}

pub async fn destroy(cluster: &Rc<Cluster>, victim: &Rc<Node>, fault: impl Future<Output = ()>) {
    if !begin(cluster, victim) {
        return;
    }
    fault.await;
    let (cluster, victim) = (Rc::clone(cluster), Rc::clone(victim));
    control::spawn(async move {
        while !cluster.is_in_sync().await {
            sleep_ms(300..800).await;
        }
        simulation::trace(format_args!("all copies are in sync again"));
        victim.is_suspect.set(false);
        cluster.lacks_a_copy.set(false);
    });
}

pub async fn cut_power(cluster: &Rc<Cluster>, victim: &Rc<Node>) {
    let cut = async {
        match fastrand::bool() {
            true => last(victim.cut_power()).await,
            false => {
                last(crash_in_disk_call(victim, any_volume(victim), Node::cut_power).await).await
            }
        }
    };
    if cluster.settings.is_synced { cut.await } else { destroy(cluster, victim, cut).await }
}

/// Without syncs it is beyond the promise, and so it is kept rare there.
pub async fn black_out(cluster: &Cluster) {
    if !cluster.settings.is_synced {
        if !one_in(6) {
            return;
        }
        cluster.excuse_losses();
    }
    crash_all(cluster, Node::cut_power).await;
}

/// The broker comes back with an empty disk, a short log, a log less, a damaged journal, or files
/// from a backup.
pub async fn lose_files(victim: &Rc<Node>) {
    let volume = any_volume(victim);
    let backup = volume.backup();
    let mut hold = if fastrand::bool() { victim.kill() } else { victim.stop().await };
    let log = fastrand::choice(StoredLog::all(victim));
    match (fastrand::u8(..5), log) {
        (0, Some(log)) => log.shorten(),
        (1, Some(log)) => log.remove(&log.directory),
        (2, Some(log)) => log.flip_bit_in_journal(),
        (3, _) => {
            // A backup from the last run looks like a crash, which only other replicas can expose.
            let starts = victim.starts.get();
            drop(hold);
            let has_run_again = async || victim.starts.get() > starts && victim.is_ready();
            crate::checkers::demand("a start", has_run_again).await;
            hold = victim.kill();
            simulation::trace(format_args!("restoring {:?}", volume.mount_point()));
            volume.restore(&backup);
        }
        _ => {
            simulation::trace(format_args!("wiping {:?}", volume.mount_point()));
            volume.wipe();
        }
    }
    last(hold).await;
}

/// A bit flips under a running broker. It may never notice, so no other copy is destroyed after it.
pub async fn damage(cluster: &Cluster, victim: &Rc<Node>) {
    let Some(log) = fastrand::choice(StoredLog::all(victim)) else { return };
    if !begin(cluster, victim) {
        return;
    }
    let extension = fastrand::choice([".log", ".log", ".log", "index", ".checkpoint"]).unwrap();
    match fastrand::choice(log.files(extension)) {
        Some(segment) if extension == ".log" => log.flip_bit_in_records(&segment),
        Some(file) => log.flip_bit_anywhere(&file),
        None => {}
    }
    if one_in(3) {
        last(()).await;
        victim.kill();
    }
}

/// Cancelling a move destroys the copies that it has added.
pub async fn cancel_move(cluster: &Rc<Cluster>, victim: &Rc<Node>) {
    let workload = cluster.workload();
    workload.operate(Operation::ThrottledReassign).await;
    sleep_ms(0..1500).await;
    destroy(cluster, victim, workload.operate(Operation::CancelReassignment)).await;
}
