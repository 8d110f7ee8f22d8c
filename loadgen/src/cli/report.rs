//! `kring-loadgen report`

use std::path::PathBuf;

use super::{Exit, Stop, read_all, show};
use crate::output::{html, overview, summary};

#[derive(clap::Args)]
pub struct Arguments {
    /// The results to show
    #[arg(required = true, value_name = "RESULT.json")]
    results: Vec<PathBuf>,
    /// Where the page goes
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, Stop> {
    let outcomes = read_all(&arguments.results)?;
    show(&outcomes.iter().map(summary::text).collect::<Vec<_>>().join("\n"));
    if outcomes.len() > 1 {
        show(&format!("\n{}", overview::table(&outcomes)));
    }
    if let Some(path) = &arguments.html {
        html::write(&outcomes, path)?;
    }
    Ok(Exit::Success)
}
