//! Continuous mode: when to plan, and what a plan may touch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kring_config::Config;
use kring_wire::ids::BrokerId;

use super::steps::{PartitionName, steps_of};
use super::{Goal, Request, Snapshot};
use crate::metadata::{Balancing, Image, MAX_REMEMBERED_PARTITIONS, Round, Run, Step};

const HOUR_MS: u64 = 3_600_000;

/// The hysteresis. An imbalance counts once it has been above the threshold in every window for
/// longer than the patience, and plans then aim well below that threshold.
#[derive(Debug, Default)]
pub struct Trigger {
    uneven_since: Option<Instant>,
    planned_at: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    Level,
    /// It is too early to act on this imbalance, or to try again.
    Waiting,
    Due,
}

impl Trigger {
    pub fn check(&mut self, now: Instant, snapshot: &Snapshot, settings: &Config) -> Finding {
        let has_passed = |since: Instant, period| now - since >= period;
        // Even the shortest spike stays in a window for that window's length.
        let window = settings.balancer_windows_seconds.iter().min().map_or(0, |it| *it as u64);
        let lasting = patience(settings) + Duration::from_secs(window);
        let threshold = settings.balancer_threshold;
        let is_uneven = goals(settings).any(|goal| least_imbalance(snapshot, goal) > threshold);
        self.uneven_since = is_uneven.then(|| self.uneven_since.unwrap_or(now));
        let drained = drained(snapshot);
        let must_drain =
            snapshot.partitions.iter().any(|it| it.replicas.iter().any(|id| drained.contains(id)));
        if (must_drain && self.planned_at.is_none_or(|it| has_passed(it, patience(settings))))
            || self.uneven_since.is_some_and(|it| has_passed(it, lasting))
        {
            *self = Self { uneven_since: None, planned_at: Some(now) };
            Finding::Due
        } else if must_drain || is_uneven {
            Finding::Waiting
        } else {
            Finding::Level
        }
    }

    /// For a time in which the load could not be judged.
    pub fn interrupt(&mut self) {
        self.uneven_since = None;
    }
}

pub fn patience(settings: &Config) -> Duration {
    Duration::from_millis(settings.balancer_patience_ms as u64)
}

/// One round of planning, which may take seconds.
#[derive(Debug)]
pub struct Job {
    snapshot: Snapshot,
    request: Request,
    pub ceiling: u64,
    max_steps: usize,
}

impl Job {
    pub fn new(snapshot: Snapshot, image: &Image, settings: &Config, now_ms: u64) -> Self {
        let balancing = &image.balancing;
        let (ceiling, bytes_left) =
            (settings.balancer_throttle as u64, bytes_left(balancing, settings, now_ms));
        let cooling = ended_within(balancing, settings.balancer_cooldown_ms as u64, now_ms);
        let cooling: BTreeSet<_> = (cooling.flat_map(|round| &round.partitions))
            .filter_map(|id| Some((&*image.topics.get(&id.topic)?.name, id.index)))
            .collect();
        let drained = drained(&snapshot);
        let pinned = snapshot.partitions.iter().filter(|it| {
            // A drain does not wait for a cool-down, nor behind a partition that it cannot afford.
            let must_stay = match it.replicas.iter().any(|id| drained.contains(id)) {
                true => it.size_bytes > bytes_left,
                false => cooling.contains(&(&it.topic[..], it.partition)),
            };
            must_stay || it.bytes_in_per_sec >= ceiling as f64
        });
        let request = Request {
            goals: goals(settings).collect(),
            target: settings.balancer_target.min(settings.balancer_threshold),
            max_bytes: Some(bytes_left),
            pinned: pinned.map(|it| (it.topic.clone(), it.partition)).collect(),
            ..Request::default()
        };
        let remembered =
            remembered(balancing, settings, now_ms).map(|round| round.partitions.len());
        let max_steps = MAX_REMEMBERED_PARTITIONS.saturating_sub(remembered.sum());
        Self { snapshot, request, ceiling, max_steps }
    }

    /// The steps to take, or why there are none.
    pub fn run(self) -> Result<Vec<Step<PartitionName>>, String> {
        let outcome = super::plan(&self.snapshot, &self.request).map_err(|it| it.to_string())?;
        let steps = steps_of(&outcome.plan, &self.snapshot, self.ceiling);
        let budget = self.request.max_bytes.unwrap_or(u64::MAX);
        let mut bytes = 0_u64;
        let affordable = |step: &Step<_>| {
            bytes = bytes.saturating_add(step.bytes_to_copy());
            bytes <= budget
        };
        let steps = steps.map_err(|it| it.to_string())?.into_iter();
        let steps: Vec<_> = steps.take(self.max_steps).take_while(affordable).collect();
        if steps.is_empty() {
            let (pinned, moves) = (self.request.pinned.len(), self.max_steps);
            let obstacle =
                outcome.obstacles.first().map(|it| format!(": {it}")).unwrap_or_default();
            return Err(format!(
                "no plan helps, with {budget} bytes and {moves} moves left for this hour, and \
                 {pinned} partitions that must stay{obstacle}"
            ));
        }
        Ok(steps)
    }
}

/// The rounds to store when `run` ends. A step that was begun counts in full.
pub fn remember(balancing: &Balancing, run: &Run, settings: &Config, now_ms: u64) -> Arc<[Round]> {
    let begun = || (0..run.begun).filter_map(|index| balancing.step(index));
    let round = Round {
        run: run.id,
        ended_ms: now_ms,
        bytes: begun().map(Step::bytes_to_copy).fold(0, u64::saturating_add),
        partitions: begun().map(|step| step.partition).collect(),
    };
    // An earlier controller may have stored this round and not the run's end.
    let earlier = remembered(balancing, settings, now_ms).filter(|it| it.run != run.id);
    earlier.cloned().chain([round]).filter(|it| !it.partitions.is_empty()).collect()
}

/// A round counts until an hour after its end, so no hour holds more than the budget.
pub fn bytes_left(balancing: &Balancing, settings: &Config, now_ms: u64) -> u64 {
    let spent = ended_within(balancing, HOUR_MS, now_ms).map(|round| round.bytes);
    spent.fold(settings.balancer_max_bytes_per_hour as u64, u64::saturating_sub)
}

fn remembered<'a>(
    balancing: &'a Balancing,
    settings: &Config,
    now_ms: u64,
) -> impl Iterator<Item = &'a Round> {
    ended_within(balancing, HOUR_MS.max(settings.balancer_cooldown_ms as u64), now_ms)
}

fn ended_within(
    balancing: &Balancing,
    period_ms: u64,
    now_ms: u64,
) -> impl Iterator<Item = &Round> {
    balancing.rounds.iter().filter(move |round| now_ms.saturating_sub(round.ended_ms) < period_ms)
}

fn goals(settings: &Config) -> impl Iterator<Item = Goal> {
    Goal::ALL
        .into_iter()
        .filter(|goal| settings.balancer_goals.iter().any(|name| name == goal.name))
}

fn drained(snapshot: &Snapshot) -> BTreeSet<BrokerId> {
    snapshot.brokers.iter().filter(|broker| broker.drained).map(|broker| broker.id).collect()
}

/// A spike leaves the short window soon after it ends, while the long one still shows it.
fn least_imbalance(snapshot: &Snapshot, goal: Goal) -> f64 {
    let imbalance = |window| snapshot.imbalance(goal, window).unwrap_or(0.0);
    (0..snapshot.windows()).map(imbalance).fold(1.0, f64::min)
}

#[cfg(test)]
mod tests;
