//! A seeded simulation of a cluster that runs the shipped replication and controller rules.
//!
//! The rules are the real ones. What drives them is a model that mirrors the real drivers: the
//! [`broker`] with its logs, the [`network`] and [`zookeeper`]. A run has [`faults`] first, then
//! heals and demands progress. The [`checkers`] watch every step.
//!
//! # What may go wrong
//!
//! Messages are lost, late and repeated, and links are cut, refused or slow. Any number of brokers
//! freeze, are killed, lose power or lose their disks. ZooKeeper goes away, expires sessions, and
//! loses requests and replies, but keeps what it has stored. Nobody lies, and a log loses only its
//! tail. Some runs end on a tree from a backup, which only has to be refused.
//!
//! # What is promised
//!
//! A record counts as acknowledged once a leader's watermark has passed it. It survives until faults
//! have destroyed `min.insync.replicas` copies of it, also when every broker has lost power and the
//! longest log has to lead. The minimum is capped at the replica count, and is the lowest since the
//! ISR was last whole. Cancelling a move may remove complete replicas, and then promises only as
//! many copies as it leaves, which is at least one. With unclean elections switched on, no record
//! is promised to survive one.

mod broker;
mod checkers;
mod environment;
mod faults;
mod message;
mod network;
mod scenario;
mod world;
mod zookeeper;

use std::ops::Range;
use std::panic::catch_unwind;

use self::world::{Summary, World};

const SEEDS_VARIABLE: &str = "KRING_SIMULATOR_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..300;

/// `FIRST..END`, or one seed.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return DEFAULT_SEEDS };
    let number = |text: &str| -> u64 {
        text.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} is a seed or FIRST..END"))
    };
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} names no seed");
    seeds
}

fn run(seed: u64, is_traced: bool) -> Summary {
    let failure = match catch_unwind(|| World::new(seed, is_traced).run()) {
        Ok(Ok(summary)) => return summary,
        Ok(Err(violation)) => violation.to_string(),
        Err(_) => "a panic".to_owned(),
    };
    panic!(
        "seed {seed}: {failure}\nreplay: {SEEDS_VARIABLE}={seed} \
         cargo test -p kring --test integration simulator::every_seed"
    );
}

#[test]
fn every_seed_keeps_every_invariant() {
    let seeds = chosen_seeds();
    let is_traced = seeds.end - seeds.start == 1;
    let mut total = Summary::default();
    seeds.clone().for_each(|seed| total += run(seed, is_traced));
    println!("seeds {seeds:?}: {total:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}
