//! `kring balance`, one file for each subcommand.

mod admin;
mod apply;
mod bar;
mod cancel;
mod cordon;
mod estimate;
mod kafka;
mod log_dirs;
mod plan;
mod snapshot;
mod status;

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kring_rules::balancer::{FileError, MAX_FILE_BYTES};

pub(super) use self::admin::{Access, Admin};

type Fallible<T> = Result<T, Box<dyn Error>>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Writes a cluster's placement and load as JSON
    Snapshot(snapshot::Args),
    /// Finds the moves that level the brokers with the fewest bytes copied
    Plan(plan::Args),
    /// Carries out a plan, and shows its progress
    Apply(apply::Args),
    /// Shows how far the plan has come, and what holds it up
    Status(status::Args),
    /// Ends the running plan; what it has moved stays moved
    Cancel(status::Args),
    /// Lets a broker that was drained take replicas again
    Uncordon(cordon::Args),
}

pub fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Snapshot(args) => snapshot::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Status(args) => status::run(args),
        Command::Cancel(args) => cancel::run(args),
        Command::Uncordon(args) => cordon::uncordon(args),
    }
}

/// Reads a snapshot or a plan.
fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, FileError>) -> Result<T, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))
}
