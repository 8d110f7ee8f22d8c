//! One run at one rate, on topics of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

use super::crew::Crew;
use super::events::Stage;
use super::observer::Observer;
use super::probe::probe;
use super::topics::{self, Created};
use super::{Site, audit, interrupt, progress, settings, share_groups, until};
use crate::clock::{self, MILLISECOND, NEVER, Nanos, SECOND, nanos, seconds};
use crate::input::workload::Workload;
use crate::kafka::cluster::Cluster;
use crate::measure::slot::Grid;
use crate::plan::Plan;
use crate::results::run::Run;
use crate::worker::Command;

const READY_TIMEOUT: Duration = Duration::from_secs(180);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(15);
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// Time for the order to start to reach the workers.
const NOTICE: Nanos = 50 * MILLISECOND;
const MAX_SLOTS: u64 = 1200;

pub struct Trial<'a> {
    pub site: &'a Site<'a>,
    pub plan: Arc<Plan>,
    pub cluster: Cluster,
    /// Of the whole run, over all parts. `None` is flat out.
    rate: Option<f64>,
    created: Created,
}

impl<'a> Trial<'a> {
    pub async fn run(
        site: &'a Site<'a>,
        workload: Arc<Workload>,
        rate: Option<f64>,
    ) -> Result<Run> {
        let job = site.job;
        let mut run = settings::blank_run(job, &workload, site.target);
        run.topic_prefix = match job.start_at {
            Some(time) => format!("loadgen-{}", clock::unix_millis(time)),
            None => format!("loadgen-{:012x}", fastrand::u64(..1 << 48)),
        };
        let plan = Arc::new(Plan::new(
            workload,
            job.driver.clients.clone(),
            job.part,
            run.topic_prefix.clone(),
        )?);
        let trial = Self {
            site,
            cluster: plan.connect(&site.bootstrap),
            plan,
            rate,
            created: Created::default(),
        };
        site.interrupt.unless_raised(trial.cluster.reach_all()).await?;
        let outcome = trial.set_up_and_measure(&mut run).await;
        if site.must_tidy() {
            let groups = share_groups::delete(&trial.cluster, &trial.plan);
            tidy(&format!("delete the share groups {}-*", run.topic_prefix), groups, &mut run)
                .await;
            tidy(
                &format!("delete the topics {}-*", run.topic_prefix),
                trial.created.delete(&trial.cluster),
                &mut run,
            )
            .await;
        }
        outcome.map(|()| run)
    }

    async fn set_up_and_measure(&self, run: &mut Run) -> Result<()> {
        let (job, interrupt) = (self.site.job, self.site.interrupt);
        let replicas = job.replicas(self.cluster.view().brokers.len());
        let config = self.topic_config(replicas, run);
        // Not interrupted: a topic whose creation went unconfirmed could not be deleted.
        self.created.create(&self.cluster, &self.plan, replicas, &config).await?;
        interrupt.unless_raised(topics::await_leaders(&self.cluster, &self.plan)).await?;
        interrupt.unless_raised(share_groups::configure(&self.cluster, &self.plan)).await?;
        let crew = Crew::spawn(&self.plan, &job.cpus.generator, &self.site.bootstrap)?;
        let monitor = crew.monitor.clone();
        let measured = self.measure(&crew, run).await;
        crew.stop().await;
        let grid = measured?;
        audit::count_lost(self, &monitor, grid, run).await;
        let length = self.plan.end().saturating_sub(grid.origin);
        (run.seconds, run.slot_seconds) = (seconds(length), seconds(grid.width));
        monitor.finish(run, length.div_ceil(grid.width) as usize);
        Ok(())
    }

    fn topic_config(&self, replicas: usize, run: &mut Run) -> BTreeMap<String, String> {
        let mut config = self.site.job.driver.topic_config.clone();
        if let Some(least) = config
            .get_mut("min.insync.replicas")
            .filter(|least| least.parse().is_ok_and(|least: usize| least > replicas))
        {
            run.notes.push(format!(
                "min.insync.replicas is lowered from {least} to the replication factor, {replicas}"
            ));
            *least = replicas.to_string();
        }
        run.settings
            .extend(config.iter().map(|(key, value)| (format!("topic.{key}"), value.clone())));
        run.settings.insert("workload.replicationFactor".into(), replicas.to_string());
        config
    }

    /// Fails only before the load starts. Later failures are written into `run`.
    async fn measure(&self, crew: &Crew, run: &mut Run) -> Result<Grid> {
        let ready = async {
            until(|| crew.monitor.is_ready() && self.plan.groups_are_stable()).await;
            if self.plan.workload.probes { probe(&self.cluster).await } else { Ok(()) }
        };
        self.supervise(crew, timeout(READY_TIMEOUT, ready)).await?.map_err(|_| {
            anyhow!("clients and replicas were not ready within {READY_TIMEOUT:?}")
        })??;
        let observer = Observer::open(self).await;
        let grid = self.start(crew, run)?;
        let stage = Stage::new(self, crew, grid);
        let load = async {
            tokio::select! {
                _ = async { tokio::join!(stage.play(), self.await_end(grid)) } => {}
                never = observer.watch(grid) => match never {},
                never = progress::show(&crew.monitor, grid) => match never {},
            }
        };
        let ended = self.supervise(crew, load).await;
        self.plan.set_end(self.plan.end().min(clock::now()));
        self.plan.set_paused(false);
        run.launched = self.site.launched.map(|launched| launched.take_usage());
        stage.finish(run).await;
        audit::drain(self, crew, ended.is_err()).await;
        observer.finish(grid, run).await;
        match ended {
            Err(_) if self.site.interrupt.is_raised() => run.doubts.push(interrupt::REASON.into()),
            ended => run.failure = ended.err().map(|error| format!("{error:#}")),
        }
        Ok(grid)
    }

    fn start(&self, crew: &Crew, run: &mut Run) -> Result<Grid> {
        let (workload, wall) = (&self.plan.workload, SystemTime::now());
        let wait = match self.site.job.start_at {
            Some(time) => nanos(
                time.duration_since(wall)
                    .context("the clients were ready only after --start-at; choose a later time")?,
            ),
            None => NOTICE,
        };
        let at = clock::now().saturating_add(wait);
        let grid = Grid {
            origin: at.saturating_add(nanos(workload.warmup)),
            width: slot_width(nanos(workload.duration + 2 * self.time_to_fill_backlog())),
        };
        run.measured_from_ms =
            clock::unix_millis(wall + Duration::from_nanos(wait) + workload.warmup);
        // With events, the end is set once they are over.
        self.plan.set_end(if workload.events.is_empty() {
            grid.origin.saturating_add(nanos(workload.duration))
        } else {
            NEVER
        });
        crew.monitor.origin.set(grid.origin);
        crew.tell_all(|| Command::Start { at, grid, rate: self.rate });
        let load =
            self.rate.map_or("all that is taken".into(), |it| format!("{it:.0} records a second"));
        progress::say(&format!(
            "Offering {load}: {:?} of warm-up, then {:?}",
            workload.warmup, workload.duration
        ));
        Ok(grid)
    }

    pub fn time_to_fill_backlog(&self) -> Duration {
        let workload = &self.plan.workload;
        let records = workload.backlog_bytes() as f64 / workload.mean_record_bytes();
        Duration::from_secs_f64(self.rate.map_or(0.0, |rate| (records / rate).min(1e8)))
    }

    /// For the slowest producer. Its records count as acknowledged only once they are committed.
    pub fn time_to_fill_transaction(&self) -> Duration {
        let transactions = self.plan.clients.producer.transactions.as_ref();
        let Some((settings, rate)) = transactions.zip(self.rate) else { return Duration::ZERO };
        let topics = self.plan.topics.iter().filter(|topic| topic.producers > 0);
        let seconds = topics.map(|it| (settings.records * it.producers) as f64 / (rate * it.share));
        Duration::from_secs_f64(
            seconds.fold(0.0, f64::max).min(settings.timeout.as_secs_f64() / 2.0),
        )
    }

    async fn await_end(&self, grid: Grid) {
        clock::sleep_until(grid.origin).await;
        // The warm-up's CPU time does not count.
        self.site.launched.map(|launched| launched.take_usage());
        until(|| self.plan.end() != NEVER).await;
        clock::sleep_until(self.plan.end()).await;
    }

    /// Does `work` unless the user interrupts, a worker fails or a launched server dies.
    async fn supervise<T>(&self, crew: &Crew, work: impl Future<Output = T>) -> Result<T> {
        let watch = async {
            loop {
                self.site.launched.map(|launched| launched.watch()).transpose()?;
                crew.monitor.check()?;
                sleep(WATCH_EVERY).await;
            }
        };
        let watched = async {
            tokio::select! {
                done = work => Ok(done),
                failed = watch => failed,
            }
        };
        self.site.interrupt.unless_raised(watched).await
    }
}

/// Undoes something on the cluster. If that fails the user is told, and the figures stand.
pub async fn tidy(what: &str, work: impl Future<Output = Result<()>>, run: &mut Run) {
    if let Err(error) = timeout(CLEANUP_TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer within {CLEANUP_TIMEOUT:?}")))
    {
        run.notes.push(format!("could not {what}: {error:#}"));
        progress::say(&format!("warning: could not {what}: {error:#}"));
    }
}

/// Longer runs get wider slots, which bounds memory and the size of the result.
fn slot_width(length: Nanos) -> Nanos {
    let mut round = [SECOND / 4, SECOND, 2 * SECOND, 5 * SECOND].into_iter();
    round
        .find(|width| length / width <= MAX_SLOTS)
        .unwrap_or((length / MAX_SLOTS).next_multiple_of(10 * SECOND))
}
