//! `kring balance status`.

use std::error::Error;

use kring_rules::balancer::Bytes;
use kring_rules::balancer::status::{Progress, Status};
use kring_rules::link::{Reply, Request};
use kring_rules::metadata::End;
use kring_wire::ids::BrokerId;

use super::admin::{Access, Admin};
use super::{bar, kafka};

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster
    #[arg(long, value_name = "HOST:PORT")]
    pub bootstrap_server: String,

    #[command(flatten)]
    pub access: Access,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    let lines =
        if admin.is_kring() { describe(ask(&mut admin)?) } else { describe_kafka(&mut admin)? };
    bar::say(&lines.join("\n"));
    Ok(())
}

pub fn ask(admin: &mut Admin) -> Result<Status, Box<dyn Error>> {
    match admin.ask(Request::PlanStatus)? {
        Reply::PlanStatus(status) => Ok(*status),
        _ => Err("the controller did not answer with its status".into()),
    }
}

pub fn summary(progress: &Progress) -> String {
    let state = match progress.end {
        None => "is running",
        Some(End::Finished) => "has finished",
        Some(End::Cancelled) => "was cancelled",
    };
    let Progress { done, steps, .. } = progress;
    let copied = Bytes(progress.copied_bytes);
    let skipped = match progress.skipped {
        0 => String::new(),
        count => format!(
            ", {count} skipped because their partitions were deleted or reassigned, or their \
             receivers cordoned"
        ),
    };
    format!("The plan {state}: {done} of {steps} moves done, {copied} copied{skipped}.")
}

fn describe(status: Status) -> Vec<String> {
    let mut lines = vec![status.progress.as_ref().map_or("No plan has run.".into(), summary)];
    if let Some(progress) = status.progress.filter(|progress| progress.end.is_none()) {
        let ceiling = Bytes(progress.ceiling_bytes_per_sec);
        lines.push(format!("{} under a throttle of {ceiling}/s", bar::line(&progress)));
        for step in &progress.active {
            lines.push(format!("  {}: {} to {}", step.partition, list(&step.from), list(&step.to)));
        }
        lines.extend(progress.stalls.iter().map(|stall| format!("Stalled: {stall}")));
    }
    if let Some((note, left)) = status.continuous {
        let left = Bytes(left);
        lines.push(format!("Continuous mode: {note}. {left} of its hourly budget is left."));
    }
    if !status.cordoned.is_empty() {
        lines.push(format!("Cordoned brokers: {}", list(&status.cordoned)));
    }
    lines
}

fn describe_kafka(admin: &mut Admin) -> Result<Vec<String>, Box<dyn Error>> {
    let moving = kafka::reassignments(admin)?;
    let mut lines = vec![format!("Kafka is reassigning {} partitions.", moving.len())];
    lines.extend(moving.iter().map(|(name, target)| format!("  {name}: to {}", list(target))));
    Ok(lines)
}

fn list(brokers: &[BrokerId]) -> String {
    format!("{:?}", brokers.iter().map(|id| id.0).collect::<Vec<_>>())
}
