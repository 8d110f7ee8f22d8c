//! The command line and the exit codes.

mod compare;
mod job;
mod merge;
mod order;
mod report;
mod run;
mod session;
mod sweep;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::input::values;
use crate::launch::process::{CHILD_COMMAND, become_child};
use crate::output::{interval_log, summary};
use crate::results::Outcome;
use crate::units;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Offer a load and measure it; without arguments, briefly on one launched kring
    Run(Box<run::Arguments>),
    /// Do a run for each line of arguments on standard input, keeping a launched cluster warm
    Session,
    /// Add up the results of the parts of one run
    Merge(merge::Arguments),
    /// Print results, and write them as one HTML page
    Report(report::Arguments),
    /// Fail if the candidate is worse than the baseline
    Compare(compare::Arguments),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = CHILD_COMMAND, hide = true)]
    Child {
        #[arg(value_parser = values::cpus)]
        cpus: CpuList,
        program: OsString,
        arguments: Vec<OsString>,
    },
}

/// Under this name clap takes the list for one value.
type CpuList = Vec<usize>;

/// In the order of precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Success,
    /// The figures cannot be trusted, or cannot decide.
    Doubt,
    Failure,
    Usage,
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failure => 1,
            Self::Usage => 2,
            Self::Doubt => 3,
        }
    }
}

struct Stop(Exit, Error);

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self(Exit::Failure, error)
    }
}

fn usage(error: Error) -> Stop {
    Stop(Exit::Usage, error)
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Session => session::run(),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Completions { shell } => Ok(show_completions(shell)),
        Command::Child { cpus, program, arguments } => {
            Err(become_child(&cpus, &program, &arguments).into())
        }
    };
    ExitCode::from(settle(outcome).code())
}

fn show_completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kring-loadgen", &mut script);
    // For bash, clap_complete spells a name with a hyphen in two ways, and then completes no flag.
    show(&String::from_utf8_lossy(&script).replace("kring__subcmd__loadgen", "kring__loadgen"));
    Exit::Success
}

fn settle(outcome: Result<Exit, Stop>) -> Exit {
    outcome.unwrap_or_else(|Stop(exit, error)| {
        complain("error", &format!("{error:#}"));
        exit
    })
}

/// Unlike `print!`, these survive a closed pipe.
fn show(text: &str) {
    std::io::stdout().write_all(units::printable(text).as_bytes()).ok();
}

fn show_aside(text: &str) {
    std::io::stderr().write_all(units::printable(text).as_bytes()).ok();
}

fn complain(kind: &str, text: &str) {
    writeln!(std::io::stderr(), "{kind}: {}", units::printable(text)).ok();
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Outcome>, Stop> {
    paths.iter().map(|path| Outcome::read(path).map_err(usage)).collect()
}

/// Prints a result, writes it and its interval log, and judges it.
fn publish(outcome: &Outcome, path: &Path, show: fn(&str)) -> Result<Exit> {
    let run = &outcome.run;
    if !run.slots.is_empty() {
        show(&format!("\n{}Result: {}\n", summary::text(outcome), path.display()));
    }
    outcome.write(path)?;
    // Nothing belongs beside a device such as /dev/null.
    if !run.slots.is_empty() && path.symlink_metadata()?.is_file() {
        interval_log::write(run, &path.with_extension("hlog"))?;
    }
    Ok(judge(outcome))
}

fn judge(Outcome { measured, run }: &Outcome) -> Exit {
    let (exit, kind, reason) = match run.failure.as_deref().or(measured.whole.fault()) {
        Some(failure) => (Exit::Failure, "error", failure.to_owned()),
        None if !measured.valid => (Exit::Doubt, "not valid", measured.invalid_reasons.join("; ")),
        None => return Exit::Success,
    };
    complain(kind, &reason);
    exit
}
