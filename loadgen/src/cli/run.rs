//! `kring-loadgen run`

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::builder::RangedU64ValueParser;

use super::order::Order;
use super::{CpuList, Exit, Stop, show};
use crate::conductor::interrupt::Interrupt;
use crate::conductor::launcher::Launcher;
use crate::conductor::{Commands, MetricsAddress};
use crate::input::driver::MAX_REPLICAS;
use crate::input::sweep::Dimension;
use crate::input::values;
use crate::kafka::connection;
use crate::launch::recipe::{Size, Store};
use crate::plan::Part;

const MAX_LABEL_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// A workload file of the OpenMessaging Benchmark, or one that is built in: balance, failover,
    /// group-churn, million, reassignment, rolling-restart or steady-replication
    #[arg(value_name = "WORKLOAD")]
    pub workload: Option<PathBuf>,
    /// A driver file of that benchmark, with the settings of clients and topics
    #[arg(long, value_name = "DRIVER.yaml")]
    pub driver: Option<PathBuf>,
    /// A running cluster; repeat it to run on several in turn [default: the driver's
    /// bootstrap.servers]
    #[arg(long, value_name = "HOST:PORT")]
    pub bootstrap_server: Vec<String>,
    /// Where its brokers have their metrics, for the report's timeline
    #[arg(long, value_name = "[ID=]HOST:PORT", value_delimiter = ',', value_parser = MetricsAddress::parse)]
    pub metrics: Vec<MetricsAddress>,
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
    /// Run with each of these values; repeat it for every combination. KEY is a field of the workload
    /// or the driver, or a setting after producer., consumer., topic. or broker.
    #[arg(long, value_name = "KEY=V1,V2", value_parser = Dimension::parse)]
    pub sweep: Vec<Dimension>,
    /// Keep the results that the same command has finished before, and do the other runs
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// A name for the run in summaries and reports
    #[arg(long, value_name = "NAME", value_parser = label)]
    pub label: Option<String>,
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
    /// Let the workload's events run commands
    #[arg(long)]
    pub allow_exec: bool,
    #[command(flatten)]
    pub commands: Commands,
    /// Where the result goes [default: loadgen-TIME.json]
    #[arg(long, value_name = "RESULT.json")]
    pub output: Option<PathBuf>,
    /// Also write the page that `report` makes
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

fn label(text: &str) -> Result<String, String> {
    let label = Some(text.trim()).filter(|label| (1..=MAX_LABEL_BYTES).contains(&label.len()));
    label.map(Into::into).ok_or(format!("text of up to {MAX_LABEL_BYTES} bytes"))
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
