//! How far a plan has come, as `kring balance` shows it.

use kring_wire::ids::BrokerId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::steps::PartitionName;
use crate::metadata::{End, Step};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Of the running plan, or else of the last.
    pub progress: Option<Progress>,
    /// What continuous mode is doing, if it is on, and the bytes left of its hourly budget.
    pub continuous: Option<(String, u64)>,
    pub cordoned: Vec<BrokerId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub id: Uuid,
    pub steps: usize,
    pub done: usize,
    pub skipped: usize,
    pub bytes: u64,
    pub copied_bytes: u64,
    pub bytes_per_sec: u64,
    pub ceiling_bytes_per_sec: u64,
    pub active: Vec<Step<PartitionName>>,
    /// Why active steps cannot go on, a sentence for each.
    pub stalls: Vec<String>,
    pub end: Option<End>,
}
