//! One seed: a cluster starts, suffers faults, heals, and is checked.

use std::fmt;
use std::time::Duration;

use kring_runtime::simulation;

use crate::cluster::Cluster;
use crate::scenarios::{self, Ending, Scenario};
use crate::settings::Settings;
use crate::store::StoreKind;
use crate::{checkers, faults, messages};

pub fn run(seed: u64, store: StoreKind, prints_trace: bool) -> ! {
    if prints_trace {
        simulation::print_trace();
    }
    messages::capture();
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("{}", panic.to_string().replace('\n', " "));
        print_panic(panic);
        end(1);
    }));
    if let Err(stuck) = simulation::run(seed, simulate(seed, store)) {
        fail("progress", format_args!("{stuck}"));
    }
    end(0)
}

/// Ends the seed, because a checker has found its invariant broken.
pub fn fail(checker: &'static str, reason: fmt::Arguments<'_>) -> ! {
    eprintln!("{checker}, at {:.3} s: {reason}", simulation::elapsed().as_secs_f64());
    end(1)
}

fn end(status: i32) -> ! {
    simulation::paths_reached().iter().for_each(|path| println!("reached {path}"));
    println!("digest {:016x}", simulation::trace_digest());
    simulation::exit(status)
}

async fn simulate(seed: u64, store: StoreKind) {
    let scenario = Scenario::of(seed, store);
    let cluster = Cluster::start(Settings::random(store, scenario)).await;
    checkers::start(&cluster);
    // A scenario starts from a sound cluster, so its seed only waits a little.
    faults::inflict(&cluster, Duration::from_secs(if scenario.is_some() { 0 } else { 10 })).await;
    if let Some(scenario) = scenario
        && scenarios::play(&cluster, scenario).await == Ending::Refused
    {
        return;
    }
    cluster.accept_losses_if_any_are_due();
    cluster.workload().finish().await;
    checkers::finish(&cluster).await;
}
