//! Turning a group of one type into the other, with its members, epoch and offsets.

use kafka_protocol::ResponseError;

use super::embedded::{CONSUMER_PROTOCOL, Subscription, read_assignment, write_assignment};
use crate::groups::classic::{self, ClassicGroup, Snapshot};
use crate::groups::consumer::{Assignment, ClassicMetadata, Profile, key_bytes};
use crate::groups::coordinator::{GroupCoordinator, Step};
use crate::groups::key::Subject;
use crate::groups::name::Name;
use crate::groups::settings::MAX_BATCH_BYTES;

/// The profile of a classic member in a consumer group, and its subscription as it sent it.
pub fn classic_member_profile(member: classic::Member) -> Option<(Profile, Subscription)> {
    let subscription = Subscription::read(&member.protocols.first()?.metadata).ok()?;
    let classic::Member { session_timeout_ms, protocols, .. } = member;
    let profile = Profile {
        instance: member.instance,
        rack: subscription.rack.clone(),
        client_id: member.client_id,
        client_host: member.client_host,
        topics: subscription.topics.clone(),
        pattern: None,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        assignor: None,
        classic: Some(ClassicMetadata { session_timeout_ms, protocols }),
    };
    Some((profile, subscription))
}

impl GroupCoordinator {
    /// Makes a consumer group for a member that is about to join, out of the classic group of that
    /// id if there is one.
    pub(in crate::groups) fn upgrade(
        &mut self,
        id: &Name,
        instance: Option<&str>,
        step: &mut Step,
    ) -> Result<(), (ResponseError, &'static str)> {
        let refuse = |reason| (ResponseError::GroupIdNotFound, reason);
        let (mut epoch, mut members) = (0, Vec::new());
        if let Some(group) = self.classic.get(id).filter(|group| !group.is_empty()) {
            if !self.settings.upgrade {
                return Err(refuse(
                    "this is a classic group, and the migration policy forbids an upgrade",
                ));
            }
            if !group.is_of_consumers() {
                return Err(refuse("this is a classic group whose members are not consumers"));
            }
            let snapshot = group.snapshot(step.now_ms);
            let others = snapshot
                .members
                .iter()
                .filter(|(_, it)| instance.is_none() || it.instance.as_deref() != instance);
            self.check_room_beside(others.count()).map_err(|error| (error, "the group is full"))?;
            epoch = snapshot.generation;
            members = self.convert_members(snapshot).ok_or_else(|| {
                refuse("this is a classic group with a custom assignor or unreadable metadata")
            })?;
            let sizes =
                members.iter().map(|(member, it, _)| it.stored_bytes(member) + key_bytes(id));
            if sizes.sum::<usize>() > MAX_BATCH_BYTES {
                return Err((
                    ResponseError::GroupMaxSizeReached,
                    "the group is too large to convert",
                ));
            }
        }
        self.dissolve(id, step);
        self.found_consumer_group(id, epoch, members, step);
        Ok(())
    }

    fn convert_members(&self, snapshot: Snapshot) -> Option<Vec<(Name, Profile, Assignment)>> {
        let convert = |(id, member): (Name, classic::Member)| {
            let assignment = read_assignment(&member.assignment, &self.image)?;
            Some((id, classic_member_profile(member)?.0, assignment))
        };
        snapshot.members.into_iter().map(convert).collect()
    }

    /// Once only classic members are left, they go back to assigning partitions themselves.
    pub(in crate::groups) fn downgrade_if_due(&mut self, id: &Name, step: &mut Step) {
        let group = self.consumer_group(id);
        let fits = (1..=self.settings.classic_max_size).contains(&group.size());
        if !self.settings.downgrade || !fits || !group.has_only_classic_members() {
            return;
        }
        let members = group.members().filter_map(|member| {
            let Profile { instance, client_id, client_host, rebalance_timeout_ms, classic, .. } =
                member.profile.clone();
            let ClassicMetadata { session_timeout_ms, protocols } = classic?;
            let converted = classic::Member {
                instance,
                client_id,
                client_host,
                rebalance_timeout_ms,
                session_timeout_ms,
                protocols,
                assignment: write_assignment(member.progress.owned(), &self.image),
            };
            Some((member.id.clone(), converted))
        });
        let members: Vec<_> = members.collect();
        let Some((leader, first)) = members.first() else { return };
        let mut protocols = first.protocols.iter().map(|protocol| &protocol.name);
        let snapshot = Snapshot {
            protocol_type: Name::trusted(CONSUMER_PROTOCOL),
            // Members that are in step then rejoin in good order, and can commit until they do.
            generation: group.target_epoch(),
            protocol: protocols.find(|name| group.all_classic_members_support(name)).cloned(),
            leader: Some(leader.clone()),
            taken_at_ms: step.now_ms,
            members,
        };
        self.dissolve_consumer_group(id, step);
        // A generation that no member has, so that they also rejoin if the coordinator moves now.
        let stored = Snapshot { generation: 0, ..snapshot.clone() };
        self.log(id, Subject::Classic, Some(stored.write()), step);
        let mut group = ClassicGroup::resume(id.clone(), snapshot, step);
        group.rebalance(step);
        self.classic.insert(id.clone(), group);
    }
}
