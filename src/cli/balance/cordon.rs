//! Keeps new replicas off the brokers that a plan drains, until `kring balance uncordon`.

use std::collections::BTreeSet;

use kring_rules::link::{Reply, Request};
use kring_wire::ids::BrokerId;

use super::Fallible;
use super::admin::{Access, Admin};
use super::bar::say;

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// The broker that is to take new replicas again
    #[arg(long, value_name = "ID", value_delimiter = ',', required = true)]
    broker: Vec<i32>,
    #[command(flatten)]
    access: Access,
}

pub fn uncordon(args: Args) -> Fallible<()> {
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    if !admin.is_kring() {
        return Err("on Apache Kafka, delete cordoned.log.dirs with kafka-configs.sh".into());
    }
    for broker in args.broker.into_iter().map(BrokerId) {
        ask(&mut admin, broker, false)?;
        say(&format!("Broker {broker} takes new replicas."));
    }
    Ok(())
}

/// Not on Kafka, which refuses to reassign a partition that keeps a replica on a cordoned broker.
pub fn cordon(admin: &mut Admin, drained: &BTreeSet<BrokerId>, server: &str) -> Fallible<()> {
    for &broker in drained {
        if admin.is_kring() {
            ask(admin, broker, true)?;
            say(&format!(
                "Broker {broker} is cordoned, and gets no new replicas until: kring balance \
                 uncordon --bootstrap-server {server} --broker {broker}"
            ));
        } else {
            say(&format!(
                "Kafka may put new replicas on broker {broker}. From Kafka 4.3 on, set its \
                 cordoned.log.dirs=* once it is empty."
            ));
        }
    }
    Ok(())
}

/// A plan that has finished may have left some, and its user may be about to remove the broker.
pub fn report_remaining(admin: &mut Admin, drained: &BTreeSet<BrokerId>) -> Fallible<()> {
    if drained.is_empty() {
        return Ok(());
    }
    let topics = admin.metadata()?.topics;
    for broker in drained {
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        match partitions.filter(|it| it.replica_nodes.iter().any(|id| id.0 == broker.0)).count() {
            0 => {}
            count => say(&format!("Broker {broker} is not empty: it has {count} replica(s).")),
        }
    }
    Ok(())
}

fn ask(admin: &mut Admin, broker: BrokerId, is_cordoned: bool) -> Fallible<()> {
    match admin.ask(Request::Cordon { broker, is_cordoned })? {
        Reply::PlanRefused(reason) => Err(reason.into()),
        _ => Ok(()),
    }
}
