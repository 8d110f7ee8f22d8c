//! Faults in an order that chance would hardly find. The seed still decides all their timing.

mod controller;
mod damage;
mod restarts;

use std::rc::Rc;

use kring_runtime::simulation;

use crate::broker::Broker;
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::logs::StoredLog;

/// A partition of the topic that keeps everything.
const PARTITION: &str = "plain-0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

#[derive(PartialEq, Eq)]
pub enum Ending {
    Healed,
    /// The brokers rightly refuse to start, so there is no cluster left to check.
    Refused,
}

impl Scenario {
    const ALL: [Self; 9] = [
        Self::ShortenedTail,
        Self::FlippedOffset,
        Self::OlderBackup,
        Self::EmptyDirectory,
        Self::RestoredStore,
        Self::DamagedOnlyCopy,
        Self::Impostor,
        Self::Standoff,
        Self::Isolation,
    ];

    /// Every fourth seed has one, and they take turns.
    pub fn of(seed: u64) -> Option<Self> {
        (seed % 4 == 3).then(|| Self::ALL[(seed / 4 % Self::ALL.len() as u64) as usize])
    }

    /// It destroys copies itself, so no fault before it may.
    pub fn needs_sound_cluster(self) -> bool {
        !matches!(self, Self::Impostor | Self::Standoff | Self::Isolation)
    }

    pub fn needs_scrubbing(self) -> bool {
        self == Self::DamagedOnlyCopy
    }
}

pub async fn play(cluster: &Rc<Cluster>, scenario: Scenario) -> Ending {
    cluster.accept_losses_if_any_are_due();
    demand("a start", async || cluster.is_ready()).await;
    simulation::trace(format_args!("scenario: {scenario:?}"));
    match scenario {
        Scenario::ShortenedTail => restarts::spoil_leader(cluster, StoredLog::shorten).await,
        Scenario::FlippedOffset => {
            restarts::spoil_leader(cluster, StoredLog::flip_bit_in_last_offset).await;
        }
        Scenario::OlderBackup => restarts::older_backup(cluster).await,
        Scenario::EmptyDirectory => restarts::empty_directory(cluster).await,
        Scenario::RestoredStore => {
            controller::restored_store(cluster).await;
            return Ending::Refused;
        }
        Scenario::DamagedOnlyCopy => damage::only_copy(cluster).await,
        Scenario::Impostor => controller::impostor(cluster).await,
        Scenario::Standoff => controller::standoff(cluster).await,
        Scenario::Isolation => controller::isolation(cluster).await,
    }
    Ending::Healed
}

fn leader(cluster: &Cluster) -> Option<&Rc<Broker>> {
    let image = cluster.image();
    Some(cluster.broker(image.topics[&image.topic_ids["plain"]].partitions[0].leader?.0))
}

fn acknowledged_end(cluster: &Cluster) -> i64 {
    cluster.workload().acknowledged_offsets().get(&("plain".into(), 0)).copied().unwrap_or(0)
}

/// Waits until all are in sync, and [`PARTITION`] has some more records.
async fn write_some(cluster: &Cluster) {
    cluster.settle().await;
    let wanted = acknowledged_end(cluster) + 10;
    demand("writing", async || acknowledged_end(cluster) >= wanted).await;
}
