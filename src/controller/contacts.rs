//! What this broker's replication streams hear of the other brokers.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kring_runtime::clock;
use kring_wire::ids::BrokerId;

/// Each stream comes here a few times a second.
pub struct Contacts {
    timeout: Duration,
    peers: Mutex<BTreeMap<BrokerId, Contact>>,
}

#[derive(Default)]
struct Contact {
    heard_at: Option<Instant>,
    found_silent_at: Option<Instant>,
}

impl Contacts {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, peers: Mutex::default() }
    }

    pub fn note_heard(&self, peer: BrokerId) {
        self.peers().insert(peer, Contact { heard_at: Some(clock::now()), found_silent_at: None });
    }

    /// One stream has heard nothing for the timeout. Another may have.
    pub fn note_silent(&self, peer: BrokerId) {
        let mut peers = self.peers();
        let contact = peers.entry(peer).or_default();
        // Streams report by ticks, so the last word may be dated a little late.
        if contact.heard_at.is_none_or(|at| clock::since(at) >= self.timeout * 3 / 4) {
            contact.found_silent_at = Some(clock::now());
        }
    }

    /// A broker to which no stream leads any more is not among them.
    pub(super) fn silent(&self) -> Vec<BrokerId> {
        let is_recent = |at| clock::since(at) < self.timeout / 2;
        let peers = self.peers();
        let silent = peers.iter().filter(|(_, it)| it.found_silent_at.is_some_and(is_recent));
        silent.map(|(&id, _)| id).collect()
    }

    fn peers(&self) -> MutexGuard<'_, BTreeMap<BrokerId, Contact>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
