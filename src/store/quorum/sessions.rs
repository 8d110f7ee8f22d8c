//! Which nodes a voter hears from. It is in memory only, and only a leader's counts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kring_rules::controller::MAX_BROKERS;
use kring_rules::metadata::NodeOwner;
use kring_runtime::clock;
use kring_wire::ids::{BrokerEpoch, BrokerId};
use openraft::ServerState;
use uuid::Uuid;

use super::messages::Presence;
use super::raft::{Metrics, Timing, VoterKey};
use super::state::Claimant;

const MAX_SESSIONS: usize = 4 * MAX_BROKERS;
/// Longer than anybody waits.
const UNDECIDED: Duration = Duration::from_secs(u32::MAX as u64);

pub struct Sessions {
    timing: Timing,
    /// By id and incarnation.
    nodes: BTreeMap<(BrokerId, Uuid), (Presence, Instant)>,
    /// Since when this voter has led without a pause. Silence before that says nothing.
    listening_since: Instant,
    ticked_at: Instant,
    caught_up_at: BTreeMap<VoterKey, Instant>,
}

impl Sessions {
    pub fn new(timing: Timing) -> Self {
        let (now, nodes, caught_up_at) = (clock::now(), BTreeMap::new(), BTreeMap::new());
        Self { timing, nodes, listening_since: now, ticked_at: now, caught_up_at }
    }

    pub fn hear(&mut self, presence: Presence) {
        let key = (presence.id, presence.incarnation);
        if self.nodes.len() < MAX_SESSIONS || self.nodes.contains_key(&key) {
            self.nodes.insert(key, (presence, clock::now()));
        }
    }

    pub fn tick(&mut self, metrics: &Metrics) {
        let now = clock::now();
        let asleep = now - std::mem::replace(&mut self.ticked_at, now);
        if metrics.state != ServerState::Leader || asleep > self.timing.watch {
            self.listening_since = now;
        }
        self.nodes.retain(|_, (_, heard_at)| now - *heard_at < self.timing.session);
        self.caught_up_at.retain(|key, _| metrics.membership_config.get_node(key).is_some());
        for (key, matched) in metrics.replication.iter().flatten() {
            if matched.map(|it| it.index) == metrics.last_log_index {
                self.caught_up_at.insert(*key, now);
            }
        }
    }

    fn has_listened_for(&self, time: Duration) -> bool {
        clock::since(self.listening_since) >= time
            && clock::since(self.ticked_at) <= self.timing.watch
    }

    /// Nothing once its session has expired.
    pub fn owner(
        &self,
        id: BrokerId,
        (epoch, claimant): &(BrokerEpoch, Claimant),
    ) -> Option<NodeOwner> {
        let heard_at = self.nodes.get(&(id, claimant.incarnation)).map(|it| it.1);
        let session_timeout = match heard_at.filter(|at| clock::since(*at) < self.timing.session) {
            Some(_) => self.timing.session,
            None if self.has_listened_for(self.timing.session) => return None,
            // Outliving a timeout under a new leader does not show that it is alive.
            None => UNDECIDED,
        };
        Some(NodeOwner {
            epoch: *epoch,
            incarnation: Some(claimant.incarnation),
            in_this_session: true,
            directories: claimant.directories.clone(),
            link: claimant.link.clone(),
            session_timeout,
        })
    }

    /// The latest process of each id, with when it was last heard.
    pub fn latest(&self) -> impl Iterator<Item = &(Presence, Instant)> {
        let mut all: Vec<_> = self.nodes.values().collect();
        all.sort_by_key(|(_, heard_at)| *heard_at);
        all.into_iter().map(|it| (it.0.id, it)).collect::<BTreeMap<_, _>>().into_values()
    }

    pub fn is_heard(&self, voter: VoterKey) -> bool {
        self.nodes.values().any(|(presence, heard_at)| {
            presence.controller.as_ref().is_some_and(|it| it.0 == voter)
                && clock::since(*heard_at) < self.timing.timeout
        })
    }

    pub fn has_lost_its_store(&self, voter: VoterKey) -> bool {
        let mut keys =
            self.latest().filter_map(|(presence, _)| Some(presence.controller.as_ref()?.0));
        keys.any(|key| key.id == voter.id && key != voter)
    }

    pub fn is_gone(&self, voter: VoterKey) -> bool {
        !self.is_heard(voter) && self.has_listened_for(self.timing.timeout)
    }

    pub fn caught_up_at(&self, voter: VoterKey) -> Option<Instant> {
        self.caught_up_at.get(&voter).copied()
    }
}
