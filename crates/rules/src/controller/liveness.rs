//! Who is to be fenced, and whose fence is to be lifted.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use kring_wire::ids::{BrokerEpoch, BrokerId};

use super::Timing;
use crate::metadata::{Change, Image, ImageVersion};

pub(super) struct Verdict {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
    pub fenced: bool,
    pub reason: &'static str,
}

struct Session {
    heard_at: Instant,
    /// The image that last changed this broker's record, or the first of this term.
    recorded_in: ImageVersion,
}

pub(super) struct Liveness {
    timing: Option<Timing>,
    /// When the controller last ran on after being held up.
    resumed_at: Instant,
    sessions: BTreeMap<BrokerId, Session>,
    suspects: BTreeSet<(BrokerId, BrokerEpoch)>,
    revived: BTreeSet<(BrokerId, BrokerEpoch)>,
}

impl Liveness {
    pub fn new(now: Instant, timing: Option<Timing>, image: &Image) -> Self {
        let session = |id: &BrokerId| (*id, Session { heard_at: now, recorded_in: image.version });
        let sessions = image.brokers.keys().map(session).collect();
        let (suspects, revived) = Default::default();
        Self { timing, resumed_at: now, sessions, suspects, revived }
    }

    pub fn on_heartbeat(
        &mut self,
        now: Instant,
        image: &Image,
        broker: BrokerId,
        epoch: BrokerEpoch,
        have: Option<ImageVersion>,
    ) {
        let stored = image.brokers.get(&broker).filter(|stored| stored.epoch == epoch);
        let (Some(stored), Some(session)) = (stored, self.sessions.get_mut(&broker)) else {
            return;
        };
        session.heard_at = now;
        // A heartbeat that has not seen the fence may be the last word of a dead broker.
        if stored.fenced && !stored.stopping && have >= Some(session.recorded_in) {
            self.revived.insert((broker, epoch));
        }
    }

    /// A busy control thread misses heartbeats, and a busy shard leaves its streams silent. A broker
    /// that does both has stopped.
    pub fn on_silent_streams(&mut self, now: Instant, image: &Image, broker: BrokerId) {
        if let Some(stored) = image.brokers.get(&broker).filter(|stored| !stored.fenced)
            && let Some((session, timing)) = self.sessions.get(&broker).zip(self.timing)
            && now >= session.heard_at.max(self.resumed_at) + timing.silence
        {
            self.suspect(broker, stored.epoch);
        }
    }

    pub fn suspect(&mut self, broker: BrokerId, epoch: BrokerEpoch) {
        self.revived.remove(&(broker, epoch));
        self.suspects.insert((broker, epoch));
    }

    pub fn on_published(&mut self, now: Instant, version: ImageVersion, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Broker { id, .. } => {
                    self.sessions.insert(*id, Session { heard_at: now, recorded_in: version });
                }
                Change::Unregister { id } => {
                    self.sessions.remove(id);
                }
                _ => {}
            }
        }
    }

    /// A controller that overslept was itself frozen, and could not hear anybody.
    pub fn excuse_own_stall(&mut self, now: Instant, due: Option<Instant>) {
        let Some((due, timing)) = due.zip(self.timing) else { return };
        if now > due + timing.silence / 4 {
            self.resumed_at = now;
        }
        if now > due + timing.session / 4 {
            self.postpone(now);
        }
    }

    /// Gives every broker a whole timeout from now.
    pub fn postpone(&mut self, now: Instant) {
        self.sessions.values_mut().for_each(|session| session.heard_at = now);
    }

    pub fn deadline(&self, image: &Image) -> Option<Instant> {
        self.expiries(image).map(|(_, _, expiry)| expiry).min()
    }

    pub fn verdicts(&mut self, now: Instant, image: &Image) -> Vec<Verdict> {
        let verdict =
            |fenced, reason| move |(broker, epoch)| Verdict { broker, epoch, fenced, reason };
        let revived = mem::take(&mut self.revived).into_iter().map(verdict(false, "heartbeat"));
        let suspects = mem::take(&mut self.suspects).into_iter().map(verdict(true, "unreachable"));
        let silent = (self.expiries(image))
            .filter(|(_, _, expiry)| now >= *expiry)
            .map(|(broker, epoch, _)| (broker, epoch))
            .map(verdict(true, "missed heartbeats"));
        suspects.chain(silent).chain(revived).collect()
    }

    fn expiries(&self, image: &Image) -> impl Iterator<Item = (BrokerId, BrokerEpoch, Instant)> {
        image.brokers.iter().filter(|(_, broker)| !broker.fenced).filter_map(|(id, broker)| {
            Some((*id, broker.epoch, self.sessions.get(id)?.heard_at + self.timing?.session))
        })
    }
}
