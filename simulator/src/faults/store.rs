//! Faults of ZooKeeper.

use super::last;
use crate::cluster::Cluster;

pub async fn stop(cluster: &Cluster) {
    cluster.store.stop();
    last(()).await;
    cluster.store.resume();
}

/// Calls end in a lost connection, and take effect at once, later or never.
pub async fn lose_calls(cluster: &Cluster) {
    cluster.store.set_lossiness(fastrand::f64() * 0.3);
    last(()).await;
    cluster.store.set_lossiness(0.0);
}
