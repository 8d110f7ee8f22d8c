//! `kring balance plan`.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use kring_rules::balancer::{self, Goal, Outcome, Request, Snapshot};
use kring_wire::ids::BrokerId;

use super::admin::{Access, Admin};
use super::snapshot::{self, Sampling};

#[derive(clap::Args)]
pub struct Args {
    /// A file from `kring balance snapshot`
    #[arg(long, value_name = "FILE", required_unless_present = "bootstrap_server")]
    #[arg(conflicts_with_all = ["bootstrap_server", "sample"])]
    snapshot: Option<PathBuf>,

    /// Any broker of a kring or Apache Kafka cluster, to take the snapshot from
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,

    #[command(flatten)]
    access: Access,

    #[command(flatten)]
    sampling: Sampling,

    #[command(flatten)]
    options: PlanOptions,

    /// The rate of each broker's copying, for the expected time
    #[arg(long, value_name = "BYTES_PER_SECOND", default_value_t = 100_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    throttle: u64,

    /// Write the plan here. Otherwise it goes to standard output, unless that is a terminal
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// What a plan is to achieve.
#[derive(clap::Args)]
pub struct PlanOptions {
    /// What to level: any of ingress, egress, disk, leaders and replicas
    #[arg(long, value_delimiter = ',', default_value = "ingress,egress")]
    goals: Vec<Goal>,

    /// The imbalance to reach, as 1 - min/max
    #[arg(long, default_value_t = Request::default().target, allow_negative_numbers = true)]
    target: f64,

    /// Copy no more than this
    #[arg(long, value_name = "N")]
    max_bytes: Option<u64>,

    /// Move every replica off this broker; applying the plan also cordons it
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    drain: Vec<i32>,

    /// Leave this topic as it is
    #[arg(long, value_name = "TOPIC", value_delimiter = ',')]
    exclude_topic: Vec<String>,
}

impl PlanOptions {
    pub fn plan(&self, snapshot: &Snapshot) -> Result<Outcome, Box<dyn Error>> {
        // A misspelt name would leave the topic that was meant unprotected.
        let exists = |topic: &String| snapshot.partitions.iter().any(|entry| entry.topic == *topic);
        if let Some(topic) = self.exclude_topic.iter().find(|topic| !exists(topic)) {
            return Err(balancer::RequestError::UnknownTopic(topic.clone()).into());
        }
        let request = Request {
            goals: self.goals.clone(),
            target: self.target,
            max_bytes: self.max_bytes,
            drain: self.drain.iter().copied().map(BrokerId).collect(),
            excluded_topics: self.exclude_topic.iter().cloned().collect(),
            ..Request::default()
        };
        Ok(balancer::plan(snapshot, &request)?)
    }
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let snapshot = match (&args.snapshot, &args.bootstrap_server) {
        (Some(path), _) => super::read(path, Snapshot::parse)?,
        (_, Some(server)) => {
            snapshot::take(&mut Admin::connect(server, &args.access)?, &args.sampling)?
        }
        (None, None) => unreachable!("one of them is required"),
    };
    let outcome = args.options.plan(&snapshot)?;
    let (plan, explanation) = (outcome.plan.to_json(), outcome.explain(args.throttle).to_string());
    // A reader such as `head` may leave before the end of the explanation.
    match args.output {
        Some(path) => {
            std::fs::write(&path, plan)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            let _ = io::stdout().write_all(explanation.as_bytes());
        }
        None => {
            let _ = io::stderr().write_all(explanation.as_bytes());
            if !io::stdout().is_terminal() {
                io::stdout().write_all(plan.as_bytes())?;
            }
        }
    }
    Ok(())
}
