//! Disks that stall, fill up and fail.

use std::rc::Rc;

use futures_util::future::join_all;
use kring_runtime::control::sleep;
use kring_runtime::simulation::{Health, Volume};

use super::last;
use super::processes::crash_in_disk_call;
use crate::cluster::Cluster;
use crate::milliseconds;
use crate::node::Node;
use crate::workload::Operation;

pub fn any_volume(broker: &Node) -> Volume {
    *fastrand::choice(&broker.volumes).expect("a broker has a disk")
}

pub async fn stall(volume: Volume) {
    let time = milliseconds(0..3000);
    volume.stall(time);
    sleep(time).await;
}

pub async fn sicken(victim: &Node, volume: Volume, health: Health) {
    if volume.is_sound() {
        victim.has_bad_disk.set(true);
        volume.set_health(health);
        last(()).await;
        volume.set_health(Health::Sound);
    }
}

/// A broker that starts on a full disk may go without it, until it is started again.
pub async fn fill(victim: &Rc<Node>) {
    let (volume, starts) = (any_volume(victim), victim.starts.get());
    let was_ready = victim.is_ready();
    sicken(victim, volume, Health::Small(volume.used_bytes() + fastrand::u64(..2000))).await;
    if !was_ready || victim.starts.get() != starts {
        victim.stop().await;
    }
}

pub async fn disturb_moves(cluster: &Cluster, victim: &Rc<Node>) {
    let moves = (0..6).map(|_| cluster.workload().operate(Operation::MoveBetweenDirectories));
    let fault = async {
        match fastrand::bool() {
            true => fill(victim).await,
            false => last(crash_in_disk_call(victim, any_volume(victim), Node::kill).await).await,
        }
    };
    tokio::join!(join_all(moves), fault);
}

/// A failed directory stays offline until a restart.
pub async fn fail(victim: &Rc<Node>) {
    sicken(victim, any_volume(victim), Health::Failing(fastrand::u32(1..30))).await;
    if fastrand::bool() {
        victim.kill()
    } else {
        victim.stop().await
    };
}
