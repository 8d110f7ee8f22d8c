//! Watches the brokers during a run, for the report's timeline and for the causes of its spikes.

mod http;
mod metrics;
mod processes;
mod roles;
mod slow_requests;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::join_all;
pub use metrics::MetricsAddress;
use tokio::time::timeout;

use super::Target;
use super::trial::Trial;
use crate::clock::{self, Nanos, SECOND, nanos, seconds};
use crate::measure::observation::{Cause, Observation};
use crate::measure::slot::Grid;
use crate::results::brokers::{Broker, Usage};
use crate::results::run::Run;

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_PERIOD: Nanos = SECOND / 2;

pub struct Observer<'a> {
    trial: &'a Trial<'a>,
    brokers: RefCell<BTreeMap<i32, Broker>>,
    /// By address.
    lists: RefCell<BTreeMap<String, slow_requests::Cursor>>,
    notes: RefCell<BTreeSet<String>>,
}

/// What a broker has used from its start to one moment.
#[derive(Clone, Copy)]
struct Counters {
    at: Nanos,
    cpu_seconds: Option<f64>,
    disk_bytes: Option<f64>,
    network_bytes: Option<f64>,
}

impl<'a> Observer<'a> {
    /// Asks the brokers about themselves, before the load begins.
    pub async fn open(trial: &'a Trial<'a>) -> Self {
        let (brokers, lists, notes) = Default::default();
        let observer = Self { trial, brokers, lists, notes };
        observer.describe_new_brokers().await;
        observer
    }

    pub async fn watch(&self, grid: Grid) -> Infallible {
        clock::sleep_until(grid.origin.saturating_sub(SHORTEST_PERIOD)).await;
        let addresses = &self.trial.site.job.metrics;
        let scraped = addresses.iter().filter(|_| self.trial.site.launched.is_none());
        let (never, ..) = tokio::join!(
            self.watch_roles(grid),
            self.watch_processes(grid),
            self.watch_slow_requests(),
            join_all(scraped.map(|address| self.watch_metrics(address, grid))),
        );
        never
    }

    pub async fn finish(self, grid: Grid, run: &mut Run) {
        if !self.trial.site.interrupt.is_raised() {
            self.describe_new_brokers().await;
        }
        self.fetch_slow_requests().await;
        self.observe_pauses();
        let since_origin = |time: Nanos| seconds(time) - seconds(grid.origin);
        let measured =
            self.trial.plan.take_observations().into_iter().filter(|it| it.to > grid.origin);
        let relative =
            measured.map(|Observation { cause, broker, only_consumers, from, to }| Observation {
                cause,
                broker,
                only_consumers,
                from: since_origin(from),
                to: since_origin(to),
            });
        run.observations = relative.collect();
        run.brokers = self.brokers.take();
        run.notes.extend(self.notes.take());
        for key in run.varied.keys().filter_map(|key| key.strip_prefix("broker.")) {
            if run.brokers.values().all(|it| !it.settings.contains_key(&key.to_lowercase())) {
                run.notes.push(format!("no broker lists the swept {key} among its settings"));
            }
        }
    }

    fn broker(&self, id: i32) -> RefMut<'_, Broker> {
        RefMut::map(self.brokers.borrow_mut(), |brokers| brokers.entry(id).or_default())
    }

    fn note(&self, text: String) {
        self.notes.borrow_mut().insert(text);
    }

    async fn describe_new_brokers(&self) {
        let mut ids = Vec::from_iter(self.trial.cluster.view().brokers.keys().copied());
        ids.retain(|id| self.broker(*id).settings.is_empty());
        join_all(ids.into_iter().map(async |id| {
            match timeout(DESCRIBE_TIMEOUT, self.describe(id)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    self.note(format!("broker {id} did not tell its settings: {error:#}"))
                }
                Err(_) => self.note(format!("broker {id} did not tell its settings in time")),
            }
        }))
        .await;
    }

    async fn describe(&self, id: i32) -> Result<()> {
        let cluster = &self.trial.cluster;
        let launched = match self.trial.site.target {
            Target::Launch(recipe) => recipe.kafka_version(),
            Target::Servers(_) => None,
        };
        let level = cluster.feature_level("metadata.version").await.ok().flatten();
        let level = level.map(|level| format!("metadata.version {level}"));
        self.broker(id).version = launched.or(level);
        let settings = cluster.broker_settings(id).await?;
        let named = |key: &str, name| settings.get(key).map(|version| format!("{name} {version}"));
        let mut broker = self.broker(id);
        let version = named("kring.version", "kring").or(broker.version.take());
        broker.version = version.or(named("inter.broker.protocol.version", "protocol"));
        broker.settings = settings;
        Ok(())
    }

    /// A counter that has gone back is one of a new process.
    fn record_usage(&self, id: i32, before: Counters, now: Counters, grid: Grid) {
        let rate = |read: fn(Counters) -> Option<f64>| {
            let (before_count, count) = (read(before)?, read(now)?);
            let gain = if count < before_count { count } else { count - before_count };
            Some(gain / seconds(now.at - before.at)).filter(|rate| rate.is_finite())
        };
        let middle = before.at.midpoint(now.at);
        self.broker(id).usage.extend(middle.checked_sub(grid.origin).map(|since| Usage {
            at_s: seconds(since),
            cpu: rate(|it| it.cpu_seconds),
            disk_bytes_per_sec: rate(|it| it.disk_bytes),
            network_bytes_per_sec: rate(|it| it.network_bytes),
        }));
    }

    fn observe_pauses(&self) {
        let (now, wall) = (clock::now(), SystemTime::now());
        for (id, pauses) in self.trial.site.launched.map(|it| it.pauses()).unwrap_or_default() {
            for (ended, length) in pauses {
                let to = now.saturating_sub(nanos(wall.duration_since(ended).unwrap_or_default()));
                let from = to.saturating_sub(nanos(length));
                self.trial.plan.observe(Observation::new(
                    Cause::GarbageCollection,
                    Some(id),
                    from,
                    to,
                ));
            }
        }
    }
}

/// Between two samples of a broker's usage.
fn period(grid: Grid) -> Nanos {
    grid.width.max(SHORTEST_PERIOD)
}
