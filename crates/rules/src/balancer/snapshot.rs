//! A cluster's placement and load at one moment: the planner's whole input.

use std::collections::HashSet;

use kring_wire::ids::BrokerId;
use serde::{Deserialize, Serialize};

use super::file::{self, FileError};

pub const MAX_BROKERS: usize = 1_000;
pub const MAX_REPLICAS: usize = 1_000_000;
const MAX_OTHER_WINDOWS: usize = 8;
/// Of a size or a rate. Sums of a million of these stay far inside an `f64`.
const MAX_AMOUNT: f64 = 1e16;
/// Keeps every sum of sizes inside a `u64`.
const MAX_STORED_BYTES: f64 = 1e19;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The rates were inferred, for instance from the growth of logs, rather than counted.
    pub estimated: bool,
    pub brokers: Vec<Broker>,
    pub partitions: Vec<Partition>,
}

/// A broker without a capacity counts as having the mean of the others'.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    #[serde(default)]
    pub rack: Option<String>,
    /// It is to lose all its replicas.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// It gains nothing, and unless it is drained its partitions stay as they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub down: bool,
    /// The same holds for one that is cordoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_in_bytes_per_sec: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_out_bytes_per_sec: Option<f64>,
    /// The bandwidth of the listener that carries its traffic, which caps both directions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener_bytes_per_sec: Option<f64>,
    /// The room for logs, used and free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_bytes: Option<u64>,
}

/// The rates are those of the longest window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub partition: i32,
    /// The assignment, whose first broker leads.
    pub replicas: Vec<BrokerId>,
    pub size_bytes: u64,
    pub bytes_in_per_sec: f64,
    /// What consumers read, from all replicas together.
    pub bytes_out_per_sec: f64,
    /// The part of `bytes_out_per_sec` that followers serve.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub follower_bytes_out_per_sec: f64,
    /// The same windows for each partition. Where one is missing, the rates above stand in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_windows: Vec<Rates>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub bytes_in_per_sec: f64,
    pub bytes_out_per_sec: f64,
}

fn is_zero(rate: &f64) -> bool {
    *rate == 0.0
}

impl Snapshot {
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let mut document = file::Document::parse(bytes)?;
        let snapshot = Self {
            estimated: document.optional("estimated")?,
            brokers: document.list("brokers")?,
            partitions: document.list("partitions")?,
        };
        snapshot.validate()?;
        Ok(snapshot)
    }

    pub fn to_json(&self) -> String {
        let mut writer = file::Writer::new();
        writer.field("estimated", &self.estimated);
        writer.list("brokers", &self.brokers);
        writer.list("partitions", &self.partitions);
        writer.finish()
    }

    /// How many windows have rates, the longest included.
    pub fn windows(&self) -> usize {
        1 + self.partitions.iter().map(|entry| entry.other_windows.len()).max().unwrap_or(0)
    }

    pub(super) fn stored_bytes(&self) -> f64 {
        self.partitions
            .iter()
            .map(|entry| entry.size_bytes as f64 * entry.replicas.len() as f64)
            .sum()
    }

    pub(super) fn validate(&self) -> Result<(), FileError> {
        if !(1..=MAX_BROKERS).contains(&self.brokers.len()) {
            return Err(FileError::new("brokers", format!("there must be 1 to {MAX_BROKERS}")));
        }
        if self.partitions.iter().map(|entry| entry.replicas.len()).sum::<usize>() > MAX_REPLICAS {
            return Err(FileError::new("partitions", format!("more than {MAX_REPLICAS} replicas")));
        }
        if self.stored_bytes() > MAX_STORED_BYTES {
            return Err(FileError::new(
                "partitions",
                format!("more than {MAX_STORED_BYTES:e} bytes"),
            ));
        }
        let mut ids = HashSet::new();
        for (index, broker) in self.brokers.iter().enumerate() {
            let repeated = (!ids.insert(broker.id)).then(|| "it is listed twice".to_owned());
            if let Some(fault) = repeated.or_else(|| broker.fault()) {
                return Err(FileError::new(format!("brokers[{index}] (id {})", broker.id), fault));
            }
        }
        file::check_partitions(
            &self.partitions,
            |entry| (&entry.topic, entry.partition, &entry.replicas),
            |entry| entry.fault(&ids),
        )
    }
}

impl Broker {
    /// The lesser of the network's capacity in one direction and the listener's.
    pub(super) fn bandwidth(&self, network: Option<f64>) -> Option<f64> {
        network.into_iter().chain(self.listener_bytes_per_sec).reduce(f64::min)
    }

    fn fault(&self) -> Option<String> {
        if self.id.0 < 0 {
            return Some("the id is negative".to_owned());
        }
        [
            ("network_in_bytes_per_sec", self.network_in_bytes_per_sec),
            ("network_out_bytes_per_sec", self.network_out_bytes_per_sec),
            ("listener_bytes_per_sec", self.listener_bytes_per_sec),
            ("disk_bytes", self.disk_bytes.map(|bytes| bytes as f64)),
        ]
        .into_iter()
        .find(|(_, capacity)| capacity.is_some_and(|capacity| !(1.0..=1e19).contains(&capacity)))
        .map(|(field, _)| format!("{field} must be from 1 to 1e19, or left out"))
    }
}

impl Partition {
    /// Window 0 is the longest, and the others follow.
    pub(super) fn rates(&self, window: usize) -> Rates {
        let Self { bytes_in_per_sec, bytes_out_per_sec, .. } = *self;
        let other = window.checked_sub(1).and_then(|index| self.other_windows.get(index));
        other.copied().unwrap_or(Rates { bytes_in_per_sec, bytes_out_per_sec })
    }

    fn fault(&self, brokers: &HashSet<BrokerId>) -> Option<String> {
        if let Some(unknown) = self.replicas.iter().find(|id| !brokers.contains(id)) {
            return Some(format!("replicas names broker {unknown}, which is not in brokers"));
        }
        if self.other_windows.len() > MAX_OTHER_WINDOWS {
            return Some(format!("other_windows has more than {MAX_OTHER_WINDOWS} entries"));
        }
        let windows = self.other_windows.iter();
        [
            ("size_bytes", self.size_bytes as f64),
            ("bytes_in_per_sec", self.bytes_in_per_sec),
            ("bytes_out_per_sec", self.bytes_out_per_sec),
            ("follower_bytes_out_per_sec", self.follower_bytes_out_per_sec),
        ]
        .into_iter()
        .chain(
            windows
                .flat_map(|rates| [rates.bytes_in_per_sec, rates.bytes_out_per_sec])
                .map(|rate| ("a rate in other_windows", rate)),
        )
        .find(|(_, amount)| !(0.0..=MAX_AMOUNT).contains(amount))
        .map(|(field, amount)| format!("{field} is {amount:?}, not from 0 to {MAX_AMOUNT:e}"))
    }
}
