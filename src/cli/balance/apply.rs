//! `kring balance apply`.

use std::error::Error;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use uuid::Uuid;

use super::admin::{Access, Admin};
use super::bar::{Bar, say};
use super::plan::Wishes;
use super::{kafka, snapshot, status};
use crate::balancer::Plan;
use crate::balancer::status::Progress;
use crate::balancer::steps::{PartitionName, steps_of};
use crate::link::{NewPlan, PlanOrder, Reply, Request};
use crate::metadata::{End, Step};

const POLL_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster, kring or Apache Kafka
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,

    #[command(flatten)]
    access: Access,
    /// A file from `kring balance plan`, or any reassignment file; without one, it plans first
    #[arg(long, value_name = "FILE", conflicts_with = "Wishes")]
    plan: Option<PathBuf>,
    /// The most that a broker sends, and the most that it fetches, for the copies
    #[arg(long, value_name = "BYTES_PER_SECOND", default_value_t = 100_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..i64::MAX as u64))]
    throttle: u64,
    #[command(flatten)]
    wishes: Wishes,
    #[command(flatten)]
    sampling: snapshot::Sampling,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let given = args.plan.map(|path| super::read(&path, Plan::parse)).transpose()?;
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    if admin.is_kring() && status::ask(&mut admin)?.progress.is_some_and(|it| it.end.is_none()) {
        return Err("another plan is running; wait for it, or cancel it".into());
    }
    let now = snapshot::take(&mut admin, &args.sampling)?;
    let plan = match given {
        Some(plan) => plan,
        None => {
            let outcome = args.wishes.plan(&now)?;
            say(outcome.explain(args.throttle).to_string().trim_end());
            outcome.plan
        }
    };
    let steps = steps_of(&plan, &now, args.throttle)?;
    if steps.is_empty() {
        say("Nothing to move.");
        return Ok(());
    }
    let mut bar = Bar::default();
    let progress = match admin.is_kring() {
        true => apply(&mut admin, steps, args.throttle, &mut bar)?,
        false => kafka::apply(&mut admin, steps, &now, args.throttle, &mut bar)?,
    };
    drop(bar);
    if progress.end == Some(End::Cancelled) {
        return Err(status::summary(&progress).into());
    }
    say(&status::summary(&progress));
    Ok(())
}

fn apply(
    admin: &mut Admin,
    steps: Vec<Step<PartitionName>>,
    ceiling_bytes_per_sec: u64,
    bar: &mut Bar,
) -> Result<Progress, Box<dyn Error>> {
    let id = Uuid::new_v4();
    let plan = NewPlan { id, is_automatic: false, ceiling_bytes_per_sec, steps };
    if let Reply::PlanRefused(reason) = admin.ask(Request::Plan(PlanOrder::Start(plan)))? {
        return Err(reason.into());
    }
    eprintln!(
        "The controller has the plan. Ctrl-C leaves it running; `kring balance cancel` ends it."
    );
    loop {
        let status = status::ask(admin).map_err(|error| format!("{error}; the plan goes on"))?;
        let progress = status.progress.filter(|progress| progress.id == id);
        let progress = progress.ok_or("the plan has ended, and another has begun")?;
        if progress.end.is_some() {
            return Ok(progress);
        }
        bar.show(&progress);
        thread::sleep(POLL_PERIOD);
    }
}
