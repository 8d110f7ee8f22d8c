//! What operators ask for by writing to the store themselves.

use std::sync::Arc;

use kring_rules::link::SettingsOf;
use kring_rules::metadata::Overrides;
use kring_wire::ids::BrokerId;
use serde::Deserialize;

/// An order, as of one edit.
#[derive(Clone, Debug, PartialEq)]
pub struct AdminOrder {
    /// Where the operator wrote it.
    pub path: String,
    /// The error says why the order cannot be read.
    pub instruction: Result<Instruction, String>,
    /// Differs for each edit.
    pub(super) revision: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    DeleteTopic(String),
    Move(Vec<PartitionOrder>),
    ElectPreferred(Vec<PartitionOrder>),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PartitionOrder {
    pub topic: Arc<str>,
    pub partition: i32,
    #[serde(default)]
    pub replicas: Vec<BrokerId>,
}

#[derive(Debug)]
pub struct ConfigOrder {
    /// Where the operator wrote it.
    pub path: String,
    pub of: SettingsOf,
    /// The error says why the settings cannot be read.
    pub overrides: Result<Overrides, String>,
}
