//! Carries out a plan on Apache Kafka, from this process and at a fixed rate.

mod calls;
mod interrupt;
mod throttles;

use std::collections::{BTreeMap, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use kring_rules::balancer::Snapshot;
use kring_rules::balancer::status::Progress;
use kring_rules::balancer::steps::{PartitionName, check_catches_up, has_room, next_hop};
use kring_rules::metadata::{End, Step};
use kring_wire::ids::BrokerId;

pub use self::calls::reassignments;
use self::interrupt::Interrupt;
use self::throttles::Throttles;
use super::Fallible;
use super::admin::Admin;
use super::bar::Bar;

const POLL_PERIOD: Duration = Duration::from_millis(250);
/// A broker's metadata lags the controller's by less than this.
const METADATA_DELAY: Duration = Duration::from_secs(10);

struct Active {
    step: Step<PartitionName>,
    /// The assignment that was last asked for.
    hop: Vec<BrokerId>,
    /// The one before that.
    last_hop: Vec<BrokerId>,
    /// When the partition was last where it should be, or on its way there.
    seen_at: Instant,
}

struct Execution<'a> {
    admin: &'a mut Admin,
    racks: BTreeMap<BrokerId, &'a Option<String>>,
    throttles: Throttles,
    waiting: VecDeque<Step<PartitionName>>,
    active: Vec<Active>,
    progress: Progress,
}

pub fn apply(
    admin: &mut Admin,
    mut steps: Vec<Step<PartitionName>>,
    now: &Snapshot,
    throttle: u64,
    bar: &mut Bar,
) -> Fallible<Progress> {
    check_none_is_moving(admin, &steps)?;
    let throttles = Throttles::prepare(admin, &steps, throttle)?;
    for step in &mut steps {
        // Kafka charges the leader's throttle with what it sends to followers that are in sync.
        step.bytes_in_per_sec = step.bytes_in_per_sec.saturating_mul(step.from.len() as u64);
        check_catches_up(step, throttles.lowest_rate)?;
    }
    let progress = Progress {
        steps: steps.len(),
        bytes: steps.iter().map(Step::bytes_to_copy).fold(0, u64::saturating_add),
        bytes_per_sec: throttles.lowest_rate,
        ..Progress::default()
    };
    let racks = now.brokers.iter().map(|broker| (broker.id, &broker.rack)).collect();
    let mut execution =
        Execution { admin, racks, throttles, waiting: steps.into(), active: Vec::new(), progress };
    let outcomes = [execution.run(&Interrupt::catch()?, bar), execution.clean_up()];
    let failures: Vec<_> =
        outcomes.into_iter().filter_map(|it| Some(it.err()?.to_string())).collect();
    if failures.is_empty() { Ok(execution.progress) } else { Err(failures.join("; ").into()) }
}

pub fn check_none_is_moving(admin: &mut Admin, steps: &[Step<PartitionName>]) -> Fallible<()> {
    let moving = reassignments(admin)?;
    match steps.iter().find(|step| moving.contains_key(&step.partition)) {
        Some(step) => Err(format!("{} is being reassigned", step.partition).into()),
        None => Ok(()),
    }
}

impl Execution<'_> {
    fn run(&mut self, interrupt: &Interrupt, bar: &mut Bar) -> Fallible<()> {
        self.throttles.set_rates(self.admin)?;
        while !interrupt.has_come() {
            self.begin_steps()?;
            if self.active.is_empty() {
                self.progress.end = Some(End::Finished);
                return Ok(());
            }
            self.advance()?;
            bar.show(&self.progress);
            thread::sleep(POLL_PERIOD);
        }
        self.progress.end = Some(End::Cancelled);
        Ok(())
    }

    fn begin_steps(&mut self) -> Fallible<()> {
        let mut steps: Vec<_> = self.active.iter().map(|it| it.step.clone()).collect();
        let rate = self.throttles.lowest_rate;
        while let Some(step) = self.waiting.pop_front_if(|next| has_room(&steps, next, rate)) {
            self.throttles.hold(self.admin, &step)?;
            steps.push(step.clone());
            let (hop, last_hop) = (step.from.clone(), step.from.clone());
            self.active.push(Active { step, hop, last_hop, seen_at: Instant::now() });
        }
        Ok(())
    }

    fn advance(&mut self) -> Fallible<()> {
        let moving = reassignments(self.admin)?;
        let placed = calls::placement(self.admin, self.active.iter().map(|it| &it.step.partition))?;
        self.progress.stalls.clear();
        for index in (0..self.active.len()).rev() {
            let Active { step, hop, last_hop, seen_at } = &mut self.active[index];
            let name = &step.partition;
            if let Some(broker) = step
                .receivers()
                .chain(step.to.first().copied())
                .find(|id| !placed.live.contains(id))
            {
                self.progress
                    .stalls
                    .push(format!("{name} waits for broker {broker}, which is down"));
            }
            let is_redirected = moving.get(name).is_some_and(|target| !is_same_set(target, hop));
            let has_arrived = !moving.contains_key(name) && placed.replicas.get(name) == Some(hop);
            if has_arrived || moving.contains_key(name) {
                *seen_at = Instant::now();
            }
            if has_arrived && *hop != step.to {
                let rack = |id| self.racks.get(&id);
                last_hop.clone_from(hop);
                *hop = next_hop(last_hop, &step.to, |old, new| rack(old) != new.and_then(rack));
                calls::reassign(self.admin, name, Some(hop))?;
            } else if has_arrived && calls::elect_preferred(self.admin, name)? {
                self.progress.done += 1;
                self.progress.copied_bytes += step.bytes_to_copy();
                self.end_step(index)?;
            } else if is_redirected || seen_at.elapsed() > METADATA_DELAY {
                self.progress.skipped += 1;
                self.end_step(index)?;
            }
        }
        Ok(())
    }

    fn end_step(&mut self, index: usize) -> Fallible<()> {
        let step = self.active.remove(index).step;
        self.throttles.release(self.admin, &step)
    }

    /// A copy that went on without its throttle would run at full speed, so it is cancelled.
    fn clean_up(&mut self) -> Fallible<()> {
        let cancelled = self.cancel_active();
        self.throttles.remove(self.admin).and(cancelled)
    }

    fn cancel_active(&mut self) -> Fallible<()> {
        let moving = reassignments(self.admin)?;
        let mut outcome = Ok(());
        for Active { step, hop, last_hop, .. } in &self.active {
            let name = &step.partition;
            if moving.get(name).is_some_and(|target| is_same_set(target, hop)) && hop != last_hop {
                // Cancelling keeps the target's order, which may name another preferred leader.
                let cancelled = calls::reassign(self.admin, name, None)
                    .and_then(|()| calls::reassign(self.admin, name, Some(last_hop)));
                outcome = outcome.and(cancelled);
            }
        }
        outcome
    }
}

fn is_same_set(one: &[BrokerId], other: &[BrokerId]) -> bool {
    one.len() == other.len() && one.iter().all(|id| other.contains(id))
}
