//! Damage in the only copy that is in sync.

use std::time::Duration;

use kring_runtime::control::timeout;

use super::{PARTITION, leader, write_some};
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::logs::StoredLog;
use crate::{fail, messages, one_in, sleep_ms};

/// The followers are away when their leader finds damage, and it restarts before they are back.
/// They are eligible or complete, so their records must replace its own, and none may be lost.
pub async fn only_copy(cluster: &Cluster) {
    write_some(cluster).await;
    write_some(cluster).await;
    let leader = leader(cluster).expect("all are in sync");
    let mut followers = Vec::new();
    for follower in cluster.others(leader) {
        followers.push(follower.stop().await);
    }
    leader.is_suspect.set(true);
    cluster.has_lost_a_copy.set(true);
    let found = messages::next(messages::DAMAGED);
    for log in StoredLog::find(leader, PARTITION) {
        log.flip_bit_in_records(&fastrand::choice(log.segments()).expect("it has records"));
    }
    if timeout(Duration::from_secs(10), found).await.is_err() {
        fail("scrubbing", format_args!("broker {} has not found its damage", leader.id));
    }
    sleep_ms(100..500).await;
    if !one_in(4) {
        drop(if fastrand::bool() { leader.kill() } else { leader.stop().await });
        sleep_ms(0..1000).await;
    }
    drop(followers);
    demand("a start", async || cluster.is_ready()).await;
}
