//! Gives a run its launched cluster: a fresh one, or the one that the run before has warmed up.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Job, progress};
use crate::launch::recipe::Recipe;
use crate::launch::{Launched, disk};
use crate::results::run::Run;
use crate::units;

#[derive(Default)]
pub struct Launcher {
    keeps: bool,
    cluster: Option<Launched>,
}

impl Launcher {
    /// Keeps a cluster for as long as runs ask for the same one.
    pub fn keeping() -> Self {
        Self { keeps: true, cluster: None }
    }

    pub(super) fn keeps(&self) -> bool {
        self.keeps
    }

    pub(super) async fn provide(&mut self, job: &Job, recipe: &Recipe) -> Result<&Launched> {
        let parent = data_dir(job)?;
        let kept = self.cluster.take().filter(|kept| kept.is_like(recipe, &job.cpus, &parent));
        check_room(job, recipe, &parent)?;
        let cluster = match kept {
            Some(kept) => {
                for broker in kept.down() {
                    progress::say(&format!("Restarting broker {broker}"));
                    kept.restart(broker).await?;
                }
                kept
            }
            None => {
                progress::say(&format!("Starting {}", recipe.size));
                let network = &job.driver.clients.producer.network;
                Launched::start(recipe, &job.cpus, network, &parent).await?
            }
        };
        if recipe.is_secure() {
            cluster.admit(&job.driver.clients.producer.network).await?;
            cluster.admit(&job.driver.clients.consumer.network).await?;
        }
        Ok(self.cluster.insert(cluster))
    }

    /// A cluster on which a run has failed is in an unknown state.
    pub(super) fn end_run(&mut self, run: &mut Run, logs: Option<&Path>) {
        if let Some(Err(error)) = self.cluster.as_ref().map(|cluster| cluster.keep_logs(logs)) {
            let folder = logs.unwrap_or(Path::new("")).display();
            run.notes.push(format!("could not keep the brokers' logs in {folder}: {error}"));
        }
        self.cluster.take_if(|_| run.failure.is_some() || !self.keeps);
    }
}

fn data_dir(job: &Job) -> Result<PathBuf> {
    let made = std::fs::create_dir_all(&job.data_dir).and_then(|()| job.data_dir.canonicalize());
    made.with_context(|| format!("cannot use {} for data", job.data_dir.display()))
}

fn check_room(job: &Job, recipe: &Recipe, parent: &Path) -> Result<()> {
    let free = disk::free_bytes(parent)? as f64;
    let needed = job.workload.backlog_bytes() as f64 * job.replicas(recipe.size.brokers) as f64;
    ensure!(
        needed < free,
        "the backlog needs {} of disk with its replicas, and {} has {} free; lower it with \
         --backlog, or pass --data-dir",
        units::bytes(needed),
        parent.display(),
        units::bytes(free)
    );
    Ok(())
}
