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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Request;

    #[test]
    fn only_the_controller_paces_a_plan_or_starts_an_automatic_one() {
        let id = Uuid::nil();
        let start = |is_automatic| {
            PlanOrder::Start(NewPlan { id, is_automatic, ceiling_bytes_per_sec: 1, steps: vec![] })
        };
        let pace = PlanOrder::Pace { id, bytes_per_sec: 1 };
        let orders = [start(false), PlanOrder::Cancel { id }, start(true), pace];
        assert_eq!(
            orders.map(|it| Request::Plan(it).is_for_operators()),
            [true, true, false, false]
        );
    }
}
