//! `kring balance apply`.

use std::error::Error;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use kring_rules::balancer::status::Progress;
use kring_rules::balancer::steps::{PartitionName, steps_of};
use kring_rules::balancer::{Plan, Snapshot};
use kring_rules::link::{NewPlan, PlanOrder, Reply, Request};
use kring_rules::metadata::{End, Step};
use uuid::Uuid;

use super::admin::{Access, Admin};
use super::bar::{Bar, say};
use super::log_dirs::Destinations;
use super::plan::PlanOptions;
use super::{Fallible, cordon, kafka, snapshot, status};

const POLL_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster, kring or Apache Kafka
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,

    #[command(flatten)]
    access: Access,
    /// A file from `kring balance plan`, or any reassignment file; without one, it plans first
    #[arg(long, value_name = "FILE", conflicts_with = "PlanOptions")]
    plan: Option<PathBuf>,
    /// The most that a broker sends, and the most that it fetches, for the copies
    #[arg(long, value_name = "BYTES_PER_SECOND", default_value_t = 100_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..i64::MAX as u64))]
    throttle: u64,
    #[command(flatten)]
    options: PlanOptions,
    #[command(flatten)]
    sampling: snapshot::Sampling,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let given = args.plan.map(|path| super::read(&path, Plan::parse)).transpose()?;
    if given.as_ref().is_some_and(|plan| plan.has_ignored_text) {
        eprintln!("The plan ends with the file's first JSON object; what follows it is ignored.");
    }
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    if admin.is_kring() && status::ask(&mut admin)?.progress.is_some_and(|it| it.end.is_none()) {
        return Err("another plan is running; wait for it, or cancel it".into());
    }
    let now = snapshot::take(&mut admin, &args.sampling)?;
    let plan = match given {
        Some(plan) => plan,
        None => {
            let outcome = args.options.plan(&now)?;
            say(outcome.explain(args.throttle).to_string().trim_end());
            outcome.plan
        }
    };
    let steps = steps_of(&plan, &now, args.throttle)?;
    cordon::cordon(&mut admin, &plan.drained, &args.bootstrap_server)?;
    match steps.is_empty() {
        true => say("Nothing to move."),
        false => carry_out(&mut admin, &plan, steps, &now, args.throttle)?,
    }
    cordon::report_remaining(&mut admin, &plan.drained)
}

fn carry_out(
    admin: &mut Admin,
    plan: &Plan,
    steps: Vec<Step<PartitionName>>,
    now: &Snapshot,
    throttle: u64,
) -> Fallible<()> {
    let (staying, mut new) = Destinations::of(plan, &steps);
    let mut placed = staying.replicas();
    if placed + new.replicas() > 0 {
        // The controller checks this too, but only after the moves between directories.
        kafka::check_none_is_moving(admin, &steps)?;
        staying.check(admin)?;
        new.check(admin)?;
        new.request(admin)?;
    }
    if placed > 0 {
        eprintln!("Moving replicas between directories; the rest of the plan begins after that.");
        staying.reach(admin)?;
    }
    let mut bar = Bar::default();
    let progress = match admin.is_kring() {
        true => apply(admin, steps, throttle, &mut bar)?,
        false => kafka::apply(admin, steps, now, throttle, &mut bar)?,
    };
    drop(bar);
    if progress.end == Some(End::Cancelled) {
        return Err(status::summary(&progress).into());
    }
    if progress.skipped > 0 {
        new.drop_absent(admin)?;
    }
    placed += new.replicas();
    // A broker that has restarted meanwhile has forgotten where a new replica was to go.
    new.reach(admin)?;
    say(&status::summary(&progress));
    if placed > 0 {
        say(&format!("{placed} replicas are in the log directories that the plan names."));
    }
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
