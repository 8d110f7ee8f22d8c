//! The invariants that no client can see. Those that one can are in `workload::checkers`.

mod replicas;
mod store;

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use kring::controller::ControlError;
use kring::server::ServeError;
use kring::store::StoreError;
use kring_runtime::{clock, control};
pub use replicas::holds_acknowledged_records;

use crate::cluster::Cluster;
use crate::node::Node;
use crate::{fail, sleep_ms};

const PATIENCE: Duration = Duration::from_secs(30);

pub fn start(cluster: &Rc<Cluster>) {
    let states = store::watch(cluster);
    control::spawn(store::publication(Rc::clone(cluster), Rc::clone(&states)));
    control::spawn(replicas::watch(Rc::clone(cluster), states));
}

/// Call it when the cluster has healed, and its clients have stopped.
pub async fn finish(cluster: &Cluster) {
    let deadline = clock::now() + PATIENCE;
    while let Err(difference) = replicas::are_all_equal(cluster) {
        if clock::now() > deadline {
            fail("agreement", format_args!("{difference}"));
        }
        sleep_ms(300..600).await;
    }
}

/// Progress: `condition` comes to hold.
pub async fn demand(what: impl Display, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = clock::now() + PATIENCE;
    while !condition().await {
        if clock::now() > deadline {
            fail("progress", format_args!("{what} has taken more than {PATIENCE:?}"));
        }
        sleep_ms(50..200).await;
    }
}

/// A node gives up only if its disks fail, or if it cannot reach the store to start.
pub fn exit_has_a_cause(broker: &Node, error: &ServeError) {
    if broker.expects_refusal.get().is_some_and(|is_expected| is_expected(error)) {
        return broker.refusals.update(|refusals| refusals + 1);
    }
    let has_cause = match error {
        ServeError::NoDirectoryLeft(_)
        | ServeError::Unflushed
        | ServeError::Storage(_)
        | ServeError::Directory(_)
        | ServeError::Control(ControlError::Store(StoreError::File { .. })) => {
            broker.has_bad_disk.get()
        }
        ServeError::Control(ControlError::Store(
            StoreError::Unreachable { .. }
            | StoreError::NoQuorum { .. }
            | StoreError::Interrupted { .. },
        )) => true,
        _ => false,
    };
    if !has_cause {
        fail("exit", format_args!("node {} has given up: {error}", broker.id));
    }
}
