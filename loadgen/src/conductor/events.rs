//! Carries out the timed events, and decides when the load ends.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::crew::Crew;
use super::reassign::Throttles;
use super::recovery::Copies;
use super::trial::{Trial, tidy};
use super::{progress, until};
use crate::clock::{self, Nanos, SECOND, nanos, seconds};
use crate::input::events::{Action, Event};
use crate::launch::process::Process;
use crate::measure::slot::Grid;
use crate::results::run::{EventRecord, Run};

pub struct Stage<'a> {
    pub trial: &'a Trial<'a>,
    pub crew: &'a Crew,
    pub grid: Grid,
    pub copies: RefCell<Copies>,
    pub throttles: Throttles,
    pub notes: RefCell<BTreeSet<String>>,
    records: RefCell<Vec<EventRecord>>,
}

impl<'a> Stage<'a> {
    pub fn new(trial: &'a Trial<'a>, crew: &'a Crew, grid: Grid) -> Self {
        let (copies, throttles, notes, records) = Default::default();
        Self { trial, crew, grid, copies, throttles, notes, records }
    }

    /// The load goes on past its time if an event needs that, so that there is always an "after".
    pub async fn play(&self) {
        let workload = &self.trial.plan.workload;
        if workload.events.is_empty() {
            return;
        }
        join_all(
            workload.events.iter().enumerate().map(|(number, event)| self.perform(number, event)),
        )
        .await;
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

    pub async fn finish(self, run: &mut Run) {
        if self.trial.session.launched.is_none() {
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

    fn since_origin(&self, time: Nanos) -> f64 {
        seconds(time.saturating_sub(self.grid.origin))
    }

    async fn perform(&self, number: usize, event: &Event) {
        let at = self.grid.origin + nanos(event.at);
        // The placement is noted beforehand, so that asking for it does not delay the event.
        clock::sleep_until(at.saturating_sub(SECOND / 2)).await;
        timeout(Duration::from_nanos(SECOND / 2), self.observe()).await.ok();
        clock::sleep_until(at).await;
        let (name, start_s, copied) =
            (event.action.to_string(), self.since_origin(clock::now()), self.copies.borrow().bytes);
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
        let patience = self.patience(&event.action);
        let outcome = timeout(patience, self.act_and_recover(&event.action)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(anyhow!("the cluster had not recovered after {patience:?} (eventTimeout)"))
        });
        let record = &mut self.records.borrow_mut()[index];
        record.end_s = self.since_origin(clock::now());
        record.bytes_moved = self.copies.borrow().bytes - copied;
        record.error = outcome.err().map(|error| format!("{error:#}"));
    }

    fn patience(&self, action: &Action) -> Duration {
        let frozen =
            if let Action::Freeze { length, .. } = action { *length } else { Duration::ZERO };
        self.trial.plan.workload.event_timeout + frozen + 10 * self.trial.time_to_fill_backlog()
    }

    async fn act_and_recover(&self, action: &Action) -> Result<()> {
        let launched =
            || self.trial.session.launched.as_ref().context("it needs a launched cluster");
        match *action {
            Action::Reassign { share, throttle } => self.reassign(share, throttle).await?,
            Action::Elect { share } => self.elect(share).await?,
            Action::Join { consumers } => self.crew.add_consumers(|_| consumers),
            Action::Leave { consumers } => self.crew.remove_consumers(consumers),
            // The other parts would not know when the command ends, so they wait for nothing.
            Action::Exec { .. } if !self.trial.plan.part.is_first() => {}
            Action::Exec { ref command } => self.execute(command).await?,
            Action::Kill { broker } => launched()?.kill(broker)?,
            Action::Freeze { broker, length } => launched()?.freeze(broker, length).await?,
            Action::Restart { broker } => launched()?.restart(broker).await?,
            Action::Add => launched()?.add().await?,
            Action::Backlog { bytes, drain_ratio } => {
                let records = self.build_backlog(bytes).await;
                if drain_ratio < 1.0 {
                    until(|| {
                        self.crew.monitor.backlog() as f64
                            <= (records * (1.0 - drain_ratio)).max(1000.0)
                    })
                    .await;
                    return Ok(());
                }
            }
        }
        self.await_recovery().await;
        Ok(())
    }

    async fn execute(&self, command: &str) -> Result<()> {
        let output = std::io::stderr().as_fd().try_clone_to_owned()?.into();
        let servers = format!("BOOTSTRAP_SERVERS={}", self.trial.session.bootstrap.join(","));
        let words = ["env", &servers, "sh", "-c", command].map(Into::into);
        let status =
            Process::spawn(&words, &self.trial.session.job.cpus.others, output)?.wait().await;
        ensure!(status.success(), "the command ended with {status}");
        Ok(())
    }

    /// Gives the number of deliveries that were held back.
    async fn build_backlog(&self, bytes: u64) -> f64 {
        let plan = &self.trial.plan;
        let share: f64 = plan.topics.iter().map(|topic| topic.share).sum();
        let records = bytes as f64 * share / plan.workload.mean_record_bytes();
        plan.set_paused(true);
        until(|| self.crew.monitor.backlog() as f64 >= records).await;
        plan.set_paused(false);
        progress::say(&format!(
            "{:>5.1} s  the backlog is built; draining it",
            self.since_origin(clock::now())
        ));
        records
    }
}
