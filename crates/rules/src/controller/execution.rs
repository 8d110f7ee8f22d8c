//! Carries out the stored plan, in its order.
//!
//! A step is stored as active before its partition changes, and what it does next follows from
//! that partition's state alone. So any controller carries on from any prefix of the writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use kring_wire::ids::{BrokerId, PartitionId};
use tracing::{info, warn};

use super::admin::Room;
use super::draft::Draft;
use crate::balancer::continuous;
use crate::balancer::pacing::Bounds;
use crate::balancer::steps::{PartitionName, break_even_rate, has_room, next_hop};
use crate::link::{NewPlan, PlanOrder, Reply};
use crate::metadata::{
    BalancingChange, Change, End, MAX_STEP_REPLICAS, Overrides, PartitionState, Run,
    STEPS_PER_PAGE, Step,
};

const MAX_STEPS: usize = 100_000;

enum Progress {
    UnderWay,
    Done,
    Skipped,
}

impl Draft<'_> {
    pub fn obey(&mut self, order: PlanOrder) -> Reply {
        let running = |id| self.image.balancing.running().filter(|run| run.id == id).cloned();
        match order {
            PlanOrder::Start(plan) => {
                if let Err(reason) = self.start_plan(plan) {
                    return Reply::PlanRefused(reason);
                }
            }
            PlanOrder::Pace { id, bytes_per_sec } => {
                if let Some(run) = running(id) {
                    let bytes_per_sec =
                        bytes_per_sec.max(floor(&run)).min(run.ceiling_bytes_per_sec);
                    self.store_run(Run { bytes_per_sec, ..run });
                }
            }
            PlanOrder::Cancel { id } => {
                if let Some(run) = running(id) {
                    self.cancel_plan(run);
                }
            }
        }
        self.done()
    }

    fn start_plan(&mut self, plan: NewPlan) -> Result<(), String> {
        let NewPlan { id, is_automatic, ceiling_bytes_per_sec: ceiling, steps } = plan;
        if self.image.balancing.run.as_ref().is_some_and(|run| run.id == id) {
            return Ok(());
        }
        if self.image.balancing.running().is_some() {
            return Err("another plan is running; wait for it, or cancel it".into());
        }
        if steps.len() > MAX_STEPS || ceiling == 0 {
            return Err(format!("a plan has at most {MAX_STEPS} moves, and a throttle above 0"));
        }
        let mut seen = BTreeSet::new();
        let steps = steps.into_iter().map(|step| self.check_step(step, &mut seen));
        let steps: Vec<_> = steps.collect::<Result<_, _>>()?;
        let run = Run {
            id,
            is_automatic,
            ceiling_bytes_per_sec: ceiling,
            steps: steps.len(),
            bytes: steps.iter().map(Step::bytes_to_copy).fold(0, u64::saturating_add),
            ..Run::default()
        };
        info!(moves = run.steps, bytes = run.bytes, is_automatic, "a plan begins");
        self.drop_pages();
        for page in steps.chunks(STEPS_PER_PAGE) {
            self.push(Change::Balancing(BalancingChange::AddPage(page.into())));
        }
        self.store_run(run);
        Ok(())
    }

    /// Ends what is finished, aims the rest at their next hop, and begins what there is room for.
    pub fn advance_plan(&mut self) {
        let Some(mut run) = self.image.balancing.running().cloned() else {
            return self.drop_pages();
        };
        for step in std::mem::take(&mut run.active) {
            match self.drive(&step) {
                Progress::UnderWay => run.active.push(step),
                Progress::Skipped => run.skipped += 1,
                Progress::Done => {
                    run.done += 1;
                    run.done_bytes = run.done_bytes.saturating_add(step.bytes_to_copy());
                }
            }
        }
        self.begin_steps(&mut run);
        run.bytes_per_sec = run.bytes_per_sec.max(floor(&run));
        if run.active.is_empty() {
            self.end_run(run, End::Finished);
        } else {
            self.store_run(run);
        }
    }

    /// Removes the replicas that are still being copied. What has been moved stays moved.
    fn cancel_plan(&mut self, run: Run) {
        for step in &run.active {
            let id = step.partition;
            if !self.image.partition(id).is_some_and(PartitionState::is_moving) {
                continue;
            }
            if let Err(refusal) = self.cancel_move(id) {
                warn!("a move of the cancelled plan goes on: {refusal}");
            } else if self.image.partition(id).is_some_and(|it| step.starts_from(&it.replicas)) {
                // Cancelling keeps the target's order, which may name another preferred leader.
                self.edit(id, |edit| edit.state.replicas.clone_from(&step.from));
            }
        }
        self.end_run(run, End::Cancelled);
    }

    /// An operator who reassigns a partition takes it out of the plan.
    pub fn leave_to_operator(&mut self, id: PartitionId) {
        let Some(run) = self.image.balancing.running() else { return };
        if let Some(index) = run.active.iter().position(|step| step.partition == id) {
            let mut run = run.clone();
            run.active.remove(index);
            run.skipped += 1;
            self.store_run(run);
        }
    }

    fn store_run(&mut self, run: Run) {
        if self.image.balancing.run.as_deref() != Some(&run) {
            self.push(Change::Balancing(BalancingChange::Run(Arc::new(run))));
        }
    }

    fn check_step(
        &self,
        step: Step<PartitionName>,
        seen: &mut BTreeSet<PartitionId>,
    ) -> Result<Step, String> {
        let name = &step.partition;
        let id = self.find_partition(&name.topic, name.index);
        let id = id.map_err(|_| format!("the plan moves {name}, which does not exist"))?;
        let state = self.image.partition(id).expect("the partition was just found");
        let fault = if !seen.insert(id) {
            "is in the plan twice".to_owned()
        } else if step.from.len().max(step.to.len()) > MAX_STEP_REPLICAS {
            format!("has more than {MAX_STEP_REPLICAS} replicas")
        } else if state.is_moving() {
            "is being reassigned".to_owned()
        } else if state.replicas != step.from {
            "has moved since the plan was made; make a new plan".to_owned()
        } else if let Err(refusal) = self.check_replicas(&step.to) {
            format!("cannot move: {refusal}")
        } else if let Some(broker) = step.receivers().find(|id| !self.image.is_active(*id)) {
            format!("cannot move to broker {broker}, which is down")
        } else if let Some(broker) = step.receivers().find(|id| self.image.is_cordoned(*id)) {
            format!("cannot move to broker {broker}, which is cordoned")
        } else {
            return Ok(step.known_as(id));
        };
        Err(format!("{name} {fault}"))
    }

    /// No step overtakes another, so that a plan which stops early has done a prefix.
    fn begin_steps(&self, run: &mut Run) {
        while let Some(step) = self.image.balancing.step(run.begun) {
            let state = self.image.partition(step.partition);
            if !state.is_some_and(|it| !it.is_moving() && it.replicas == step.from) {
                run.skipped += 1;
            } else if has_room(&run.active, step, run.ceiling_bytes_per_sec) {
                run.active.push(step.clone());
            } else {
                return;
            }
            run.begun += 1;
        }
    }

    fn drive(&mut self, step: &Step) -> Progress {
        let id = step.partition;
        loop {
            let Some(state) = self.image.partition(id) else { return Progress::Skipped };
            if state.is_moving() {
                return Progress::UnderWay;
            }
            if state.replicas == step.to {
                break;
            }
            let hop = self.hop(state, &step.to);
            if let Err(refusal) = self.start_move(id, hop, true, &mut Room::new(&self.image)) {
                warn!("skipping a move of the plan: {refusal}");
                return Progress::Skipped;
            }
        }
        let leads = self.edit(id, |edit| {
            let _ = edit.elect_preferred();
            edit.state.leader == step.to.first().copied()
        });
        if leads == Some(true) { Progress::Done } else { Progress::UnderWay }
    }

    /// A replica that is out of sync goes first, then one in the rack of the new replica.
    fn hop(&self, state: &PartitionState, target: &[BrokerId]) -> Vec<BrokerId> {
        let rack = |id: BrokerId| self.image.brokers.get(&id).map(|broker| &broker.rack);
        next_hop(&state.replicas, target, |old, new| {
            (state.isr.contains(&old), rack(old) != new.and_then(rack))
        })
    }

    fn end_run(&mut self, run: Run, end: End) {
        info!(done = run.done, skipped = run.skipped, moves = run.steps, ?end, "a plan has ended");
        if run.is_automatic {
            let settings =
                self.config.with_dynamic(&self.image.default_broker_overrides, &Overrides::new());
            let rounds = continuous::remember(&self.image.balancing, &run, &settings, self.now_ms);
            self.push(Change::Balancing(BalancingChange::Rounds(rounds)));
        }
        self.store_run(Run { active: Vec::new(), end: Some(end), ..run });
        self.drop_pages();
    }

    fn drop_pages(&mut self) {
        if !self.image.balancing.pages.is_empty() {
            self.push(Change::Balancing(BalancingChange::CutPages(0)));
        }
    }
}

fn floor(run: &Run) -> u64 {
    Bounds { ceiling: run.ceiling_bytes_per_sec, break_even: break_even_rate(&run.active) }.floor()
}
