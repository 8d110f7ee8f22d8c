//! From a snapshot and a request to a plan. The same input always gives the same plan.

mod band;
mod bound;
mod market;
mod model;
mod obstacle;
mod order;
mod outcome;
mod placement;
mod polish;
mod rules;
mod search;
mod solve;
mod start;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use kring_wire::ids::BrokerId;

use self::band::{Band, EPSILON};
use self::model::Model;
pub use self::obstacle::Obstacle;
pub use self::outcome::Outcome;
use self::placement::Placement;
use self::start::Start;
use super::file::FileError;
use super::goals::Goal;
use super::snapshot::Snapshot;

/// Measured rates waver, so a plan for them aims at this share of the target.
const AIM: f64 = 0.75;
/// A gain is a fall in the gap between the busiest and the idlest broker, over the mean load.
/// One below this counts only if it meets the target on exact rates.
const LEAST_GAIN: f64 = 0.005;
/// A gain of 1% may copy up to this many percent of all that is stored.
const DEAREST_GAIN: f64 = 10.0;

#[derive(Clone, Debug)]
pub struct Request {
    pub goals: Vec<Goal>,
    /// The imbalance, `1 - min/max`, to reach on each goal.
    pub target: f64,
    /// The most bytes to copy.
    pub max_bytes: Option<u64>,
    /// Brokers to empty, besides those that the snapshot marks.
    pub drain: BTreeSet<BrokerId>,
    pub excluded_topics: BTreeSet<String>,
    /// Partitions that stay as they are, by topic and number.
    pub pinned: BTreeSet<(String, i32)>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            goals: vec![Goal::INGRESS, Goal::EGRESS],
            target: 0.02,
            max_bytes: None,
            drain: BTreeSet::new(),
            excluded_topics: BTreeSet::new(),
            pinned: BTreeSet::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Snapshot(#[from] FileError),
    #[error("name at least one goal, and each only once")]
    Goals,
    #[error("the target is {0}; it must be at least 0 and below 1, such as 0.02 for 2%")]
    Target(f64),
    #[error("there is no broker {0} to drain")]
    UnknownBroker(BrokerId),
    #[error("there is no topic {0:?} to exclude")]
    UnknownTopic(String),
    #[error("every broker is drained, cordoned or down")]
    NoBrokers,
}

impl Request {
    fn validate(&self, snapshot: &Snapshot) -> Result<(), RequestError> {
        let names: BTreeSet<_> = self.goals.iter().map(|goal| goal.name).collect();
        if names.is_empty() || names.len() < self.goals.len() {
            return Err(RequestError::Goals);
        }
        if !(0.0..1.0).contains(&self.target) {
            return Err(RequestError::Target(self.target));
        }
        let unknown =
            self.drain.iter().find(|&&id| snapshot.brokers.iter().all(|broker| broker.id != id));
        unknown.map_or(Ok(()), |&id| Err(RequestError::UnknownBroker(id)))
    }
}

impl Snapshot {
    /// `1 - min/max` of load over capacity, among the brokers that take replicas.
    /// Window 0 is the longest.
    pub fn imbalance(&self, goal: Goal, window: usize) -> Result<f64, FileError> {
        self.validate()?;
        let model = Model::new(self, &Request { goals: Vec::new(), ..Request::default() });
        let axis = model.axis(goal, window);
        Ok(model.imbalance(&axis, &axis.sum(&model.homes())))
    }
}

pub fn plan(snapshot: &Snapshot, request: &Request) -> Result<Outcome, RequestError> {
    let mut outcome = search(snapshot, request)?;
    outcome.plan.drained.clone_from(&request.drain);
    Ok(outcome)
}

fn search(snapshot: &Snapshot, request: &Request) -> Result<Outcome, RequestError> {
    snapshot.validate()?;
    request.validate(snapshot)?;
    let model = Model::new(snapshot, request);
    if model.open.is_empty() {
        return Err(RequestError::NoBrokers);
    }
    let (target, budget) = (Band::new(request.target), request.max_bytes.unwrap_or(u64::MAX));
    let start = Start::new(&model, budget);
    let mut obstacles: Vec<_> = obstacle::stuck(&model, &start).collect();
    if gap(&model, &start.placement, target, 0) == 0.0 {
        return Ok(Outcome::new(
            &model,
            &start.placement,
            request.target,
            start.required_bytes,
            obstacles,
        ));
    }

    let wavering = snapshot.estimated || snapshot.windows() > 1;
    let aim = if wavering { Band::new(AIM * request.target) } else { target };
    let solution = solve::solve(&model, &start, target, aim, budget);
    let mut end = &solution.placement;
    let missed = |end: &Placement, goal: usize| {
        target.gap(&model, &model.axes[goal], &end.loads[goal]) > 0.0
    };
    let out_of_reach =
        (0..model.axes.len()).filter(|&goal| solution.out_of_reach[goal] && missed(end, goal));
    obstacles.extend(out_of_reach.map(|goal| obstacle::diagnose(&model, end, goal, target)));
    if (0..model.axes.len()).any(|goal| missed(end, goal)) {
        obstacles.extend(solution.wanted_bytes.map(|wanted| Obstacle::Budget { budget, wanted }));
    }
    if let Some(objection) = objection(&model, &start.placement, end, target, wavering) {
        obstacles.push(objection);
        end = &start.placement;
    }
    let bound_bytes = solution.bound_bytes.max(start.required_bytes);
    Ok(Outcome::new(&model, end, request.target, bound_bytes, obstacles))
}

/// The goals' gaps together, in one window.
fn gap(model: &Model, placement: &Placement, band: Band, window: usize) -> f64 {
    let axes = model.axes.iter().map(|axis| model.axis(axis.goal, window));
    axes.map(|axis| band.gap(model, &axis, &axis.sum(&placement.hosts))).sum()
}

/// A reason to do no more than the hard rules demand.
fn objection(
    model: &Model,
    start: &Placement,
    end: &Placement,
    target: Band,
    wavering: bool,
) -> Option<Obstacle> {
    if start.hosts == end.hosts {
        return None;
    }
    let gaps = |band, window| (gap(model, start, band, window), gap(model, end, band, window));
    let (before, after) = gaps(target, 0);
    let (bytes, gain) = (end.bytes.saturating_sub(start.bytes), before - after);
    // Coarse partitions can overshoot the target, and that is gained too.
    let (wide, narrow) = gaps(Band::new(0.0), 0);
    let slight = gain < LEAST_GAIN && (wavering || after > 0.0);
    let dear =
        bytes as f64 > DEAREST_GAIN * gain.max(wide - narrow) * model.snapshot.stored_bytes();
    // Where to put the replicas that must move anyway is a free choice.
    if (slight || dear) && (bytes > 0 || start.bytes == 0) {
        return Some(Obstacle::TooLittleGain { bytes, gain: gain.max(0.0) });
    }
    let no_help = |&window: &usize| {
        let (before, after) = gaps(target, window);
        after > 0.0 && after > before - EPSILON
    };
    (1..model.snapshot.windows()).find(no_help).map(|window| Obstacle::OtherWindow { window })
}
