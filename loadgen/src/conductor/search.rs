//! Finds the highest rate that holds a p99 limit. Each step is a whole trial at a fixed rate, so
//! none inherits a backlog from the one before.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::trial::Trial;
use super::{Site, progress};
use crate::input::values::MAX_RATE;
use crate::input::workload::{Search, Workload};
use crate::results::Outcome;
use crate::results::run::{Run, SearchStep};
use crate::units;

const MAX_STEPS: usize = 30;
const MAX_DESCENTS: usize = 8;
/// A rate that held for a step may not hold for the whole run. Then it is lowered and tried again.
const FULL_RUNS: usize = 3;
const LOWERING: f64 = 0.85;

#[derive(Default)]
struct Bracket {
    held: Option<f64>,
    missed: Option<f64>,
    steps: usize,
}

impl Bracket {
    fn next(&self, search: &Search) -> Option<f64> {
        // The strides grow, in case the start was a poor guess.
        let stride = search.stride.powi(self.steps as i32).min(2.0);
        let rate = match (self.held, self.missed) {
            (None, None) => search.start,
            (Some(held), None) => held * stride,
            (None, Some(missed)) if self.steps <= MAX_DESCENTS => missed / stride,
            (Some(held), Some(missed)) if missed > held * (1.0 + search.precision) => {
                (held * missed).sqrt()
            }
            _ => return None,
        };
        (self.steps < MAX_STEPS && rate <= MAX_RATE).then_some(rate)
    }

    fn record(&mut self, rate: f64, held: bool) {
        *(if held { &mut self.held } else { &mut self.missed }) = Some(rate);
        self.steps += 1;
    }
}

struct Searcher<'a> {
    site: &'a Site<'a>,
    search: Search,
    steps: Vec<SearchStep>,
    /// Set if the last rate that was missed was too much for the generator.
    generator_doubt: Option<String>,
}

pub async fn run(site: &Site<'_>, search: Search) -> Result<Run> {
    let mut searcher = Searcher { site, search, steps: Vec::new(), generator_doubt: None };
    let mut run = searcher.explore().await?;
    run.doubts.extend(
        searcher
            .generator_doubt
            .map(|doubt| format!("the cluster may hold more, because at a higher rate {doubt}")),
    );
    run.search = searcher.steps;
    Ok(run)
}

impl Searcher<'_> {
    async fn explore(&mut self) -> Result<Run> {
        let whole = &self.site.job.workload;
        let mut step =
            Workload { duration: self.search.step, events: Vec::new(), ..Workload::clone(whole) };
        let steps_are_whole = step == **whole;
        let mut best = None;
        let (mut bracket, mut rate) = (Bracket::default(), self.search.start);
        let mut last = loop {
            let (outcome, held) = self.judge_rate(Arc::new(step.clone()), rate).await?;
            if self.must_stop(&outcome) {
                return Ok(outcome.run);
            }
            bracket.record(rate, held);
            if !steps_are_whole {
                // The brokers are warm after the first step.
                step.warmup = whole.warmup.min(step.duration / 5).min(Duration::from_secs(5));
            } else if held {
                best = Some(outcome.run.clone());
            }
            match bracket.next(&self.search) {
                Some(next) => rate = next,
                None => break outcome.run,
            }
        };
        if let Some(best) = best {
            return Ok(best);
        }
        let rates = std::iter::successors(bracket.held, |rate| Some(rate * LOWERING));
        for rate in rates.take(FULL_RUNS) {
            let (outcome, held) = self.try_rate(whole.clone(), rate).await?;
            // Events change the cluster, so a run with them cannot be repeated.
            if held || self.must_stop(&outcome) || !whole.events.is_empty() {
                return Ok(outcome.run);
            }
            last = outcome.run;
        }
        last.doubts.push(format!("no rate held a p99 of {:?} for the whole run", self.search.p99));
        Ok(last)
    }

    fn must_stop(&self, outcome: &Outcome) -> bool {
        self.site.interrupt.is_raised()
            || outcome.run.failure.is_some()
            || outcome.measured.whole.fault().is_some()
    }

    /// One stall of the generator's host says nothing of the cluster, so it gets a second try.
    async fn judge_rate(&mut self, workload: Arc<Workload>, rate: f64) -> Result<(Outcome, bool)> {
        let (outcome, held) = self.try_rate(workload.clone(), rate).await?;
        if held || self.generator_doubt.is_none() || self.must_stop(&outcome) {
            return Ok((outcome, held));
        }
        self.try_rate(workload, rate).await
    }

    async fn try_rate(&mut self, workload: Arc<Workload>, rate: f64) -> Result<(Outcome, bool)> {
        let outcome = Outcome::of(Trial::run(self.site, workload, Some(rate)).await?);
        let figures = &outcome.measured.whole;
        let [produce_us, end_to_end_us] = [figures.produce_us, figures.end_to_end_us]
            .map(|latency| latency.expect("a step has a fixed rate"));
        // Without consumers there is only the produce latency.
        let p99 = produce_us.p99.max(if self.search.end_to_end { end_to_end_us.p99 } else { 0 });
        let shown = format!("p99 is {}", units::micros(p99 as f64));
        let slow = (u128::from(p99) > self.search.p99.as_micros()).then(|| shown.clone());
        let missed = outcome.measured.invalid_reasons.first().cloned().or(slow);
        progress::say(
            &missed
                .as_ref()
                .map_or(format!("  held: {shown}"), |reason| format!("  missed: {reason}")),
        );
        let held = missed.is_none();
        if !held {
            self.generator_doubt = figures.generator_doubt(&outcome.run);
        }
        self.steps.push(SearchStep {
            offered_per_sec: rate,
            achieved_per_sec: figures.achieved_per_sec,
            produce_us,
            end_to_end_us,
            missed,
        });
        Ok((outcome, held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bracket_closes_on_the_capacity_from_either_side() {
        let search = Search {
            p99: Duration::ZERO,
            end_to_end: true,
            start: 10_000.0,
            step: Duration::ZERO,
            precision: 0.05,
            stride: 1.2,
        };
        let find = |capacity: f64| {
            let mut bracket = Bracket::default();
            while let Some(rate) = bracket.next(&search) {
                bracket.record(rate, rate <= capacity);
            }
            bracket.held
        };
        for capacity in [700.0, 10_000.0, 3_333_333.0] {
            assert!((capacity / 1.05..=capacity).contains(&find(capacity).unwrap()));
        }
        assert_eq!(find(0.0), None);
    }
}
