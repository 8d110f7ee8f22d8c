//! Orders about the balancer's plans. Each names its plan, so that a repeated one does no harm.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::balancer::steps::PartitionName;
use crate::metadata::Step;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PlanOrder {
    Start(NewPlan),
    Pace { id: Uuid, bytes_per_sec: u64 },
    Cancel { id: Uuid },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewPlan {
    pub id: Uuid,
    pub is_automatic: bool,
    pub ceiling_bytes_per_sec: u64,
    pub steps: Vec<Step<PartitionName>>,
}
