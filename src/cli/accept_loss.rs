//! `kring accept-loss`.

use std::error::Error;

use kring_rules::link::{Reply, Request};

use super::balance::{Access, Admin};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub struct Args {
    /// One or more brokers, with commas between them
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// A topic whose loss is accepted; repeat it for others
    #[arg(long, value_name = "NAME", group = "scope")]
    topic: Vec<String>,
    /// Accept the loss in every topic that waits for it
    #[arg(long, group = "scope")]
    all: bool,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    if !admin.is_kring() {
        return Err("this is Apache Kafka; `kring accept-loss` is for kring's brokers".into());
    }
    // A request has room for only some names, so each topic gets its own.
    let scopes = match args.all {
        true => vec![None],
        false => args.topic.into_iter().map(Some).collect(),
    };
    let mut count = 0;
    for topic in scopes {
        let Reply::LossesAccepted { partitions, .. } = admin.ask(Request::AcceptLoss { topic })?
        else {
            return Err("the controller gave an unexpected answer".into());
        };
        count += partitions.len();
        for (topic, index) in partitions {
            println!("{topic}-{index} goes on without the records that are lost.");
        }
    }
    match count {
        0 => Err("no such partition waits for its loss to be accepted; one whose replicas \
                  are not all back waits for those first"
            .into()),
        _ => Ok(()),
    }
}
