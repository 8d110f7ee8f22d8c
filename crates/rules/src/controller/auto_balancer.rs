//! What follows from the brokers' load reports: the running plan's rate, and in continuous mode new
//! plans. Nothing here is stored, so a new controller starts afresh.

use std::time::{Duration, Instant};

use kring_config::{BalancerMode, Config};
use kring_wire::ids::BrokerId;

use super::loads::{Health, Loads};
use super::progress::progress;
use crate::balancer::continuous::{Finding, Job, Trigger, bytes_left, patience};
use crate::balancer::pacing::{Bounds, Pacer, Reading};
use crate::balancer::status::Status;
use crate::balancer::steps::break_even_rate;
use crate::link::PlanOrder;
use crate::metadata::{Image, Run, Step};

const OLDEST_READING: Duration = Duration::from_secs(3);
/// A check takes a snapshot, whose cost grows with the cluster.
const CHECKS_PER_PATIENCE: u32 = 10;

/// The cluster at one moment.
pub struct Situation<'a> {
    pub now: Instant,
    /// Since 1970.
    pub now_ms: u64,
    pub image: &'a Image,
    pub loads: &'a Loads,
    /// With the cluster-wide overrides.
    pub settings: &'a Config,
}

#[derive(Debug)]
pub enum Action {
    Order(PlanOrder),
    /// Run the job and start its steps, or else call [`AutoBalancer::found_no_plan`].
    Plan(Box<Job>),
}

#[derive(Default)]
pub struct AutoBalancer {
    pacer: Pacer,
    trigger: Trigger,
    check_at: Option<Instant>,
    stalled_since: Option<Instant>,
    /// What continuous mode last found.
    finding: Option<String>,
    /// Why its last attempt moved nothing.
    failure: Option<String>,
}

impl AutoBalancer {
    /// Brokers report this often.
    pub const PERIOD: Duration = Duration::from_secs(1);

    pub fn step(&mut self, situation: &Situation) -> Option<Action> {
        if let Some(run) = situation.image.balancing.running() {
            self.trigger.interrupt();
            (self.finding, self.check_at) = (None, None);
            return self
                .give_up(situation, run)
                .or_else(|| self.pace(situation, run))
                .map(Action::Order);
        }
        self.stalled_since = None;
        for (broker, reading) in situation.readings() {
            reading.into_iter().for_each(|reading| self.pacer.learn(broker, reading));
        }
        let Situation { now, settings, .. } = *situation;
        if settings.balancer_mode != BalancerMode::Continuous {
            self.trigger.interrupt();
            return None;
        }
        if self.check_at.is_some_and(|due| now < due) {
            return None;
        }
        self.check_at =
            Some(now + patience(settings).min(Duration::from_secs(3600)) / CHECKS_PER_PATIENCE);
        self.check(situation).unwrap_or_else(|reason| {
            self.trigger.interrupt();
            (self.finding, self.failure) = (Some(reason), None);
            None
        })
    }

    pub fn found_no_plan(&mut self, reason: String) {
        self.failure = Some(reason);
    }

    pub fn status(&self, situation: &Situation) -> Status {
        let Situation { image, loads, settings, now_ms, .. } = *situation;
        let is_on = settings.balancer_mode == BalancerMode::Continuous;
        let continuous = is_on.then(|| {
            let note = match image.balancing.running() {
                Some(_) => "a plan is running",
                None => self.failure.as_deref().or(self.finding.as_deref()).unwrap_or("measuring"),
            };
            (note.to_owned(), bytes_left(&image.balancing, settings, now_ms))
        });
        let progress = image.balancing.run.as_ref().map(|run| progress(run, image, loads));
        let brokers = image.brokers.keys().copied();
        let cordoned = brokers.filter(|id| image.is_cordoned(*id)).collect();
        Status { progress, continuous, cordoned }
    }

    fn pace(&mut self, situation: &Situation, run: &Run) -> Option<PlanOrder> {
        let as_now = |step: &Step| {
            let measured = situation.loads.ingress(step.partition) as u64;
            Step { bytes_in_per_sec: step.bytes_in_per_sec.max(measured), ..step.clone() }
        };
        let active: Vec<_> = run.active.iter().map(as_now).collect();
        let bounds =
            Bounds { ceiling: run.ceiling_bytes_per_sec, break_even: break_even_rate(&active) };
        let bytes_per_sec = self.pacer.pace(run.bytes_per_sec, bounds, situation.readings());
        (bytes_per_sec != run.bytes_per_sec)
            .then_some(PlanOrder::Pace { id: run.id, bytes_per_sec })
    }

    /// Nobody waits for a plan of continuous mode, so nobody else would cancel one that stalls.
    fn give_up(&mut self, situation: &Situation, run: &Run) -> Option<PlanOrder> {
        let Situation { now, image, loads, settings, .. } = *situation;
        let is_stalled = run.is_automatic && !progress(run, image, loads).stalls.is_empty();
        self.stalled_since = is_stalled.then(|| self.stalled_since.unwrap_or(now));
        (now - self.stalled_since? >= patience(settings))
            .then_some(PlanOrder::Cancel { id: run.id })
    }

    fn check(&mut self, situation: &Situation) -> Result<Option<Action>, String> {
        let Situation { now, now_ms, image, loads, settings } = *situation;
        if image.partitions().any(|(_, state)| state.is_moving()) {
            return Err("waiting for a reassignment to end".into());
        }
        let snapshot = loads.snapshot(now, image, &settings.balancer_drain);
        let snapshot = snapshot.map_err(|reason| reason.to_string())?;
        if let Some(broker) = snapshot.brokers.iter().find(|it| it.down && !it.drained) {
            return Err(format!(
                "broker {} is down; start it, or list it in kring.balancer.drain",
                broker.id
            ));
        }
        let finding = self.trigger.check(now, &snapshot, settings);
        let note = match finding {
            Finding::Level => "the brokers are level",
            Finding::Waiting => "waiting to see whether an imbalance lasts",
            Finding::Due => "planning",
        };
        self.finding = Some(note.into());
        self.failure.take_if(|_| finding != Finding::Waiting);
        let job = || Box::new(Job::new(snapshot, image, settings, now_ms));
        Ok((finding == Finding::Due).then(job).map(Action::Plan))
    }
}

impl Situation<'_> {
    fn readings(&self) -> impl Iterator<Item = (BrokerId, Option<Reading>)> {
        let reading = |broker| {
            let Health { at, produces, produce_p99_us, replica_lag_ms } =
                self.loads.health(broker)?;
            let reading = Reading { produces, produce_p99_us, replica_lag_ms };
            (self.now - at < OLDEST_READING).then_some(reading)
        };
        let live = self.image.brokers.keys().filter(|id| self.image.is_active(**id));
        live.map(move |id| (*id, reading(*id)))
    }
}
