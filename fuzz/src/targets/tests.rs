//! Runs each target over its seeds and over some damage to them, so that no target goes stale.

use fastrand::Rng;
use kafka_protocol::messages::ApiKey;

use super::*;

const DAMAGED_INPUTS: usize = 300;

fn rehearse(seeds: fn() -> Vec<Vec<u8>>, check: fn(&[u8]) -> bool) {
    let (seeds, rng) = (seeds(), &mut Rng::with_seed(1));
    for (number, seed) in seeds.iter().enumerate() {
        assert!(check(seed), "seed {number} is refused: {}", seed.escape_ascii());
    }
    let damaged = (0..DAMAGED_INPUTS).map(|turn| samples::damage(rng, &seeds[turn % seeds.len()]));
    assert!(damaged.filter(|input| !check(input)).count() > 0, "no damage was noticed");
}

#[test]
fn frames() {
    rehearse(frames::seeds, frames::check);
}

#[test]
fn decoding() {
    rehearse(decoding::seeds, decoding::check);
}

#[test]
fn batches() {
    rehearse(batches::seeds, batches::check);
}

#[test]
fn recovery() {
    rehearse(recovery::seeds, recovery::check);
}

#[test]
fn coordinators() {
    rehearse(coordinators::seeds, coordinators::check);
}

#[test]
fn properties() {
    rehearse(properties::seeds, properties::check);
}

#[test]
fn logins() {
    rehearse(logins::seeds, logins::check);
}

#[test]
fn telemetry() {
    rehearse(telemetry::seeds, telemetry::check);
}

#[test]
fn every_request_that_the_broker_serves_is_fuzzed() {
    let table = include_str!("../../../docs/apis.md").split("\n## ").nth(1).unwrap();
    let cells = table.split('|').map(str::trim);
    let served: Vec<_> =
        cells.filter_map(|cell| ApiKey::iter().find(|key| format!("{key:?}") == cell)).collect();
    assert!(served.len() > 40);
    for key in served {
        let is_listed = messages::REQUESTS.iter().any(|message| message.key == key as i16);
        assert!(is_listed, "add {key:?}Request to fuzz/src/targets/messages.rs");
    }
}
