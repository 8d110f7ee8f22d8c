//! `kring-loadgen run`

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{CpuList, Exit, Stop, complain, job, publish, show, usage};
use crate::conductor::interrupt::Interrupt;
use crate::conductor::launcher::Launcher;
use crate::conductor::{Job, Target, conduct};
use crate::input::driver::MAX_REPLICAS;
use crate::input::values;
use crate::kafka::connection;
use crate::launch::recipe::{Size, Store};
use crate::output::html;
use crate::plan::Part;
use crate::results::Outcome;
use crate::worker::pin;

#[derive(clap::Args)]
pub struct Arguments {
    /// A workload file of the OpenMessaging Benchmark, or one that is built in: balance, failover,
    /// group-churn, million, reassignment or steady-replication
    #[arg(value_name = "WORKLOAD")]
    pub workload: Option<PathBuf>,
    /// A driver file of that benchmark, with the settings of clients and topics
    #[arg(long, value_name = "DRIVER.yaml")]
    pub driver: Option<PathBuf>,
    /// A running cluster [default: the driver's bootstrap.servers]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "launch")]
    pub bootstrap_server: Option<String>,
    /// Start a throw-away cluster; repeat it to run on several in turn
    #[arg(long, value_name = "kring:N|kafka:N", value_parser = Size::parse)]
    pub launch: Vec<Size>,
    /// Where several launched krings keep their metadata [default: quorum]
    #[arg(long, value_enum, ignore_case = true, requires = "launch")]
    pub store: Option<Store>,
    /// Records a second; 0 searches for the highest, and 10000000 is flat out
    #[arg(long, value_name = "N", value_parser = values::rate)]
    pub rate: Option<f64>,
    /// Search for the highest rate whose p99 stays within this
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    pub search_p99: Option<Duration>,
    /// Time under load before measuring
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub warmup: Option<Duration>,
    /// Time to measure
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    pub duration: Option<Duration>,
    /// Unread bytes to build up and then drain, such as 2GB
    #[arg(long, value_name = "BYTES", value_parser = values::bytes)]
    pub backlog: Option<u64>,
    /// Replicas of each partition [default: from the files, or up to 3]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_REPLICAS))]
    pub replication_factor: Option<usize>,
    /// Run this often; later results are named RESULT-2.json and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1000))]
    pub repeat: usize,
    /// The generator's CPUs, one worker on each, such as 0-3,8
    #[arg(long, value_name = "LIST", value_parser = values::cpus)]
    pub cpus: Option<CpuList>,
    /// A launched cluster's CPUs [default: all others]
    #[arg(long, value_name = "LIST", value_parser = values::cpus)]
    pub broker_cpus: Option<CpuList>,
    /// A server.properties for every launched broker
    #[arg(long, value_name = "FILE")]
    pub broker_config: Option<PathBuf>,
    /// The kring to launch [default: beside this program, or on the PATH]
    #[arg(long, value_name = "PATH")]
    pub broker_binary: Option<PathBuf>,
    /// The Kafka to launch [default: $KAFKA_HOME]
    #[arg(long, value_name = "DIR")]
    pub kafka_home: Option<PathBuf>,
    /// The ZooKeeper of --store zookeeper [default: $ZOOKEEPER_HOME]
    #[arg(long, value_name = "DIR")]
    pub zookeeper_home: Option<PathBuf>,
    /// Where a launched cluster gets a folder of its own [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// This host's share of the partitions
    #[arg(long, value_name = "I/N", value_parser = Part::parse)]
    #[arg(requires = "start_at", conflicts_with = "launch")]
    pub part: Option<Part>,
    /// When the warm-up begins: 2030-01-31T12:00:00Z, or seconds since 1970
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub start_at: Option<SystemTime>,
    /// Let the workload's exec events run their commands
    #[arg(long)]
    pub allow_exec: bool,
    /// Where the result goes [default: loadgen-TIME.json]
    #[arg(long, value_name = "RESULT.json")]
    pub output: Option<PathBuf>,
    /// Also write the page that `report` makes
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, Stop> {
    let order = Order::prepare(arguments)?;
    let run =
        async { order.carry_out(&mut Launcher::default(), &Interrupt::listen()?, show).await };
    Ok(connection::runtime()?.block_on(run)?)
}

/// The arguments of one `run`, checked.
pub(super) struct Order<'a> {
    arguments: &'a Arguments,
    job: Job,
    targets: Vec<Target>,
    output: PathBuf,
}

impl<'a> Order<'a> {
    pub fn prepare(arguments: &'a Arguments) -> Result<Self, Stop> {
        let mut warnings = Vec::new();
        let prepared = job::prepare(arguments, &mut warnings);
        warnings.iter().for_each(|warning| complain("warning", warning));
        let (job, targets) = prepared.map_err(usage)?;
        let output = arguments.output.clone().unwrap_or_else(default_output);
        for path in arguments.html.iter().chain([&output]) {
            check_writable(path).map_err(usage)?;
        }
        // Every client has a connection to every broker. If the limit stays, a connection says so.
        let files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).ok();
        pin(&job.cpus.generator)?;
        Ok(Self { arguments, job, targets, output })
    }

    /// Targets take turns, so that a drift of the machine does not favour one.
    pub async fn carry_out(
        &self,
        launcher: &mut Launcher,
        interrupt: &Interrupt,
        show: fn(&str),
    ) -> Result<Exit> {
        let Self { arguments, job, targets, output } = self;
        let (mut exit, mut outcomes) = (Exit::Success, Vec::new());
        for (target, number) in targets.iter().cycle().zip(1..=targets.len() * arguments.repeat) {
            let outcome = Outcome::of(conduct(job, target, launcher, interrupt).await);
            exit = exit.max(publish(&outcome, &numbered(output, number), show)?);
            let over = outcome.run.failure.is_some() || interrupt.is_raised();
            outcomes.extend(arguments.html.is_some().then_some(outcome));
            if over {
                break;
            }
        }
        if let Some(path) = &arguments.html {
            html::write(&outcomes, path)?;
            show(&format!("Report: {}\n", path.display()));
        }
        Ok(exit)
    }
}

fn default_output() -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    format!("loadgen-{}.json", time.replace([':', '-'], "")).into()
}

fn numbered(output: &Path, number: usize) -> PathBuf {
    if number == 1 || (output.exists() && !output.is_file()) {
        return output.to_owned();
    }
    let mut name = output.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}.json"));
    output.with_file_name(name)
}

/// Finds out before the run, and leaves an older result as it is.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let checked = if path.exists() {
        access(path, Access::WRITE_OK)
    } else {
        access(folder.join("."), Access::WRITE_OK)
    };
    checked.with_context(|| format!("cannot write {}", path.display()))
}
