//! Random faults. Each runs as a task, and heals what it has broken before it ends.

mod copies;
mod disks;
mod network;
mod processes;
mod voters;
mod zookeeper;

use std::rc::Rc;
use std::time::Duration;

use kring_runtime::control::{self, TaskSet};
use kring_runtime::{clock, simulation};
pub use network::Outage;
pub use voters::{directory_of_voter, restore_vote};

use crate::cluster::Cluster;
use crate::node::Node;
use crate::store::Store;
use crate::workload::Operation;
use crate::{messages, milliseconds, one_in, sleep_ms};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillInDiskCall,
    KillAll,
    Shutdown,
    Freeze,
    /// Kills each new controller in turn.
    Cascade,
    PowerCut,
    Blackout,
    Split,
    BadLink,
    /// Fetches stall while heartbeats pass.
    Starvation,
    Reset,
    StoreCutOff,
    StoreOutage,
    /// One that only this kind of store has. It is there twice, for the weight of several.
    OfTheStore,
    DiskStall,
    DiskFull,
    /// Logs move between disks while one fills up or its broker is killed.
    DiskMoves,
    DiskFailure,
    DiskLoss,
    Damage,
    Cancellation,
    Operator(Operation),
}

const FAULTS: [Fault; 32] = {
    use Fault::*;
    use Operation::*;
    [
        Kill,
        KillInDiskCall,
        KillAll,
        Shutdown,
        Freeze,
        Cascade,
        PowerCut,
        Blackout,
        Split,
        BadLink,
        Starvation,
        Reset,
        StoreCutOff,
        StoreOutage,
        OfTheStore,
        OfTheStore,
        DiskStall,
        DiskFull,
        DiskMoves,
        DiskFailure,
        DiskLoss,
        Damage,
        Cancellation,
        Operator(Reassign),
        Operator(ThrottledReassign),
        Operator(PreferredElection),
        Operator(ChangeMinInsync),
        Operator(DeleteRecords),
        Operator(RecreateTopic),
        Operator(AddPartitions),
        Operator(MoveBetweenDirectories),
        Operator(DescribeAll),
    ]
};

impl Fault {
    fn is_about_logs(self) -> bool {
        use Fault::*;
        matches!(
            self,
            KillInDiskCall
                | PowerCut
                | DiskStall
                | DiskFull
                | DiskMoves
                | DiskFailure
                | DiskLoss
                | Damage
                | Cancellation
        )
    }
}

/// Starts faults for `time`, and returns when all have healed.
///
/// A seed has only some kinds, so that those meet each other more often than if it had all.
pub async fn inflict(cluster: &Rc<Cluster>, time: Duration) {
    let share = fastrand::u32(2..6);
    let mut kinds: Vec<_> = FAULTS.into_iter().filter(|_| one_in(share)).collect();
    kinds.extend(fastrand::choice(FAULTS));
    if matches!(cluster.store, Store::Quorum(_)) && one_in(2) {
        kinds.push(Fault::OfTheStore);
    }
    let (end, longest_pause_ms) = (clock::now() + time, fastrand::u64(300..1500));
    let mut faults = TaskSet::new();
    sleep_ms(200..1000).await;
    while clock::now() < end {
        let (cluster, fault) = (Rc::clone(cluster), kinds[fastrand::usize(..kinds.len())]);
        faults.spawn(async move {
            let victim = choose_victim(&cluster, fault).await;
            simulation::trace(format_args!("{fault:?}, aimed at node {}", victim.id));
            strike(&cluster, fault, &victim).await;
        });
        sleep_ms(0..longest_pause_ms).await;
    }
    while faults.join_next().await.is_some() {}
    simulation::trace(format_args!("all faults have healed"));
}

/// Any node, the controller, or the next one that does something delicate.
async fn choose_victim(cluster: &Cluster, fault: Fault) -> Rc<Node> {
    use messages::*;
    let chosen = match fastrand::u8(..4) {
        0 => cluster.controller(),
        1 => {
            let moment = fastrand::choice([ELECTED, TRUNCATING, HEALING, RECOVERED]).unwrap();
            let host = control::timeout(milliseconds(0..2000), next(moment)).await.ok();
            control::sleep(Duration::from_micros(fastrand::u64(..3000))).await;
            host.and_then(|host| cluster.node_on(host))
        }
        _ => fastrand::choice(&cluster.nodes),
    };
    let chosen = chosen.filter(|node| node.is_broker() || !fault.is_about_logs());
    Rc::clone(chosen.unwrap_or_else(|| cluster.any_broker()))
}

async fn strike(cluster: &Rc<Cluster>, fault: Fault, victim: &Rc<Node>) {
    match fault {
        Fault::Kill => last(victim.kill()).await,
        Fault::KillInDiskCall => {
            last(processes::crash_in_disk_call(victim, disks::any_volume(victim), Node::kill).await)
                .await
        }
        Fault::KillAll => processes::crash_all(cluster, Node::kill).await,
        Fault::Shutdown => last(victim.stop().await).await,
        Fault::Freeze => processes::freeze(victim).await,
        Fault::Cascade => processes::cascade(cluster).await,
        Fault::PowerCut => copies::cut_power(cluster, victim).await,
        Fault::Blackout => copies::black_out(cluster).await,
        Fault::Split => last(network::split(cluster, victim)).await,
        Fault::BadLink => last(network::bad_link(cluster, victim)).await,
        Fault::Starvation => last(network::starve(cluster, victim)).await,
        Fault::Reset => simulation::reset_connections(victim.host),
        Fault::StoreCutOff => last(Outage::between(victim.host, cluster.store.hosts())).await,
        Fault::StoreOutage => last(cluster.store.stop()).await,
        Fault::OfTheStore => match &cluster.store {
            Store::ZooKeeper(ensemble, _) => zookeeper::strike(ensemble, victim).await,
            Store::Quorum(quorum) => voters::strike(cluster, quorum, victim).await,
        },
        Fault::DiskStall => disks::stall(disks::any_volume(victim)).await,
        Fault::DiskFull => disks::fill(victim).await,
        Fault::DiskMoves => disks::disturb_moves(cluster, victim).await,
        Fault::DiskFailure => copies::destroy(cluster, victim, disks::fail(victim)).await,
        Fault::DiskLoss => copies::destroy(cluster, victim, copies::lose_files(victim)).await,
        Fault::Damage => copies::damage(cluster, victim).await,
        Fault::Cancellation => copies::cancel_move(cluster, victim).await,
        Fault::Operator(operation) => cluster.workload().operate(operation).await,
    }
}

/// Keeps a fault that heals when it is dropped, for less than any timeout or for more than all.
async fn last<T>(fault: T) {
    sleep_ms(if one_in(3) { 0..200 } else { 0..3500 }).await;
    drop(fault);
}
