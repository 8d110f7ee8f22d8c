//! When a broker that is not the controller tries to become it.
//!
//! Safety never depends on this: a takeover is one write that checks the node's version. These
//! rules make it quick, and keep it from happening over and over.

use std::time::{Duration, Instant};

use kring_wire::ids::{BrokerId, ControllerEpoch};

use super::Timing;
use crate::metadata::{ControllerNode, Image};

/// A controller that has lasted this many timeouts is one that nobody is about to depose.
const SETTLED_AFTER_TIMEOUTS: u32 = 3;

/// A decision to replace the controller, as it was last observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Takeover {
    pub controller: ControllerNode,
    /// A controller that seems dead, for the new controller to fence at once.
    pub suspect: Option<BrokerId>,
}

/// What this broker has experienced of one controller.
struct Watch {
    controller: ControllerNode,
    since: Instant,
    /// When it last acted as the controller.
    heard_at: Instant,
    /// When it last gave any sign of life.
    answered_at: Instant,
    /// When it refused a connection, or was found to be silent on its streams too.
    gone_at: Option<Instant>,
}

pub struct Succession {
    own: BrokerId,
    timeout: Duration,
    silence: Duration,
    stagger: Duration,
    watch: Option<Watch>,
    stepped_at: Instant,
    /// When this broker last ran on after being held up.
    resumed_at: Instant,
    /// The epoch after this broker's own term. It deposes nobody until it has heard from that
    /// controller, or from a settled one. Otherwise the sides of a split would take turns for ever.
    deposed_by: Option<ControllerEpoch>,
}

impl Succession {
    pub fn new(now: Instant, own: BrokerId, timing: Timing) -> Self {
        let Timing { session: timeout, silence, stagger, .. } = timing;
        Self {
            own,
            timeout,
            silence,
            stagger,
            watch: None,
            stepped_at: now,
            resumed_at: now,
            deposed_by: None,
        }
    }

    /// The node as just read from the store.
    pub fn observe(&mut self, now: Instant, controller: ControllerNode) {
        match &mut self.watch {
            Some(watch) if watch.controller.epoch == controller.epoch => {
                watch.controller = controller
            }
            _ => {
                let (since, heard_at, answered_at) = (now, now, now);
                self.watch =
                    Some(Watch { controller, since, heard_at, answered_at, gone_at: None });
            }
        }
    }

    /// The controller of `epoch` has answered a poll, if only to say that it is busy.
    pub fn heard(&mut self, now: Instant, epoch: ControllerEpoch) {
        if let Some(watch) = self.watch_of(epoch) {
            (watch.heard_at, watch.answered_at, watch.gone_at) = (now, now, None);
            let is_settled = now - watch.since >= self.timeout * SETTLED_AFTER_TIMEOUTS;
            self.deposed_by.take_if(|successor| *successor == epoch || is_settled);
        }
    }

    /// The controller lives, but says that it is not the controller.
    pub fn declined(&mut self, now: Instant, epoch: ControllerEpoch) {
        if let Some(watch) = self.watch_of(epoch) {
            (watch.answered_at, watch.gone_at) = (now, None);
        }
    }

    /// The controller's address has refused a connection.
    pub fn refused(&mut self, now: Instant, epoch: ControllerEpoch) {
        if let Some(watch) = self.watch_of(epoch) {
            watch.gone_at.get_or_insert(now);
        }
    }

    /// This broker's own term has ended. Observe the node again before the next step.
    pub fn term_ended(&mut self) {
        // The node was last observed just before this broker was elected.
        self.deposed_by = self.watch.take().map(|watch| watch.controller.epoch.next().next());
    }

    /// Call it after every input and at the [deadline](Self::deadline), but not during a term.
    /// `silent` are the brokers of which this one's streams hear nothing.
    pub fn step(
        &mut self,
        now: Instant,
        image: Option<&Image>,
        silent: &[BrokerId],
    ) -> Option<Takeover> {
        let asleep = now.saturating_duration_since(std::mem::replace(&mut self.stepped_at, now));
        if asleep > self.silence / 2 {
            self.resumed_at = now;
        }
        let watch = self.watch.as_mut()?;
        if asleep > self.timeout / 2 {
            // This broker was frozen itself, which says nothing about the controller.
            (watch.heard_at, watch.answered_at) = (now, now);
        }
        let controller = watch.controller;
        let Some(elected) = controller.elected.filter(|elected| *elected != self.own) else {
            return Some(Takeover { controller, suspect: None });
        };
        if silent.contains(&elected) && now >= watch.answered_at.max(self.resumed_at) + self.silence
        {
            watch.gone_at.get_or_insert(now);
        }
        let dead = watch.gone_at.is_some() || now >= watch.answered_at + self.timeout / 2;
        (now >= self.turn(image)?)
            .then_some(Takeover { controller, suspect: dead.then_some(elected) })
    }

    pub fn deadline(&self, image: Option<&Image>) -> Instant {
        let pulse = self.stepped_at + self.silence / 8;
        self.turn(image).map_or(pulse, |turn| turn.min(pulse))
    }

    /// When this broker may depose the controller.
    fn turn(&self, image: Option<&Image>) -> Option<Instant> {
        let watch = self.watch.as_ref().filter(|_| self.deposed_by.is_none())?;
        let silent_at = watch.heard_at + self.timeout;
        let given_up_at = watch.gone_at.map_or(silent_at, |gone| gone.min(silent_at));
        Some(given_up_at + self.stagger * self.rank(watch.controller, image))
    }

    /// Active brokers go first, by id. One that has no image yet goes after the first few.
    fn rank(&self, controller: ControllerNode, image: Option<&Image>) -> u32 {
        const RANK_WITHOUT_IMAGE: u32 = 2;
        let Some(image) = image else { return RANK_WITHOUT_IMAGE };
        let goes_first = |id: &&BrokerId| {
            Some(**id) != controller.elected
                && image.is_active(**id)
                && (**id < self.own || !image.is_active(self.own))
        };
        image.brokers.keys().filter(goes_first).count() as u32
    }

    fn watch_of(&mut self, epoch: ControllerEpoch) -> Option<&mut Watch> {
        self.watch.as_mut().filter(|watch| watch.controller.epoch == epoch)
    }
}
