//! A consumer group as its records describe it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kring_wire::ids::PartitionId;

use super::progress::{Progress, Stage};
use super::records::{Assignment, Epoch, Matches, Profile, Value, key_bytes};
use crate::coordinator::UnreadableRecord;
use crate::groups::answer::Outcome;
use crate::groups::key::Part;
use crate::groups::multiset::Multiset;
use crate::groups::name::{Name, set};
use crate::groups::settings::MAX_BATCH_BYTES;

#[derive(Debug, Default, PartialEq)]
pub struct ConsumerGroup {
    /// Rises whenever the group needs a new target.
    pub(super) epoch: Option<Epoch>,
    /// The group's epoch when the targets were computed.
    pub(super) target_epoch: Option<Epoch>,
    pub(super) profiles: BTreeMap<Name, Profile>,
    pub(super) targets: BTreeMap<Name, Assignment>,
    pub(super) progress: BTreeMap<Name, Progress>,
    pub(super) matches: BTreeMap<Name, Matches>,

    // The rest follows from the above.
    /// Each instance with its member's id. Replaying a compacted log may briefly show two.
    instances: BTreeSet<(Name, Name)>,
    owners: Multiset<PartitionId>,
    named_topics: Multiset<Name>,
    pub(super) patterns: Multiset<Name>,
    stored_bytes: usize,
    classic_members: usize,
    classic_member_protocols: Multiset<Name>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub id: &'a Name,
    pub profile: &'a Profile,
    pub progress: &'a Progress,
}

fn classic_member_protocols(profile: &Profile) -> impl Iterator<Item = &Name> {
    profile
        .classic
        .iter()
        .flat_map(|classic_member| &classic_member.protocols)
        .map(|protocol| &protocol.name)
}

impl ConsumerGroup {
    pub fn replay(&mut self, part: Part, value: Option<&[u8]>) -> Result<(), UnreadableRecord> {
        match part {
            Part::Epoch => self.epoch = Epoch::read(value)?,
            Part::TargetEpoch => self.target_epoch = Epoch::read(value)?,
            Part::Target(id) => drop(set(&mut self.targets, id, Assignment::read(value)?)),
            Part::Pattern(text) => drop(set(&mut self.matches, text, Matches::read(value)?)),
            Part::Profile(id) => self.set_profile(id, Profile::read(value)?),
            Part::Progress(id) => {
                let new = Progress::read(value)?;
                self.owners.add(new.iter().flat_map(Progress::owned));
                let old = set(&mut self.progress, id, new);
                self.owners.remove(old.iter().flat_map(Progress::owned));
            }
        }
        Ok(())
    }

    fn set_profile(&mut self, id: &str, new: Option<Profile>) {
        let key = |profile: &Profile| Some((profile.instance.clone()?, Name::trusted(id)));
        if let Some(old) = set(&mut self.profiles, id, new) {
            if let Some(key) = key(&old) {
                self.instances.remove(&key);
            }
            self.named_topics.remove(&old.topics);
            self.patterns.remove(&old.pattern);
            self.stored_bytes -= old.stored_bytes(id);
            self.classic_members -= usize::from(old.classic.is_some());
            self.classic_member_protocols.remove(classic_member_protocols(&old));
        }
        if let Some(new) = self.profiles.get(id) {
            self.instances.extend(key(new));
            self.named_topics.add(&new.topics);
            self.patterns.add(&new.pattern);
            self.stored_bytes += new.stored_bytes(id);
            self.classic_members += usize::from(new.classic.is_some());
            self.classic_member_protocols.add(classic_member_protocols(new));
        }
    }

    /// Checks that the records of the group `id` still fit the one batch that a conversion writes,
    /// once `member` has this profile and has taken the place of `former`.
    pub fn check_room_for(
        &self,
        id: &str,
        former: Option<&Name>,
        member: &Name,
        new: &Profile,
    ) -> Outcome<()> {
        let former = former.unwrap_or(member);
        let freed =
            self.profiles.get(former).map_or(0, |old| old.stored_bytes(former) + key_bytes(id));
        let growth = (new.stored_bytes(member) + key_bytes(id)).saturating_sub(freed);
        if growth > MAX_BATCH_BYTES.saturating_sub(self.stored_bytes + self.size() * key_bytes(id))
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(())
    }

    /// Whether none of its records is left.
    pub fn is_gone(&self) -> bool {
        self.epoch.is_none() && *self == Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.profiles.is_empty()
    }

    pub fn size(&self) -> usize {
        self.profiles.len()
    }

    pub fn epoch(&self) -> i32 {
        self.epoch.unwrap_or_default().number
    }

    pub fn target_epoch(&self) -> i32 {
        self.target_epoch.unwrap_or_default().number
    }

    pub fn state_name(&self) -> &'static str {
        let arrived = |it: &Progress| it.stage == Stage::Stable && it.epoch == self.target_epoch();
        if self.is_empty() {
            "Empty"
        } else if self.epoch() > self.target_epoch() {
            "Assigning"
        } else if self.progress.values().all(arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn member(&self, id: &str) -> Option<Member<'_>> {
        let (id, profile) = self.profiles.get_key_value(id)?;
        Some(Member { id, profile, progress: self.progress.get(id)? })
    }

    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.profiles.keys().filter_map(|id| self.member(id))
    }

    pub fn holder_of(&self, instance: &str) -> Option<Member<'_>> {
        let first = (Name::new(instance).ok()?, Name::default());
        let (found, id) = self.instances.range(first..).next()?;
        self.member(id).filter(|_| **found == *instance)
    }

    pub fn identify(&self, id: &str, instance: Option<&str>) -> Outcome<Member<'_>> {
        match instance.map_or_else(|| self.member(id), |instance| self.holder_of(instance)) {
            None => Err(ResponseError::UnknownMemberId),
            Some(member) if **member.id != *id => Err(ResponseError::FencedInstanceId),
            Some(member) => Ok(member),
        }
    }

    pub fn has_only_classic_members(&self) -> bool {
        self.classic_members == self.size()
    }

    pub fn all_classic_members_support(&self, protocol: &str) -> bool {
        self.classic_member_protocols.count(protocol) == self.classic_members
    }

    pub fn is_owned(&self, partition: &PartitionId) -> bool {
        self.owners.count(partition) > 0
    }

    /// May name a topic twice, and topics that do not exist.
    pub fn subscribed_topics(&self) -> impl Iterator<Item = &Name> {
        self.named_topics.keys().chain(self.matches.values().flat_map(|matches| &matches.topics))
    }
}
