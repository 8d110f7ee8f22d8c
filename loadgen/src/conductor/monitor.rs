//! Gathers the workers' reports.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::clock::{NEVER, Nanos};
use crate::measure::distribution::histogram;
use crate::measure::slot::{AFTERMATH, Counts, Slot, WARMUP};
use crate::plan::Plan;
use crate::results::run::Run;
use crate::worker::Report;

const MAX_KINDS_OF_TROUBLE: usize = 32;

pub struct Monitor {
    plan: Arc<Plan>,
    /// The end of the warm-up.
    pub origin: Cell<Nanos>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    workers: Vec<WorkerState>,
    slots: Vec<Slot>,
    warmup: Counts,
    totals: Counts,
    recent: Slot,
    troubles: BTreeMap<String, u64>,
    failure: Option<String>,
}

#[derive(Clone, Default)]
struct WorkerState {
    /// `None` until it is ready.
    settled_until: Option<Nanos>,
    /// Time and CPU time, at the start and at the end of the measured time.
    first: (Nanos, Nanos),
    last: (Nanos, Nanos),
}

impl Monitor {
    pub fn new(plan: Arc<Plan>, workers: usize) -> Self {
        let state = State { workers: vec![WorkerState::default(); workers], ..State::default() };
        Self { plan, origin: Cell::new(NEVER), state: state.into() }
    }

    pub fn absorb(&self, report: Result<Report>) {
        let state = &mut *self.state.borrow_mut();
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                state.failure.get_or_insert(format!("{error:#}"));
                return;
            }
        };
        let worker = &mut state.workers[report.worker];
        worker.settled_until = Some(report.settled_until);
        if report.at <= self.origin.get() {
            worker.first = (report.at, report.cpu);
        }
        if report.at <= self.plan.end().max(self.origin.get()) {
            worker.last = (report.at, report.cpu);
        }
        report.slots.into_iter().for_each(|(index, samples)| state.add(index, &samples.into()));
        for (trouble, count) in report.troubles {
            let room = state.troubles.len() < MAX_KINDS_OF_TROUBLE
                || state.troubles.contains_key(&trouble);
            *state
                .troubles
                .entry(if room { trouble } else { "other errors".into() })
                .or_default() += count;
        }
        state.failure = state.failure.take().or(report.failure);
    }

    pub fn add_finding(&self, index: i64, counts: Counts) {
        self.state.borrow_mut().add(index, &Slot { counts, ..Slot::default() });
    }

    pub fn check(&self) -> Result<()> {
        let state = self.state.borrow();
        if let Some(failure) = &state.failure {
            bail!("{failure}");
        }
        // Those of an open transaction are written, and not yet counted.
        let is_empty = || self.plan.accounts().all(|(_, account)| account.written().bytes == 0);
        if state.totals.failed > 0 && state.totals.acked == 0 && is_empty() {
            bail!(
                "the cluster takes no record: {}",
                Vec::from_iter(state.troubles.keys().cloned()).join("; ")
            );
        }
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.state.borrow().workers.iter().all(|worker| worker.settled_until.is_some())
    }

    /// Every record due before this time is acknowledged or given up.
    pub fn settled_until(&self) -> Nanos {
        self.state
            .borrow()
            .workers
            .iter()
            .map(|worker| worker.settled_until.unwrap_or(0))
            .min()
            .unwrap_or(0)
    }

    pub fn totals(&self) -> Counts {
        self.state.borrow().totals
    }

    /// Deliveries that are owed.
    pub fn backlog(&self) -> u64 {
        self.totals().owed.saturating_sub(self.totals().consumed)
    }

    pub fn take_recent(&self) -> Slot {
        std::mem::take(&mut self.state.borrow_mut().recent)
    }

    /// The p99 of all latencies in the first `count` slots, in microseconds.
    pub fn p99_of_first(&self, count: usize) -> u64 {
        let mut merged = histogram();
        for slot in self.state.borrow().slots.iter().take(count) {
            slot.produce.add_to(&mut merged);
            slot.end_to_end.add_to(&mut merged);
        }
        merged.value_at_quantile(0.99)
    }

    /// Moves the measurements into `run`, which has `count` slots.
    pub fn finish(&self, run: &mut Run, count: usize) {
        let mut state = self.state.take();
        // What verification finds outside the measured time must not be dropped with it.
        let late: Vec<Slot> = state.slots.drain(count.min(state.slots.len())..).collect();
        state.slots.resize_with(count.max(1), Slot::default);
        state.slots[0].counts.add(&state.warmup.findings());
        late.iter().for_each(|slot| {
            state.slots[count.saturating_sub(1)].counts.add(&slot.counts.findings())
        });
        let load = |WorkerState { first, last, .. }: &WorkerState| {
            (last.1 - first.1) as f64 / (last.0 - first.0).max(1) as f64
        };
        run.hosts[0].worker_load = state.workers.iter().map(load).collect();
        run.initial_backlog = state.warmup.owed.saturating_sub(state.warmup.consumed);
        (run.slots, run.troubles) = (state.slots, state.troubles);
    }
}

impl State {
    fn add(&mut self, index: i64, slot: &Slot) {
        self.totals.add(&slot.counts);
        self.recent.counts.add(&slot.counts);
        self.recent.produce.add(&slot.produce);
        self.recent.end_to_end.add(&slot.end_to_end);
        match index {
            WARMUP => self.warmup.add(&slot.counts),
            AFTERMATH => {}
            _ => {
                self.slots.resize_with(self.slots.len().max(index as usize + 1), Slot::default);
                self.slots[index as usize].add(slot);
            }
        }
    }
}
