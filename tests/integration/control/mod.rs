//! The control plane, on real processes and a real ZooKeeper.

#[cfg(feature = "peers")]
mod access;
#[cfg(feature = "peers")]
mod bad_input;
#[cfg(feature = "peers")]
mod election;
#[cfg(feature = "peers")]
mod lost_reply;
#[cfg(feature = "peers")]
mod model;
#[cfg(feature = "peers")]
mod orders;
mod standalone;
#[cfg(feature = "peers")]
mod store;
#[cfg(feature = "peers")]
pub mod tree;

use crate::harness::Broker;

/// Key 30000, version 5, correlation id 1, no client id. A byte of 0 after it asks who the broker is.
const LINK_HEADER: [u8; 10] = [0x75, 0x30, 0, 5, 0, 0, 0, 1, 0xff, 0xff];

/// With these, nothing that a test waits for can have come from a timeout.
#[cfg(feature = "peers")]
const NO_TIMEOUTS: [&str; 3] =
    ["kring.shards=1", "broker.session.timeout.ms=3600000", "zookeeper.session.timeout.ms=3600000"];

/// Starts a broker that must refuse to, and returns what it says.
#[track_caller]
pub fn refusal_of(broker: &Broker) -> String {
    let finished = broker.program().finish();
    assert_eq!(finished.status.code(), Some(1), "{}", finished.stderr);
    finished.stderr.lines().last().unwrap_or_default().to_owned()
}
