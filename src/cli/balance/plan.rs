//! `kring balance plan`.

use std::error::Error;
use std::path::PathBuf;

use crate::balancer::{self, Request, Snapshot};

#[derive(clap::Args)]
pub struct Args {
    /// A file from `kring balance snapshot`
    #[arg(long, value_name = "FILE")]
    snapshot: PathBuf,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let snapshot = super::read(&args.snapshot, Snapshot::parse)?;
    print!("{}", balancer::plan(&snapshot, &Request::default())?.plan.to_json());
    Ok(())
}
