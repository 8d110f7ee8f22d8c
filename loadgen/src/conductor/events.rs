//! Carries out the events, and decides when the load ends.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::brokers::Fleet;
use super::crew::Crew;
use super::ingress::Mark;
use super::reassign::Throttles;
use super::recovery::Copies;
use super::trial::{Trial, tidy};
use super::{progress, until};
use crate::clock::{self, Nanos, SECOND, nanos, seconds};
use crate::input::events::{Action, Event, MAX_EVENTS};
use crate::input::values;
use crate::launch::process::Process;
use crate::measure::observation::{Cause, Observation};
use crate::measure::slot::Grid;
use crate::results::run::{EventRecord, Ingress, Run};

/// The number of the event that follows a backlog's, which no workload can have.
const DRAIN: usize = MAX_EVENTS + 1;
/// Keeps the writes that an eviction causes out of the figures of the drain.
const REST_AFTER_EVICTION: Duration = Duration::from_millis(500);

pub struct Stage<'a> {
    pub trial: &'a Trial<'a>,
    pub crew: &'a Crew,
    pub grid: Grid,
    pub copies: RefCell<Copies>,
    pub throttles: Throttles,
    pub fleet: Fleet,
    pub notes: RefCell<BTreeSet<String>>,
    records: RefCell<Vec<EventRecord>>,
    /// The start of the time before the first event, and then of that after the last.
    calm_since: RefCell<Option<Mark>>,
    ingress_before: RefCell<Option<Ingress>>,
}

impl<'a> Stage<'a> {
    pub fn new(trial: &'a Trial<'a>, crew: &'a Crew, grid: Grid) -> Self {
        let (copies, throttles, notes, records, calm_since, ingress_before) = Default::default();
        let fleet = Fleet::of(&trial.cluster);
        Self {
            trial,
            crew,
            grid,
            copies,
            throttles,
            fleet,
            notes,
            records,
            calm_since,
            ingress_before,
        }
    }

    /// The load goes on past its time if an event needs that, so that there is always an "after".
    pub async fn play(&self) {
        let workload = &self.trial.plan.workload;
        if workload.events.is_empty() {
            return;
        }
        let events = Vec::from_iter(workload.events.iter().enumerate());
        let chains = events.chunk_by(|_, (_, next)| next.after.is_some());
        tokio::join!(self.mark_origin(), join_all(chains.map(|chain| self.perform_in_turn(chain))));
        self.calm_since.replace(Some(Mark::now(&self.trial.plan)));
        let duration = nanos(workload.duration);
        let (over, planned) =
            (self.grid.end_of(self.grid.index(clock::now())), self.grid.origin + duration);
        let end = if workload.backlog_bytes() > 0 {
            over + duration
        } else if over < planned {
            planned
        } else {
            self.notes
                .borrow_mut()
                .insert("the run was made longer, because an event outlasted it".into());
            over + (duration / 5).max(SECOND).next_multiple_of(self.grid.width)
        };
        self.trial.plan.set_end(end);
    }

    async fn mark_origin(&self) {
        clock::sleep_until(self.grid.origin).await;
        if self.trial.plan.workload.events.iter().all(|event| !event.at.is_zero()) {
            self.calm_since.replace(Some(Mark::now(&self.trial.plan)));
        }
    }

    /// Ends the calm time, if this is one.
    fn take_ingress(&self) -> Option<Ingress> {
        Some(self.calm_since.take()?.ingress_since(&self.trial.plan, &self.trial.cluster.view()))
    }

    pub async fn finish(self, run: &mut Run) {
        if self.calm_since.borrow().is_some() {
            timeout(Duration::from_secs(1), self.observe()).await.ok();
        }
        run.ingress = self.ingress_before.take().zip(self.take_ingress()).map(Into::into);
        if let Err(error) = self.bring_all_back().await {
            progress::say(&format!("warning: a broker may still be down: {error:#}"));
            run.notes.push(format!("a broker may still be down: {error:#}"));
        }
        if self.trial.site.must_tidy() {
            tidy(
                "lift the brokers' replication throttles",
                self.throttles.restore(&self.trial.cluster),
                run,
            )
            .await;
        }
        let end_s = self.since_origin(self.trial.plan.end());
        run.events = self.records.take();
        run.events.iter_mut().for_each(|event| event.end_s = event.end_s.min(end_s));
        run.notes.extend(self.notes.take());
    }

    pub fn since_origin(&self, time: Nanos) -> f64 {
        seconds(time.saturating_sub(self.grid.origin))
    }

    /// A cluster that has not recovered is disturbed no further.
    async fn perform_in_turn(&self, chain: &[(usize, &Event)]) {
        for &(number, event) in chain {
            let at = match event.after {
                Some(delay) => clock::now() + nanos(delay),
                None => self.grid.origin + nanos(event.at),
            };
            if !self.perform(number, event, at).await {
                let left = chain.iter().filter(|(later, _)| *later > number);
                let note = |(_, it): &(_, &Event)| {
                    format!("{} was left out, after a failed event", it.action)
                };
                return self.notes.borrow_mut().extend(left.map(note));
            }
        }
    }

    /// Says whether the cluster has recovered.
    async fn perform(&self, number: usize, event: &Event, at: Nanos) -> bool {
        // The placement is noted beforehand, so that asking for it does not delay the event.
        clock::sleep_until(at.saturating_sub(SECOND / 2)).await;
        timeout(Duration::from_nanos(SECOND / 2), self.observe()).await.ok();
        clock::sleep_until(at).await;
        if let Some(ingress) = self.take_ingress() {
            self.ingress_before.replace(Some(ingress));
        }
        let (action, patience) = (&event.action, self.patience(&event.action));
        let has_recovered =
            self.record(number, action.to_string(), patience, self.act_and_recover(action)).await;
        if let Action::Backlog { drain_ratio, .. } = *action {
            self.record(DRAIN, "drain the backlog".into(), patience, self.drain(drain_ratio)).await;
            let held = Observation::new(Cause::Backlog, None, at, clock::now());
            self.trial.plan.observe(held.of_consumers());
        }
        has_recovered
    }

    async fn record(
        &self,
        number: usize,
        name: String,
        patience: Duration,
        work: impl Future<Output = Result<()>>,
    ) -> bool {
        let (start_s, copied) = (self.since_origin(clock::now()), self.copies.borrow().bytes);
        progress::say(&format!("{start_s:>5.1} s  {name}"));
        let error = Some("the run ended first".into());
        let index = self.records.borrow().len();
        self.records.borrow_mut().push(EventRecord {
            number,
            name,
            start_s,
            end_s: f64::MAX,
            bytes_moved: 0,
            error,
        });
        let outcome = timeout(patience, work).await.unwrap_or_else(|_| {
            Err(anyhow!("the cluster had not recovered after {patience:?} (eventTimeout)"))
        });
        let record = &mut self.records.borrow_mut()[index];
        record.end_s = self.since_origin(clock::now());
        record.bytes_moved = self.copies.borrow().bytes - copied;
        record.error = outcome.err().map(|error| format!("{error:#}"));
        record.error.is_none()
    }

    fn patience(&self, action: &Action) -> Duration {
        if *action == Action::RollingRestart {
            // Each broker has the whole timeout.
            return values::MAX_DURATION;
        }
        let frozen =
            if let Action::Freeze { length, .. } = action { *length } else { Duration::ZERO };
        self.trial.plan.workload.event_timeout + frozen + 10 * self.trial.time_to_fill_backlog()
    }

    async fn act_and_recover(&self, action: &Action) -> Result<()> {
        let launched = || self.trial.site.launched.context("it needs a launched cluster");
        match *action {
            Action::Reassign { share, leaders, throttle } => {
                self.reassign(share, leaders, throttle).await?
            }
            Action::Elect { share } => self.elect(share).await?,
            Action::Join { consumers } => self.crew.add_consumers(|_| consumers),
            Action::Leave { consumers } => self.crew.remove_consumers(consumers),
            // The other parts would not know when a command ends, so they wait for nothing.
            Action::Exec { .. }
            | Action::Kill { .. }
            | Action::Stop { .. }
            | Action::Freeze { .. }
            | Action::Restart { .. }
            | Action::RollingRestart
                if !self.trial.plan.part.is_first() => {}
            Action::Exec { ref command } => self.execute(command, &[]).await?,
            Action::Kill { broker } => self.kill(broker).await?,
            Action::Stop { broker } => self.stop(broker).await?,
            Action::Freeze { broker, length } => self.freeze(broker, length).await?,
            Action::Restart { broker } => self.restart(broker).await?,
            Action::RollingRestart => return self.restart_in_turn().await,
            Action::Add => launched()?.add().await?,
            Action::Balance { throttle } => {
                self.run_command(&launched()?.balance_command(throttle)?).await?
            }
            Action::Backlog { bytes, evict, .. } => {
                self.build_backlog(bytes).await;
                if evict {
                    launched()?.evict().await?;
                    tokio::time::sleep(REST_AFTER_EVICTION).await;
                }
                return Ok(());
            }
        }
        self.await_recovery().await;
        Ok(())
    }

    /// Each of `variables` is `NAME=VALUE`.
    pub async fn execute(&self, command: &str, variables: &[String]) -> Result<()> {
        let servers = format!("BOOTSTRAP_SERVERS={}", self.trial.site.bootstrap.join(","));
        let words = ["env", &servers].into_iter().chain(variables.iter().map(String::as_str));
        self.run_command(&Vec::from_iter(words.chain(["sh", "-c", command]).map(Into::into))).await
    }

    async fn run_command(&self, words: &[OsString]) -> Result<()> {
        let output = std::io::stderr().as_fd().try_clone_to_owned()?.into();
        let cpus = &self.trial.site.job.cpus.others;
        let status = Process::spawn(words, cpus, output, std::env::vars_os())?.wait().await;
        ensure!(status.success(), "the command ended with {status}");
        Ok(())
    }

    async fn build_backlog(&self, bytes: u64) {
        let plan = &self.trial.plan;
        let share: f64 = plan.topics.iter().map(|topic| topic.share).sum();
        let records = bytes as f64 * share / plan.workload.mean_record_bytes();
        plan.set_paused(true);
        until(|| self.crew.monitor.backlog() as f64 >= records).await;
    }

    async fn drain(&self, ratio: f64) -> Result<()> {
        let backlog = || self.crew.monitor.backlog() as f64;
        let left = (backlog() * (1.0 - ratio)).max(1000.0);
        self.trial.plan.set_paused(false);
        if ratio < 1.0 {
            until(|| backlog() <= left).await;
        } else {
            self.await_recovery().await;
        }
        Ok(())
    }
}
