//! The coordinator's state, and the events that do not come from a client.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use kring_config::{GroupConfig, GroupConfigs};
use kring_wire::ids::Offset;
use uuid::Uuid;

use super::answer::{Answer, Explained, Outcome};
use super::classic::ClassicGroup;
use super::consumer::Subscribers;
use super::key::{Key, Subject};
use super::name::Name;
use super::offsets::Sweep;
use super::settings::{MAX_GROUP_ID_BYTES, Settings};
use super::share::{Round, Rounds};
use super::store::Store;
use crate::acl::Access;
use crate::coordinator::{Coordinator, Entry, UnreadableRecord};
use crate::metadata::Image;

pub type Step = crate::coordinator::Step<GroupCoordinator>;

pub struct GroupCoordinator {
    pub(super) settings: Settings,
    pub(super) image: Arc<Image>,
    pub(super) store: Store,
    /// Every group that is not a consumer or a share group, also one that has nothing but offsets.
    pub(super) classic: BTreeMap<Name, ClassicGroup>,
    /// The groups whose subscriptions have been resolved since topics last changed.
    pub(super) resolved: BTreeSet<Name>,
    /// The classic members of consumer groups that have been told to rejoin, by group and id.
    pub(super) told_to_rejoin: BTreeSet<(Name, Name)>,
    /// By group.
    pub(super) subscribers: BTreeMap<Name, Subscribers>,
    pub(super) sweep: Sweep,
    pub(super) rounds: Rounds,
    random: fastrand::Rng,
}

/// Who sent a request, and in which version.
#[derive(Clone, Debug)]
pub struct Caller {
    pub version: i16,
    pub client_id: StrBytes,
    pub address: IpAddr,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// A group has a new assignment.
    Rebalanced(Rebalance),
    /// Call the share coordinators, and then [`GroupCoordinator::end_round`].
    Call(Round),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebalance {
    Classic,
    Consumer,
    Share,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    /// A member has been silent, or a member id has gone unused.
    Session { group: Name, member: Name },
    /// A classic group has waited long enough for its members to join, or to sync.
    Phase { group: Name },
    /// A member of a consumer group has taken too long over its part in a rebalance.
    Rebalance { group: Name, member: Name },
    /// It is time to look for expired offsets and groups.
    Retention,
    /// The next slice of a sweep may run.
    Sweep,
}

impl Timer {
    pub(super) fn session(group: &Name, member: &Name) -> Self {
        Self::Session { group: group.clone(), member: member.clone() }
    }

    pub(super) fn rebalance(group: &Name, member: &Name) -> Self {
        Self::Rebalance { group: group.clone(), member: member.clone() }
    }
}

impl Caller {
    /// The address as Java prints it, which is what Kafka's tools show.
    pub(super) fn host(&self) -> Name {
        Name::trusted(&format!("/{}", self.address))
    }
}

impl GroupCoordinator {
    /// Member ids come from `seed`, so it must differ from one load to the next.
    pub fn new(settings: Settings, image: Arc<Image>, seed: u64) -> Self {
        Self {
            settings,
            image,
            store: Store::default(),
            classic: BTreeMap::new(),
            resolved: BTreeSet::new(),
            told_to_rejoin: BTreeSet::new(),
            subscribers: BTreeMap::new(),
            sweep: Sweep::default(),
            rounds: Rounds::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Members get their group's new settings with their next heartbeat.
    pub fn configure_groups(&mut self, groups: Arc<GroupConfigs>) {
        self.settings.groups = groups;
    }

    pub(super) fn config_of(&self, group: &str) -> &GroupConfig {
        self.settings.groups.get(group)
    }

    /// Groups follow a change of topics or of rights at their next heartbeat.
    pub fn follow(&mut self, image: Arc<Image>, step: &mut Step) {
        let old = std::mem::replace(&mut self.image, image);
        if self.group_count() == 0 {
            return;
        }
        if !Arc::ptr_eq(&old.acls, &self.image.acls) {
            self.resolved.clear();
        }
        let sizes = |image: &Arc<Image>| -> Vec<_> {
            image.topics.values().map(|topic| (topic.id, topic.partitions.len())).collect()
        };
        if sizes(&old) == sizes(&self.image) {
            return;
        }
        self.resolved.clear();
        if old.topics.keys().any(|id| !self.image.topics.contains_key(id)) {
            self.start_sweep(step);
        }
    }

    fn group_count(&self) -> usize {
        self.classic.len() + self.store.consumer.len() + self.store.share.len()
    }

    pub(super) fn exists(&self, group: &str) -> bool {
        self.classic.contains_key(group)
            || self.store.consumer.contains_key(group)
            || self.is_share(group)
    }

    /// In Kafka's words, which its tools print.
    pub(super) fn not_found(&self, group: &str, kind: &str) -> Explained {
        let message = match self.exists(group) {
            true => format!("Group {group} is not a {kind} group."),
            false => format!("Group {group:.MAX_GROUP_ID_BYTES$} not found."),
        };
        Explained(ResponseError::GroupIdNotFound, Some(message))
    }

    pub(super) fn is_share(&self, group: &str) -> bool {
        self.store.share.contains_key(group)
    }

    /// A share group has no committed offsets, and never changes its kind.
    pub(super) fn refuse_share(&self, group: &str) -> Outcome<()> {
        if self.is_share(group) { Err(ResponseError::GroupIdNotFound) } else { Ok(()) }
    }

    /// Checks that a group of consumers exists, or that any group may be created.
    pub(super) fn admit_group(&self, group: &str) -> Outcome<Name> {
        self.refuse_share(group)?;
        if group.len() > MAX_GROUP_ID_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        if self.group_count() >= self.settings.max_groups && !self.exists(group) {
            return Err(ResponseError::PolicyViolation);
        }
        Name::new(group)
    }

    pub(super) fn random_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }

    /// `None` logs a tombstone.
    pub(super) fn log(
        &mut self,
        group: &str,
        subject: Subject,
        value: Option<Bytes>,
        step: &mut Step,
    ) {
        step.log(self, Key { group, subject }.record(value));
    }
}

impl Coordinator for GroupCoordinator {
    type Reply = Outcome<Answer>;
    type Effect = Effect;
    type Timer = Timer;

    fn replay(&mut self, offset: Offset, entry: Entry) -> Result<(), UnreadableRecord> {
        self.store.replay(offset, entry)
    }

    fn on_loaded(&mut self, step: &mut Step) {
        self.resume_classic_groups(step);
        self.resume_consumer_groups(step);
        self.resume_share_groups(step);
        // Topics may have been deleted while nobody coordinated.
        self.start_sweep(step);
        step.schedule(Timer::Retention, self.settings.retention_check_interval_ms);
    }

    fn on_timer(&mut self, timer: Timer, step: &mut Step) {
        match timer {
            Timer::Session { group, member } if self.classic.contains_key(&group) => {
                self.with_classic(&group, step, |group, step| group.expire(&member, step));
            }
            Timer::Session { group, member } if self.is_share(&group) => {
                self.expel_share_member(&group, &member, step);
            }
            Timer::Session { group, member } | Timer::Rebalance { group, member } => {
                self.expel(&group, &[member], step);
            }
            Timer::Phase { group } => {
                self.with_classic(&group, step, ClassicGroup::on_phase_timeout);
            }
            Timer::Retention => self.start_expiry(step),
            Timer::Sweep => self.continue_sweep(step),
        }
    }
}
