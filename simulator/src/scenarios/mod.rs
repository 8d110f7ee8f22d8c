//! Faults in an order that chance would hardly find. The seed still decides all their timing.

mod balancing;
mod client;
mod controller;
mod damage;
mod followers;
mod requests;
mod restarts;
mod streams;
mod voters;

pub use client::Client;
use std::rc::Rc;

use clap::ValueEnum;
use kring_rules::metadata::PartitionState;
use kring_runtime::simulation;
use kring_wire::BatchHeader;

use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::fail;
use crate::logs::StoredLog;
use crate::node::Node;
use crate::store::StoreKind;

/// A partition of the topic that keeps everything.
const PARTITION: &str = "plain-0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    ShortenedTail,
    FlippedOffset,
    OlderBackup,
    EmptyDirectory,
    RestoredStore,
    DamagedOnlyCopy,
    Impostor,
    Standoff,
    Isolation,
    Deposition,
    StopWithoutStore,
    KilledLeader,
    PowerCut,
    Blackout,
    HotBackup,
    UnknownLog,
    LostFront,
    UnreadableLastCopy,
    DamagedFollower,
    ShiftedBatch,
    FullDisks,
    DivergentStart,
    InterruptedCut,
    RefusedBatch,
    ForgedFollower,
    SmallBudget,
    Drain,
    RolledBackWrite,
    SlowLeader,
    SlowPartition,
    Handover,
    EmptyVoters,
    VoterBlackouts,
}

#[derive(PartialEq, Eq)]
pub enum Ending {
    Healed,
    /// The brokers rightly refuse to start, so there is no cluster left to check.
    Refused,
}

impl Scenario {
    /// Every fourth seed has one, and they take turns.
    pub fn of(seed: u64, store: StoreKind) -> Option<Self> {
        let all = Self::value_variants();
        let scenario = (seed % 4 == 3).then(|| all[(seed / 8 % all.len() as u64) as usize]);
        scenario.filter(|it| {
            store == StoreKind::Quorum || !matches!(it, Self::EmptyVoters | Self::VoterBlackouts)
        })
    }

    pub fn needs_scrubbing(self) -> bool {
        self == Self::DamagedOnlyCopy
    }

    pub fn needs_syncs(self) -> bool {
        matches!(self, Self::Blackout | Self::LostFront | Self::UnreadableLastCopy)
    }

    /// These take the place of what the seed has chosen.
    pub fn settings(self) -> &'static [&'static str] {
        match self {
            Self::LostFront | Self::DamagedFollower => &["log.segment.bytes=1500"],
            Self::UnreadableLastCopy => {
                &["min.insync.replicas=1", "log.flush.offset.checkpoint.interval.ms=300"]
            }
            Self::ShiftedBatch => {
                // A start checks the batches after the last index entry, and would find most.
                &[
                    "log.segment.bytes=1048576",
                    "log.index.interval.bytes=1",
                    "kring.log.scrub.interval.ms=15000",
                ]
            }
            Self::SmallBudget => &["queued.max.request.bytes=1"],
            Self::SlowPartition | Self::Handover => &[
                "kring.shards=1",
                "replica.fetch.max.bytes=300",
                "replica.fetch.response.max.bytes=100000",
                "replica.lag.time.max.ms=30000",
            ],
            Self::Drain => &[
                "kring.balancer.mode=continuous",
                "kring.balancer.goals=replicas",
                "kring.balancer.windows.seconds=2",
                "kring.balancer.patience.ms=3000",
                "kring.balancer.cooldown.ms=1000",
            ],
            _ => &[],
        }
    }
}

pub async fn play(cluster: &Rc<Cluster>, scenario: Scenario) -> Ending {
    cluster.accept_losses_if_any_are_due();
    demand("a start", async || cluster.is_ready()).await;
    simulation::trace(format_args!("scenario: {scenario:?}"));
    match scenario {
        Scenario::ShortenedTail => {
            restarts::crash_leader(cluster, Node::kill, StoredLog::shorten).await
        }
        Scenario::FlippedOffset => {
            restarts::crash_leader(cluster, Node::kill, StoredLog::flip_bit_in_last_offset).await;
        }
        Scenario::OlderBackup => restarts::older_backup(cluster).await,
        Scenario::EmptyDirectory => restarts::empty_directory(cluster).await,
        Scenario::RestoredStore => {
            controller::restored_store(cluster).await;
            return Ending::Refused;
        }
        Scenario::DamagedOnlyCopy => damage::only_copy(cluster).await,
        Scenario::Drain => balancing::drain_and_refill(cluster).await,
        Scenario::EmptyVoters => voters::empty_voters(cluster).await,
        Scenario::VoterBlackouts => voters::blackouts(cluster).await,
        Scenario::Impostor => controller::impostor(cluster).await,
        Scenario::Standoff => controller::standoff(cluster).await,
        Scenario::Isolation => controller::isolation(cluster).await,
        Scenario::Deposition => controller::deposition(cluster).await,
        Scenario::StopWithoutStore => controller::stop_without_store(cluster).await,
        Scenario::KilledLeader => restarts::crash_leader(cluster, Node::kill, |_| {}).await,
        Scenario::PowerCut => restarts::crash_leader(cluster, Node::cut_power, |_| {}).await,
        Scenario::Blackout => restarts::blackout(cluster).await,
        Scenario::HotBackup => restarts::hot_backup(cluster).await,
        Scenario::UnknownLog => restarts::unknown_log(cluster).await,
        Scenario::LostFront => damage::lost_front(cluster).await,
        Scenario::UnreadableLastCopy => damage::unreadable_last_copy(cluster).await,
        Scenario::DamagedFollower => damage::damaged_follower(cluster).await,
        Scenario::ShiftedBatch => damage::shifted_batch(cluster).await,
        Scenario::FullDisks => followers::full_disks(cluster).await,
        Scenario::DivergentStart => followers::divergent_start(cluster).await,
        Scenario::InterruptedCut => followers::interrupted_cut(cluster).await,
        Scenario::RefusedBatch => requests::refused_batch(cluster).await,
        Scenario::ForgedFollower => streams::forged_follower(cluster).await,
        Scenario::RolledBackWrite => streams::rolled_back_write(cluster).await,
        Scenario::Handover => streams::handover(cluster).await,
        Scenario::SlowLeader => streams::slow_leader(cluster).await,
        Scenario::SlowPartition => streams::slow_partition(cluster).await,
        Scenario::SmallBudget => requests::small_budget(cluster).await,
    }
    Ending::Healed
}

/// Of [`PARTITION`], as in the functions below.
fn state(cluster: &Cluster) -> PartitionState {
    let image = cluster.image();
    image.topics[&image.topic_ids["plain"]].partitions[0].clone()
}

fn leader(cluster: &Cluster) -> Option<&Rc<Node>> {
    Some(cluster.broker(state(cluster).leader?.0))
}

fn any_follower(cluster: &Cluster) -> &Rc<Node> {
    let followers: Vec<_> = cluster.others(leader(cluster).expect("all are in sync")).collect();
    followers[fastrand::usize(..followers.len())]
}

fn log_on(broker: &Node) -> StoredLog {
    StoredLog::find(broker, PARTITION).pop().expect("every broker has a replica")
}

fn has_damage_note(broker: &Node) -> bool {
    StoredLog::find(broker, PARTITION).iter().any(|log| !log.files("damage.txt").is_empty())
}

fn acknowledged_batches(cluster: &Cluster) -> Vec<BatchHeader> {
    let (mut batches, end) = (log_on(cluster.any_broker()).batches(), acknowledged_end(cluster));
    batches.retain(|batch| batch.base_offset.0 < end);
    batches
}

/// For a scenario that excuses what clients see meanwhile: in the end, every replica has `batches`.
async fn expect_everywhere(cluster: &Cluster, batches: &[BatchHeader]) {
    cluster.settle().await;
    if let Some(broker) =
        cluster.brokers.iter().find(|it| !log_on(it).batches().starts_with(batches))
    {
        fail("survival", format_args!("broker {} has lost records of {PARTITION}", broker.id));
    }
}

fn acknowledged_end(cluster: &Cluster) -> i64 {
    cluster.workload().acknowledged_offsets().get(&("plain".into(), 0)).copied().unwrap_or(0)
}

/// Waits until all are in sync, and [`PARTITION`] has some more records.
async fn write_some(cluster: &Cluster) {
    cluster.settle().await;
    write_more(cluster).await;
}

async fn write_more(cluster: &Cluster) {
    let wanted = acknowledged_end(cluster) + 10;
    demand("writing", async || acknowledged_end(cluster) >= wanted).await;
}
