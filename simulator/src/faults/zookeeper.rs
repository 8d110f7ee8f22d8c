//! Faults of ZooKeeper.

use kring::store::zookeeper::model::Ensemble;

use super::last;
use crate::node::Node;

pub async fn strike(ensemble: &Ensemble, victim: &Node) {
    match fastrand::bool() {
        true => ensemble.expire(victim.host),
        false => lose_calls(ensemble).await,
    }
}

/// Calls end in a lost connection, and take effect at once, later or never.
async fn lose_calls(ensemble: &Ensemble) {
    ensemble.set_lossiness(fastrand::f64() * 0.3);
    last(()).await;
    ensemble.set_lossiness(0.0);
}
