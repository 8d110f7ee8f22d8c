//! The command. Each seed gets a process of its own, so none leaves anything to the next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use crate::scenarios::Scenario;
use crate::store::StoreKind;
use crate::{messages, scale, seed};

/// So many seeds reach every rare path. Fewer are not expected to.
const SEEDS_FOR_ALL_PATHS: usize = 600;

/// Runs whole kring brokers under seeded faults, and exits with 0 if every seed passes.
#[derive(Parser)]
#[command(name = "tests/simulate")]
struct Args {
    /// One seed, or those from A up to, but not including, B
    #[arg(long, value_name = "N | A..B", default_value = "0..600", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Run every seed on this store, and not on each in turn
    #[arg(long, value_enum)]
    store: Option<StoreKind>,
    /// Of those, run only the seeds that play this scenario
    #[arg(long, value_name = "NAME", hide_possible_values = true)]
    scenario: Option<Scenario>,
    /// End with a hash of the whole trace
    #[arg(long)]
    digest: bool,
    /// Print the trace of the first seed, and run no other
    #[arg(long)]
    trace: bool,
    /// Start no seed after this many seconds
    #[arg(long)]
    seconds: Option<u64>,
    /// Start no seed after one has failed
    #[arg(long)]
    fail_fast: bool,
    /// Run no seed, but count what a record costs with 2, 8 and 64 shards
    #[arg(long)]
    scale: bool,
    #[arg(long, hide = true)]
    in_process: bool,
    /// Shards, and batches in a request.
    #[arg(long, hide = true, num_args = 2)]
    count: Vec<usize>,
}

impl Args {
    fn store_of(&self, seed: u64) -> StoreKind {
        self.store.unwrap_or(StoreKind::of(seed))
    }
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|error| format!("{text:?}: {error}"));
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)?..number(end)?,
        None => number(text).map(|seed| seed..seed.saturating_add(1))?,
    };
    if seeds.is_empty() { Err("that is no seed at all".into()) } else { Ok(seeds) }
}

#[derive(Default)]
struct Tally {
    digests: BTreeMap<u64, u64>,
    failures: usize,
    /// How many seeds have reached each rare path.
    reached: BTreeMap<String, usize>,
}

pub fn main() -> ExitCode {
    let args = Args::parse();
    if let [shards, batches] = args.count[..] {
        scale::count(shards, batches);
    }
    if args.scale {
        return scale::compare();
    }
    if args.trace || args.in_process {
        seed::run(args.seeds.start, args.store_of(args.seeds.start), args.trace);
    }
    let (tally, started) = (Mutex::new(Tally::default()), Instant::now());
    let is_wanted = |&seed: &u64| {
        args.scenario.is_none_or(|it| Scenario::of(seed, args.store_of(seed)) == Some(it))
    };
    let seeds = Mutex::new(args.seeds.clone().filter(is_wanted));
    let next_seed = || {
        let is_late = args.seconds.is_some_and(|it| started.elapsed() > Duration::from_secs(it));
        let gives_up = args.fail_fast && tally.lock().unwrap().failures > 0;
        seeds.lock().unwrap().next().filter(|_| !is_late && !gives_up)
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                std::iter::from_fn(next_seed)
                    .for_each(|seed| run(seed, args.store_of(seed), &tally))
            });
        }
    });
    let has_passed = tally.into_inner().unwrap().report(&args);
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(seed: u64, store: StoreKind, tally: &Mutex<Tally>) {
    let mut command = Command::new("/proc/self/exe");
    command.args(["--store", &name_of(store)]);
    let output = command.args(["--in-process", "--seeds", &seed.to_string()]).output();
    let output = output.expect("the simulator can start itself");
    let mut tally = tally.lock().unwrap();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        match line.split_once(' ') {
            Some(("reached", path)) => *tally.reached.entry(path.into()).or_default() += 1,
            Some(("digest", digest)) => {
                tally.digests.insert(seed, u64::from_str_radix(digest, 16).expect("it is hex"));
            }
            _ => {}
        }
    }
    if !output.status.success() {
        tally.failures += 1;
        tally.digests.entry(seed).or_default();
        let errors = String::from_utf8_lossy(&output.stderr);
        let reason = errors.lines().next().map_or(output.status.to_string(), str::to_owned);
        println!("seed {seed} failed: {reason}");
    }
}

fn name_of(store: StoreKind) -> String {
    store.to_possible_value().expect("none is hidden").get_name().into()
}

impl Tally {
    fn report(mut self, args: &Args) -> bool {
        let seeds = self.digests.len();
        if seeds >= SEEDS_FOR_ALL_PATHS {
            messages::rare_paths(args.store)
                .for_each(|path| _ = self.reached.entry(path.into()).or_default());
        }
        println!(" seeds  rare path");
        self.reached.iter().for_each(|(path, count)| println!("{count:6}  {path}"));
        let missed = self.reached.values().filter(|&&count| count == 0).count();
        println!("{seeds} seeds, {} failed; {missed} rare paths were missed", self.failures);
        if self.failures > 0 {
            let store =
                args.store.map(|it| format!(" --store {}", name_of(it))).unwrap_or_default();
            println!("tests/simulate{store} --seeds N --trace shows what happened in seed N");
        }
        if args.digest {
            let digest = self.digests.values().fold(0, |all: u64, one| all.rotate_left(1) ^ one);
            println!("digest {digest:016x}");
        }
        self.failures == 0 && missed == 0
    }
}
