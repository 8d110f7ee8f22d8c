//! The elected controller: decide, store, publish, reply, in that order.
//!
//! One commit is under way at a time. Requests that arrive meanwhile share the next.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use kring_config::Config;
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};
use uuid::Uuid;

use super::draft::Draft;
use super::feed::Feed;
use super::liveness::Liveness;
use super::placement::Preferences;
use super::recovery::Reports;
use super::timing::Timing;
use crate::link::{Reply, Request};
use crate::metadata::{Batch, Change, Image, Overrides, Timeline};

/// Requests beyond this many wait at their senders.
const MAX_WAITING_REQUESTS: usize = 4096;

/// Pairs a request with its reply. Every request gets exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// Who was elected, and to which store.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub epoch: ControllerEpoch,
    /// Random, since a store that is restored gives its epochs out again.
    pub timeline: Uuid,
    pub broker: BrokerId,
    /// The least epoch under which this process's broker registers, if it has one.
    pub broker_epoch: Option<BrokerEpoch>,
    /// A standalone broker has no peers to watch, and so needs no timers.
    pub standalone: bool,
    pub batch_bytes: usize,
    /// Since 1970.
    pub began_ms: u64,
}

#[derive(Debug)]
pub enum Input {
    Request {
        ticket: Ticket,
        seen: ControllerEpoch,
        request: Request,
    },
    /// [`Effect::Write`] succeeded.
    Stored,
    /// [`Effect::Write`] got no reply.
    WriteUnknown,
    /// [`Effect::RaiseFence`] succeeded.
    FenceRaised,
    /// The stored sequence, for [`Effect::ReadBack`].
    ReadBack(u64),
    /// The store refused an operation, another broker was elected, or this one is stopping.
    Deposed,
    StoreConnected(bool),
    /// A broker refuses connections, lost its ZooKeeper node, or was deposed for its silence.
    Unreachable {
        broker: BrokerId,
        epoch: BrokerEpoch,
    },
    /// [`Controller::deadline`] has come.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    Reply(Ticket, Reply),
    Write(Batch),
    RaiseFence,
    ReadBack,
    /// The term is over, and every request has been answered.
    Resign,
}

/// Changes on their way to the store, and the replies that wait for them.
struct Commit {
    changes: Vec<Change>,
    /// How many of them earlier batches have stored.
    stored: usize,
    batch: Batch,
    replies: Vec<(Ticket, Reply)>,
}

pub struct Controller {
    config: Arc<Config>,
    unclean_by_default: bool,
    timing: Option<Timing>,
    term: Term,
    began_at: Instant,
    feed: Feed,
    liveness: Liveness,
    reports: Reports,
    preferences: Preferences,
    waiting: Vec<(Ticket, Request)>,
    commit: Option<Commit>,
    /// What was loaded may be a predecessor's half-finished work.
    resumed: bool,
    rebalance_at: Option<Instant>,
    disconnected_at: Option<Instant>,
    resigned: bool,
}

impl Controller {
    /// Starts from what was loaded after the election. Step it with [`Input::Tick`] at once.
    pub fn new(now: Instant, config: Arc<Config>, term: Term, mut loaded: Image) -> Self {
        loaded.version.controller_epoch = term.epoch;
        loaded.controller = term.broker;
        let timing = (!term.standalone).then(|| Timing::of(&config));
        Self {
            liveness: Liveness::new(now, timing, &loaded),
            feed: Feed::new(loaded, timing.map(|timing| timing.heartbeat)),
            reports: Reports::default(),
            preferences: Preferences::default(),
            waiting: Vec::new(),
            commit: None,
            resumed: false,
            rebalance_at: timing.and_then(|timing| Some(now + timing.rebalance?)),
            disconnected_at: None,
            resigned: false,
            unclean_by_default: config.topic(&Overrides::new()).unclean_leader_election_enable,
            timing,
            config,
            term,
            began_at: now,
        }
    }

    /// The last image that was stored and published.
    pub fn image(&self) -> &Arc<Image> {
        self.feed.image()
    }

    /// For the partitions that the next commit creates.
    pub fn prefer(&mut self, preferences: Preferences) {
        self.preferences = preferences;
    }

    /// When [`Input::Tick`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        if self.resigned {
            return None;
        }
        let decisions = [self.liveness.deadline(self.image()), self.rebalance_at];
        let decisions = decisions.into_iter().filter(|_| self.can_decide());
        decisions.chain([self.feed.deadline(), self.resigns_at()]).flatten().min()
    }

    pub fn step(&mut self, now: Instant, input: Input, effects: &mut Vec<Effect>) {
        if self.resigned {
            if let Input::Request { ticket, .. } = input {
                effects.push(Effect::Reply(ticket, Reply::NotController));
            }
            return;
        }
        self.liveness.excuse_own_stall(now, self.deadline());
        match input {
            Input::Request { ticket, seen, .. } if seen > self.term.epoch => {
                effects.push(Effect::Reply(ticket, Reply::NotController));
            }
            Input::Request { ticket, request, .. } => self.admit(now, ticket, request, effects),
            Input::Stored => self.on_stored(now, effects),
            // Reading first would race with the write, which may still be on its way.
            Input::WriteUnknown => effects.push(Effect::RaiseFence),
            Input::FenceRaised => effects.push(Effect::ReadBack),
            Input::ReadBack(sequence) => self.on_read_back(now, sequence, effects),
            Input::Deposed => self.resign(effects),
            Input::StoreConnected(connected) => self.on_store_connected(now, connected, effects),
            Input::Unreachable { broker, epoch } => self.liveness.suspect(broker, epoch),
            Input::Tick => {}
        }
        if self.resigns_at().is_some_and(|deadline| now >= deadline) {
            self.resign(effects);
        }
        self.feed.expire(now, effects);
        if self.can_decide() {
            self.decide(now, effects);
        }
    }

    fn can_decide(&self) -> bool {
        self.commit.is_none() && self.disconnected_at.is_none() && !self.resigned
    }

    fn resigns_at(&self) -> Option<Instant> {
        Some(self.disconnected_at? + self.timing?.store_session)
    }

    fn admit(&mut self, now: Instant, ticket: Ticket, request: Request, effects: &mut Vec<Effect>) {
        if let Request::Poll { broker, epoch, have, silent } = request {
            let image = self.feed.image();
            self.liveness.on_heartbeat(now, image, broker, epoch, have);
            silent.into_iter().for_each(|peer| self.liveness.on_silent_streams(now, image, peer));
            self.feed.poll(now, ticket, (broker, epoch), have, effects);
        } else if request == Request::LatestVersion {
            effects.push(Effect::Reply(ticket, Reply::Done(self.image().version)));
        } else if self.disconnected_at.is_some() || self.waiting.len() >= MAX_WAITING_REQUESTS {
            effects.push(Effect::Reply(ticket, Reply::Unavailable));
        } else {
            self.waiting.push((ticket, request));
        }
    }

    fn decide(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let image = self.feed.image().clone();
        let now_ms = self.term.began_ms + (now - self.began_at).as_millis() as u64;
        let mut draft =
            Draft::new(&self.config, self.unclean_by_default, image, &mut self.reports, now_ms);
        draft.preferences = mem::take(&mut self.preferences);
        if !mem::replace(&mut self.resumed, true) {
            draft.settle_all();
        }
        let replies: Vec<_> = mem::take(&mut self.waiting)
            .into_iter()
            .map(|(ticket, request)| (ticket, draft.serve(request)))
            .collect();
        // Fencing the others first could leave a restarted broker as the last member of an ISR,
        // just before it says that it has lost data.
        let registered = draft.image.brokers.get(&self.term.broker).map(|own| own.epoch);
        // A quorum's controller does not wait until its broker has recovered its logs.
        let has_waited = self.config.is_controller()
            && self.timing.is_some_and(|timing| now >= self.began_at + timing.session);
        if registered >= self.term.broker_epoch || has_waited {
            let verdicts = self.liveness.verdicts(now, self.feed.image());
            draft.set_fences(&verdicts);
        } else {
            self.liveness.postpone(now);
        }
        if self.rebalance_at.is_some_and(|due| now >= due) {
            self.rebalance_at = self.timing.and_then(|timing| Some(now + timing.rebalance?));
            draft.elect_preferred_leaders();
        }
        draft.advance_plan();

        let mut changes = draft.finish();
        if changes.is_empty() {
            return self.reply(replies, effects);
        }
        let (last, id) = (self.image().revision(), self.term.timeline);
        if last.timeline != id {
            changes.insert(0, Change::Timeline(Timeline { id, after: last.sequence }));
        }
        let batch = Batch::cut(self.feed.image(), &changes, self.term.batch_bytes);
        effects.push(Effect::Write(batch.clone()));
        self.commit = Some(Commit { changes, stored: 0, batch, replies });
    }

    fn on_stored(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let Some(mut commit) = self.commit.take() else { return };
        commit.stored += commit.batch.changes.len();
        let rest = &commit.changes[commit.stored..];
        if rest.is_empty() {
            self.liveness.on_published(now, commit.batch.after.version, &commit.changes);
            self.feed.publish(commit.batch.after, commit.changes, effects);
            return self.reply(commit.replies, effects);
        }
        commit.batch = Batch::cut(&commit.batch.after, rest, self.term.batch_bytes);
        effects.push(Effect::Write(commit.batch.clone()));
        self.commit = Some(commit);
    }

    fn on_read_back(&mut self, now: Instant, sequence: u64, effects: &mut Vec<Effect>) {
        let Some(Commit { batch, .. }) = &self.commit else { return };
        if sequence == batch.before.version.sequence {
            effects.push(Effect::Write(batch.clone()));
        } else if sequence == batch.after.version.sequence {
            // A successor's first write has this sequence too, so the store answers a read-back
            // only while this term's fence still stands.
            self.on_stored(now, effects);
        } else {
            self.resign(effects);
        }
    }

    fn on_store_connected(&mut self, now: Instant, connected: bool, effects: &mut Vec<Effect>) {
        if connected {
            self.disconnected_at = None;
            return;
        }
        self.disconnected_at.get_or_insert(now);
        let refused = self.waiting.drain(..).map(|(ticket, _)| ticket);
        effects.extend(refused.map(|ticket| Effect::Reply(ticket, Reply::Unavailable)));
    }

    fn reply(&self, replies: Vec<(Ticket, Reply)>, effects: &mut Vec<Effect>) {
        let published = self.image().version;
        for (ticket, mut reply) in replies {
            if let Some(version) = reply.version_mut() {
                *version = published;
            }
            effects.push(Effect::Reply(ticket, reply));
        }
    }

    fn resign(&mut self, effects: &mut Vec<Effect>) {
        if mem::replace(&mut self.resigned, true) {
            return;
        }
        let committing = self.commit.take().into_iter().flat_map(|commit| commit.replies);
        let tickets = (committing.map(|(ticket, _)| ticket))
            .chain(self.waiting.drain(..).map(|(ticket, _)| ticket))
            .chain(self.feed.release());
        effects.extend(tickets.map(|ticket| Effect::Reply(ticket, Reply::NotController)));
        effects.push(Effect::Resign);
    }
}
