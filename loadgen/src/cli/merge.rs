//! `kring-loadgen merge`

use std::path::PathBuf;

use super::{Exit, Stop, publish, read_all, show, usage};
use crate::results::Outcome;
use crate::results::merge::merge;

#[derive(clap::Args)]
pub struct Arguments {
    /// The results of the parts
    #[arg(required = true, value_name = "RESULT.json")]
    parts: Vec<PathBuf>,
    /// Where the result of the whole goes
    #[arg(long, value_name = "RESULT.json")]
    output: PathBuf,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, Stop> {
    let parts = read_all(&arguments.parts)?.into_iter().map(|outcome| outcome.run).collect();
    Ok(publish(&Outcome::of(merge(parts).map_err(usage)?), &arguments.output, show)?)
}
