//! `kring balance`, one file for each subcommand.

mod admin;
mod estimate;
mod plan;
mod snapshot;

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::balancer::{FileError, MAX_FILE_BYTES};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Writes a cluster's placement and load as JSON
    Snapshot(snapshot::Args),
    /// Finds the moves that level the brokers with the fewest bytes copied
    Plan(plan::Args),
}

pub fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Snapshot(args) => snapshot::run(args),
        Command::Plan(args) => plan::run(args),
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
