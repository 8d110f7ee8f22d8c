//! `kring log`: prints or checks segments. It only reads, and holds one batch at a time.

mod dump;
mod scan;
mod segments;
#[cfg(test)]
mod tests;
mod verify;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use scan::Report;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Print one line for each batch
    Dump {
        #[command(flatten)]
        source: Source,
        /// Also print one line for each record
        #[arg(long)]
        records: bool,
    },
    /// Check checksums, records, and the order of offsets and leader epochs
    Verify {
        #[command(flatten)]
        source: Source,
    },
}

#[derive(clap::Args, Debug)]
struct Source {
    /// A segment's .log file, a partition's directory, or a log directory
    path: PathBuf,
    /// The most memory for one batch, as stored and again when decompressed
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    max_batch_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
enum LogError {
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{0:?} is not a segment (<20 digits>.log), a partition's directory (<topic>-<partition>) \
         or a log directory"
    )]
    NotALog(PathBuf),
    #[error("cannot write the output: {0}")]
    Write(#[from] io::Error),
    #[error("found {0} {noun}", noun = if *.0 == 1 { "fault" } else { "faults" })]
    Faults(u64),
}

pub fn run(args: Args) -> Result<(), Box<dyn std::error::Error>> {
    Ok(execute(&args.action, &mut BufWriter::new(io::stdout().lock()))?)
}

fn execute(action: &Action, output: &mut dyn Write) -> Result<(), LogError> {
    let mut report = Report { output, faults: 0 };
    let outcome = match action {
        Action::Dump { source, records } => dump::dump(source, *records, &mut report),
        Action::Verify { source } => verify::verify(source, &mut report),
    };
    match outcome.and_then(|()| Ok(report.output.flush()?)) {
        // A reader such as `head` has seen enough. Faults found so far still count.
        Err(LogError::Write(error)) if error.kind() == ErrorKind::BrokenPipe => {}
        outcome => outcome?,
    }
    if report.faults == 0 { Ok(()) } else { Err(LogError::Faults(report.faults)) }
}
