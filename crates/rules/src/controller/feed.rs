//! Hands stored images to the brokers that poll for them.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kring_wire::ids::{BrokerEpoch, BrokerId};

use super::active::{Effect, Ticket};
use crate::link::{Reply, Update};
use crate::metadata::{Change, Image, ImageVersion};

/// A broker that is further behind than either of these gets a whole image.
const MAX_KEPT_COMMITS: usize = 64;
const MAX_KEPT_CHANGES: usize = 20_000;
const MAX_PARKED_POLLS: usize = 4096;

struct Parked {
    ticket: Ticket,
    until: Option<Instant>,
}

pub(super) struct Feed {
    image: Arc<Image>,
    /// Recent commits, oldest first, each with the version that it applies to.
    commits: VecDeque<(ImageVersion, Arc<[Change]>)>,
    /// All of these have the current image.
    parked: BTreeMap<(BrokerId, BrokerEpoch), Parked>,
    heartbeat: Option<Duration>,
}

impl Feed {
    pub fn new(image: Image, heartbeat: Option<Duration>) -> Self {
        Self {
            image: Arc::new(image),
            commits: VecDeque::new(),
            parked: BTreeMap::new(),
            heartbeat,
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    pub fn poll(
        &mut self,
        now: Instant,
        ticket: Ticket,
        poller: (BrokerId, BrokerEpoch),
        have: Option<ImageVersion>,
        effects: &mut Vec<Effect>,
    ) {
        if have != Some(self.image.version) {
            return effects.push(Effect::Reply(ticket, Reply::Update(self.update_from(have))));
        }
        if self.parked.len() >= MAX_PARKED_POLLS {
            return effects.push(Effect::Reply(ticket, Reply::Unavailable));
        }
        let until = self.heartbeat.map(|heartbeat| now + heartbeat);
        if let Some(earlier) = self.parked.insert(poller, Parked { ticket, until }) {
            effects.push(Effect::Reply(earlier.ticket, Reply::Update(Update::Unchanged)));
        }
    }

    pub fn publish(&mut self, image: Arc<Image>, changes: Vec<Change>, effects: &mut Vec<Effect>) {
        let from = mem::replace(&mut self.image, image).version;
        self.commits.push_back((from, changes.into()));
        let update = self.update_from(Some(from));
        let reply = |ticket| Effect::Reply(ticket, Reply::Update(update.clone()));
        effects.extend(self.release().map(reply));

        while self.commits.len() > MAX_KEPT_COMMITS || self.kept_changes() > MAX_KEPT_CHANGES {
            self.commits.pop_front();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.parked.values().filter_map(|poll| poll.until).min()
    }

    pub fn expire(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let due = self.parked.extract_if(.., |_, poll| poll.until.is_some_and(|end| now >= end));
        let unchanged = || Reply::Update(Update::Unchanged);
        effects.extend(due.map(|(_, poll)| Effect::Reply(poll.ticket, unchanged())));
    }

    /// Takes the parked polls, which the caller must answer.
    pub fn release(&mut self) -> impl Iterator<Item = Ticket> + use<> {
        mem::take(&mut self.parked).into_values().map(|poll| poll.ticket)
    }

    fn update_from(&self, have: Option<ImageVersion>) -> Update {
        let start = self.commits.iter().position(|(from, _)| Some(*from) == have);
        match start.zip(have) {
            Some((start, from)) => Update::Changes {
                from,
                to: self.image.version,
                changes: self.commits.range(start..).map(|(_, changes)| changes.clone()).collect(),
            },
            None => Update::Whole(self.image.clone()),
        }
    }

    fn kept_changes(&self) -> usize {
        self.commits.iter().map(|(_, changes)| changes.len()).sum()
    }
}
