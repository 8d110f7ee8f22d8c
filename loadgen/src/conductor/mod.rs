//! Conducts a run from the main thread: the cluster, the topics, the workers and the events.

mod audit;
mod brokers;
mod crew;
mod events;
mod ingress;
pub mod interrupt;
pub mod launcher;
mod monitor;
mod observer;
mod probe;
pub mod progress;
mod reassign;
mod recovery;
mod search;
mod settings;
mod share_groups;
mod topics;
mod trial;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
pub use brokers::Commands;
pub use observer::MetricsAddress;
pub use settings::is_run_of;

use self::interrupt::Interrupt;
use self::launcher::Launcher;
use self::trial::Trial;
use crate::input::driver::Driver;
use crate::input::sweep::Variation;
use crate::input::workload::{Rate, Workload};
use crate::launch::Launched;
use crate::launch::cpus::Cpus;
use crate::launch::recipe::Recipe;
use crate::plan::Part;
use crate::results::run::Run;

const POLL: Duration = Duration::from_millis(20);

/// All that the user asked for, checked.
pub struct Job {
    pub workload: Arc<Workload>,
    pub driver: Driver,
    pub replication_factor: Option<usize>,
    pub cpus: Cpus,
    pub part: Part,
    pub start_at: Option<SystemTime>,
    pub data_dir: PathBuf,
    pub label: Option<String>,
    pub varied: Variation,
    /// These two are for a running cluster.
    pub commands: Commands,
    pub metrics: Vec<MetricsAddress>,
}

#[derive(PartialEq)]
pub enum Target {
    Servers(Vec<String>),
    Launch(Recipe),
}

impl Target {
    pub fn name(&self) -> String {
        match self {
            Self::Servers(servers) => servers.join(","),
            Self::Launch(recipe) => recipe.size.to_string(),
        }
    }
}

impl Job {
    pub fn replicas(&self, brokers: usize) -> usize {
        let placed = self
            .workload
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .map(|one| one.replicas.len())
            .max();
        placed.filter(|count| *count > 0).or(self.replication_factor).unwrap_or(brokers.min(3))
    }
}

/// A job with a cluster to run on.
struct Site<'a> {
    job: &'a Job,
    target: &'a Target,
    bootstrap: Vec<String>,
    launched: Option<&'a Launched>,
    /// Whether the cluster is used again after a trial, which must then leave it as it was.
    lasting: bool,
    interrupt: &'a Interrupt,
}

impl Site<'_> {
    /// A launched cluster that goes takes its topics and settings with it.
    fn must_tidy(&self) -> bool {
        self.launched.is_none() || (self.lasting && !self.interrupt.is_raised())
    }
}

/// Always gives a result. What went wrong is in it. A launched cluster's logs go to `logs`.
pub async fn conduct(
    job: &Job,
    target: &Target,
    logs: Option<&Path>,
    launcher: &mut Launcher,
    interrupt: &Interrupt,
) -> Run {
    let mut run = try_conduct(job, target, launcher, interrupt).await.unwrap_or_else(|error| {
        let mut run = settings::blank_run(job, &job.workload, target);
        if interrupt.is_raised() {
            run.doubts.push(interrupt::REASON.into());
        } else {
            run.failure = Some(format!("{error:#}"));
        }
        run
    });
    launcher.end_run(&mut run, logs);
    run
}

async fn try_conduct(
    job: &Job,
    target: &Target,
    launcher: &mut Launcher,
    interrupt: &Interrupt,
) -> Result<Run> {
    let lasting = launcher.keeps() || matches!(job.workload.rate, Rate::Search(_));
    let (bootstrap, launched) = match target {
        Target::Servers(servers) => (servers.clone(), None),
        Target::Launch(recipe) => {
            let launched = interrupt.unless_raised(launcher.provide(job, recipe)).await?;
            (launched.bootstrap(), Some(launched))
        }
    };
    let site = Site { job, target, bootstrap, launched, lasting, interrupt };
    match job.workload.rate {
        Rate::Fixed(rate) => Trial::run(&site, job.workload.clone(), Some(rate)).await,
        Rate::FlatOut => Trial::run(&site, job.workload.clone(), None).await,
        Rate::Search(search) => search::run(&site, search).await,
    }
}

async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(POLL).await;
    }
}
