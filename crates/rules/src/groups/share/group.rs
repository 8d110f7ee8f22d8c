//! A share group as its records describe it.

use std::collections::BTreeMap;

use kring_wire::ids::PartitionId;

use super::records::{GroupEpoch, Profile, Progress, States};
use crate::coordinator::UnreadableRecord;
use crate::groups::consumer::{Assignment, Epoch, Value};
use crate::groups::key::SharePart;
use crate::groups::name::{Name, set};

#[derive(Debug, Default, PartialEq)]
pub struct ShareGroup {
    /// Rises whenever the group needs a new target.
    pub(super) epoch: Option<GroupEpoch>,
    /// The group's epoch when the targets were computed.
    pub(super) target_epoch: Option<Epoch>,
    pub(super) profiles: BTreeMap<Name, Profile>,
    pub(super) targets: BTreeMap<Name, Assignment>,
    pub(super) progress: BTreeMap<Name, Progress>,
    pub(super) states: States,
}

impl ShareGroup {
    pub fn replay(
        &mut self,
        part: SharePart,
        value: Option<&[u8]>,
    ) -> Result<(), UnreadableRecord> {
        match part {
            SharePart::Epoch => self.epoch = GroupEpoch::read(value)?,
            SharePart::TargetEpoch => self.target_epoch = Epoch::read(value)?,
            SharePart::States => self.states = States::read(value)?.unwrap_or_default(),
            SharePart::Profile(id) => drop(set(&mut self.profiles, id, Profile::read(value)?)),
            SharePart::Target(id) => drop(set(&mut self.targets, id, Assignment::read(value)?)),
            SharePart::Progress(id) => drop(set(&mut self.progress, id, Progress::read(value)?)),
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

    pub fn state_name(&self) -> &'static str {
        if self.is_empty() { "Empty" } else { "Stable" }
    }

    /// An epoch of zero is how a member asks to join, so a group begins at one.
    pub(super) fn epoch(&self) -> i32 {
        self.epoch.map_or(1, |epoch| epoch.number)
    }

    pub(super) fn target_epoch(&self) -> i32 {
        self.target_epoch.map_or(1, |epoch| epoch.number)
    }

    pub(super) fn initialized(&self) -> impl Iterator<Item = PartitionId> {
        let topics = self.states.topics.iter().filter(|(_, states)| !states.is_deleting);
        topics.flat_map(|(&topic, it)| {
            it.initialized.iter().map(move |&index| PartitionId { topic, index })
        })
    }
}
