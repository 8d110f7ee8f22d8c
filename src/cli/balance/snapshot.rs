//! `kring balance snapshot`.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use kring_rules::balancer::Snapshot;
use kring_rules::link::{NotMeasured, Reply, Request};

use super::admin::{Access, Admin};
use super::estimate;

/// How long a controller's measurements are waited for: the default shortest window, and a margin.
const TIMEOUT: Duration = Duration::from_secs(90);
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of a kring or Apache Kafka cluster
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,

    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    sampling: Sampling,
    /// Where to write the snapshot, instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Sampling {
    /// Against Apache Kafka, how long the growth of logs is watched
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    sample: Duration,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let json =
        take(&mut Admin::connect(&args.bootstrap_server, &args.access)?, &args.sampling)?.to_json();
    match args.output {
        Some(path) => fs::write(&path, json)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        None => io::stdout().write_all(json.as_bytes())?,
    }
    Ok(())
}

pub(super) fn take(admin: &mut Admin, sampling: &Sampling) -> Result<Snapshot, Box<dyn Error>> {
    if admin.is_kring() {
        ask_controller(admin)
    } else {
        estimate::snapshot(admin, sampling.sample)
    }
}

fn ask_controller(admin: &mut Admin) -> Result<Snapshot, Box<dyn Error>> {
    let (deadline, mut has_explained) = (Instant::now() + TIMEOUT, false);
    loop {
        let obstacle = match admin.ask(Request::Snapshot)? {
            Reply::Snapshot(Ok(json)) => return Ok(Snapshot::parse(json.as_bytes())?),
            Reply::Snapshot(Err(obstacle)) => obstacle,
            _ => return Err("the controller did not answer with a snapshot".into()),
        };
        let wait = match obstacle {
            NotMeasured::Missing(_) => RETRY_DELAY,
            NotMeasured::TooYoung { covered_seconds, needed_seconds } => {
                Duration::from_secs(needed_seconds.saturating_sub(covered_seconds))
            }
        };
        if wait >= deadline.saturating_duration_since(Instant::now()) {
            return Err(obstacle.into());
        }
        if !std::mem::replace(&mut has_explained, true) {
            eprintln!("Waiting: {obstacle}.");
        }
        thread::sleep(RETRY_DELAY);
    }
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let unit_ms = [("ms", 1), ("s", 1000), ("m", 60_000)];
    let read = |(unit, ms): (_, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(ms);
    let ms = unit_ms.into_iter().find_map(read).filter(|ms| (1..=3_600_000).contains(ms));
    ms.map(Duration::from_millis).ok_or("a duration is written 500ms, 30s or 5m, up to 60m")
}
