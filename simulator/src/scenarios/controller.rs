//! Scenarios about who is a member, and who is the controller.

use std::any::Any;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use kring::controller::ControlError;
use kring::server::ServeError;
use kring_runtime::control::{sleep, timeout};
use kring_runtime::simulation::{self, Link};

use super::write_some;
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::faults::Outage;
use crate::logs::StoredLog;
use crate::node::Node;
use crate::settings::{SESSION_TIMEOUT_MS, STORE_TIMEOUT_MS};
use crate::store::Store;
use crate::workload::Operation;
use crate::{fail, messages, sleep_ms};

/// Identity: a live broker keeps its id against a second process, which gives up.
pub async fn impostor(cluster: &Cluster) {
    let owner = cluster.any_broker();
    let (impostor, starts) = (Node::start(owner.id, 99, &cluster.settings), owner.starts.get());
    if fastrand::bool() {
        // A firewall makes the owner look dead.
        simulation::set_link(impostor.host, owner.host, Link::Refusing);
    }
    let is_duplicate = |it: &_| matches!(it, ServeError::Control(ControlError::DuplicateId { .. }));
    impostor.expects_refusal.set(Some(is_duplicate));
    demand("a refusal", async || impostor.refusals.get() > 0 || impostor.is_ready()).await;
    if impostor.is_ready() || owner.starts.get() != starts {
        fail("identity", format_args!("broker {} has lost its id", owner.id));
    }
    std::mem::forget(impostor.kill());
}

/// Succession: candidates that reach the store, but not each other, do not take turns as controller.
pub async fn standoff(cluster: &Cluster) {
    cluster.settle().await;
    let cut_off = |one: &Rc<Node>| Outage::between(one.host, cluster.others(one).map(|it| it.host));
    let outages: Vec<_> = match &cluster.store {
        Store::ZooKeeper(..) => cluster.brokers.iter().map(cut_off).collect(),
        Store::Quorum(quorum) => {
            let leader = cluster.controller().expect("all are in sync");
            let rival =
                quorum.voters.iter().find(|it| it.id != leader.id).expect("there are three");
            vec![Outage::between(leader.host, [rival.host])]
        }
    };
    let (_, before) = cluster.store.election();
    // The last of three has taken its turn by then, and none may have another for three timeouts.
    sleep(Duration::from_millis(4 * SESSION_TIMEOUT_MS)).await;
    let elections = cluster.store.election().1 - before;
    if elections >= 3 {
        fail("succession", format_args!("{elections} controllers were elected"));
    }
    drop(outages);
}

/// Isolation: a controller without its store resigns when its timeout has passed.
pub async fn isolation(cluster: &Cluster) {
    sleep_ms(1000..2000).await;
    demand("an election", async || cluster.controller().is_some()).await;
    sleep_ms(200..400).await;
    let resigned = messages::next(messages::RESIGNED);
    let _outage: Box<dyn Any> = match &cluster.store {
        Store::ZooKeeper(..) => cluster.store.stop(),
        Store::Quorum(_) => {
            let leader = cluster.controller().expect("it is elected");
            Box::new(Outage::between(leader.host, cluster.store.hosts()))
        }
    };
    // ZooKeeper's client gives the session up only later, which would end the term too.
    let resigned = timeout(Duration::from_millis(STORE_TIMEOUT_MS * 6 / 5), resigned);
    if tokio::join!(resigned, cluster.workload().operate(Operation::Reassign)).0.is_err() {
        fail("isolation", format_args!("the controller has not resigned"));
    }
}

/// Deposition: a controller that is replaced while it reads the tree makes no use of what it has
/// read, which may be of two states.
pub async fn deposition(cluster: &Cluster) {
    cluster.settle().await;
    let elected = messages::next(messages::ELECTED);
    cluster.controller().expect("all are in sync").kill();
    let deposed = cluster.node_on(elected.await).expect("a controller is a node");
    let process = deposed.process().expect("it has just logged");
    sleep(Duration::from_micros(fastrand::u64(..2000))).await;
    process.freeze();
    messages::next(messages::LOADED).await;
    sleep_ms(0..100).await;
    let (resigned, loaded) = (messages::next(messages::RESIGNED), messages::next(messages::LOADED));
    process.thaw();
    tokio::select! {
        biased;
        _ = loaded => fail("deposition", format_args!("broker {} has loaded a successor's tree", deposed.id)),
        _ = resigned => {}
    }
}

/// A broker stops when it is told to, although nobody can take its partitions.
pub async fn stop_without_store(cluster: &Cluster) {
    let _outage = cluster.store.stop();
    cluster.any_broker().stop().await;
}

/// Restoration: a store from a backup never admits a broker that has seen more, however many writes
/// it gets, and that broker keeps its logs.
pub async fn restored_store(cluster: &Cluster) {
    write_some(cluster).await;
    let absent = cluster.any_broker();
    let hold = absent.stop().await;
    let restore = cluster.store.back_up();
    cluster.workload().operate(Operation::RecreateTopic).await;
    sleep_ms(500..1000).await;
    let mut others = Vec::new();
    for other in cluster.others(absent) {
        others.push(other.stop().await);
        let is_too_old =
            |it: &_| matches!(it, ServeError::Control(ControlError::StoreTooOld { .. }));
        other.expects_refusal.set(Some(is_too_old));
    }
    let names = |broker: &Rc<Node>| StoredLog::all(broker).into_iter().map(|log| log.directory);
    let logs = || cluster.others(absent).flat_map(names).collect::<Vec<PathBuf>>();
    let (before, sequence) = (logs(), cluster.image().version.sequence);
    cluster.excuse_losses();
    cluster.is_store_restored.set(true);
    restore();
    drop((hold, others));
    // Each restart of the broker that knows no better adds writes to the store.
    while cluster.image().version.sequence <= sequence {
        demand("a start", async || absent.is_ready()).await;
        absent.kill();
    }
    sleep_ms(1500..2500).await;
    if cluster.others(absent).any(|other| other.is_ready()) || logs() != before {
        fail("restoration", format_args!("a broker has followed a store from a backup"));
    }
    if cluster.others(absent).all(|other| other.refusals.get() > 0) {
        simulation::reached("store: a restored store was refused");
    }
}
