//! Conducts a run from the main thread: the cluster, the topics, the workers and the events.

mod audit;
mod crew;
mod events;
pub mod interrupt;
mod monitor;
mod progress;
mod reassign;
mod recovery;
mod search;
mod settings;
mod topics;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use self::interrupt::Interrupt;
use self::trial::Trial;
use crate::input::driver::Driver;
use crate::input::workload::{Rate, Workload};
use crate::launch::cpus::Cpus;
use crate::launch::recipe::Recipe;
use crate::launch::{Launched, disk};
use crate::output::units;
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
}

pub enum Target {
    Servers(Vec<String>),
    Launch(Recipe),
}

impl Target {
    fn name(&self) -> String {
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
struct Session<'a> {
    job: &'a Job,
    target: &'a Target,
    bootstrap: Vec<String>,
    launched: Option<Launched<'a>>,
    interrupt: &'a Interrupt,
}

/// Always gives a result. What went wrong is in it.
pub async fn conduct(job: &Job, target: &Target, interrupt: &Interrupt) -> Run {
    try_conduct(job, target, interrupt).await.unwrap_or_else(|error| {
        let mut run = settings::blank_run(job, &job.workload, target);
        if interrupt.is_raised() {
            run.doubts.push(interrupt::REASON.into());
        } else {
            run.failure = Some(format!("{error:#}"));
        }
        run
    })
}

async fn try_conduct(job: &Job, target: &Target, interrupt: &Interrupt) -> Result<Run> {
    let (bootstrap, launched) = match target {
        Target::Servers(servers) => (servers.clone(), None),
        Target::Launch(recipe) => {
            let launched = interrupt.unless_raised(launch(job, recipe)).await?;
            (launched.bootstrap(), Some(launched))
        }
    };
    let session = Session { job, target, bootstrap, launched, interrupt };
    match job.workload.rate {
        Rate::Fixed(rate) => Trial::run(&session, job.workload.clone(), rate).await,
        Rate::Search(search) => search::run(&session, search).await,
    }
}

async fn launch<'a>(job: &'a Job, recipe: &'a Recipe) -> Result<Launched<'a>> {
    let parent = std::fs::create_dir_all(&job.data_dir).and_then(|()| job.data_dir.canonicalize());
    let parent =
        parent.with_context(|| format!("cannot use {} for data", job.data_dir.display()))?;
    let free = disk::free_bytes(&parent)? as f64;
    let needed = job.workload.backlog_bytes() as f64 * job.replicas(recipe.size.brokers) as f64;
    ensure!(
        needed < free,
        "the backlog needs {} of disk with its replicas, and {} has {} free; lower it with \
         --backlog, or pass --data-dir",
        units::bytes(needed),
        parent.display(),
        units::bytes(free)
    );
    progress::say(&format!("Starting {}", recipe.size));
    Launched::start(recipe, &job.cpus, &job.driver.clients.producer.network, &parent).await
}

async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(POLL).await;
    }
}
