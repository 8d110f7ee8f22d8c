//! `kring balance cancel`.

use std::error::Error;

use kring_rules::link::{PlanOrder, Request};

use super::admin::Admin;
use super::status::{self, Args};

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut admin = Admin::connect(&args.bootstrap_server, &args.access)?;
    if !admin.is_kring() {
        return Err("on Apache Kafka a plan runs in `kring balance apply`: interrupt that".into());
    }
    let Some(running) = status::ask(&mut admin)?.progress.filter(|it| it.end.is_none()) else {
        println!("No plan is running.");
        return Ok(());
    };
    admin.ask(Request::Plan(PlanOrder::Cancel { id: running.id }))?;
    if let Some(progress) = status::ask(&mut admin)?.progress {
        println!("{}", status::summary(&progress));
    }
    Ok(())
}
