//! Members that enter, change and leave a consumer group, whichever protocol they speak.

use kafka_protocol::ResponseError;

use super::group::{ConsumerGroup, Member};
use super::progress::{Progress, Stage};
use super::records::{Assignment, Epoch, Profile, Value};
use crate::acl::Access;
use crate::groups::answer::Outcome;
use crate::groups::coordinator::{GroupCoordinator, Step, Timer};
use crate::groups::key::{Part, Subject};
use crate::groups::name::Name;
use crate::groups::settings::{MAX_MEMBERS, delay};

/// A member's latest word, already checked.
pub struct Arrival {
    pub id: Name,
    /// The static member whose place it takes.
    pub replaces: Option<Name>,
    /// `None` if it has not changed.
    pub profile: Option<Profile>,
    /// The partitions that it says it has. `None` if they have not changed.
    pub reported: Option<Assignment>,
    /// `None` for a classic member, which has no pattern.
    pub access: Option<Access>,
}

impl GroupCoordinator {
    pub(in crate::groups) fn consumer_group(&self, id: &str) -> &ConsumerGroup {
        self.store.consumer.get(id).expect("the step has found or created this group")
    }

    pub(in crate::groups) fn consumer_member(&self, group: &str, id: &str) -> Member<'_> {
        self.consumer_group(group).member(id).expect("the step has found or added this member")
    }

    pub(super) fn log_part(&mut self, id: &str, part: Part, value: &impl Value, step: &mut Step) {
        self.log(id, Subject::Consumer(part), Some(value.write()), step);
    }

    pub(super) fn erase_part(&mut self, id: &str, part: Part, step: &mut Step) {
        self.log(id, Subject::Consumer(part), None, step);
    }

    pub(in crate::groups) fn check_room_beside(&self, members: usize) -> Outcome<()> {
        if members >= self.settings.consumer_max_size.min(MAX_MEMBERS) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(())
    }

    /// Creates a group in which each member has reached its target.
    pub(in crate::groups) fn found_consumer_group(
        &mut self,
        id: &Name,
        epoch: i32,
        members: Vec<(Name, Profile, Assignment)>,
        step: &mut Step,
    ) {
        // An epoch of zero is how a member asks to join, so no member may be given it.
        let epoch = epoch.max(1);
        self.log_part(id, Part::Epoch, &Epoch { number: epoch, stamp: 0 }, step);
        self.log_part(id, Part::TargetEpoch, &Epoch { number: epoch, stamp: 0 }, step);
        for (member, profile, target) in members {
            let assigned = target.iter().map(|&partition| (partition, epoch)).collect();
            let progress =
                Progress { epoch, previous_epoch: epoch, assigned, ..Progress::default() };
            self.log_part(id, Part::Profile(&member), &profile, step);
            self.log_part(id, Part::Target(&member), &target, step);
            self.log_part(id, Part::Progress(&member), &progress, step);
            self.renew_session(id, self.consumer_member(id, &member), step);
        }
    }

    /// Records what the member said, and moves it on. Says whether its assignment changed.
    pub(in crate::groups) fn receive(
        &mut self,
        id: &Name,
        arrival: Arrival,
        step: &mut Step,
    ) -> bool {
        let Arrival { id: member, replaces, profile, reported, access } = arrival;
        if let Some(former) = replaces {
            self.hand_over(id, &former, &member, step);
        }
        let changed =
            profile.is_some_and(|profile| self.update_profile(id, &member, &profile, step));
        let is_rematched = self.note_subscriber(id, &member, access);
        self.review_subscriptions(id, changed, step);
        // A classic member would do nothing but rejoin until the target comes, and one that is
        // alone would leave every partition unread until its next heartbeat.
        let urgent = self.consumer_member(id, &member).profile.classic.is_some()
            || self.consumer_group(id).size() == 1;
        self.update_target(id, urgent, step);
        self.renew_session(id, self.consumer_member(id, &member), step);
        self.reconcile(id, &member, changed || is_rematched, reported.as_ref(), step)
    }

    fn hand_over(&mut self, id: &Name, former: &Name, heir: &Name, step: &mut Step) {
        let Member { profile, progress, .. } = self.consumer_member(id, former);
        let profile = profile.clone();
        let progress = Progress { assigned: progress.assigned.clone(), ..Progress::default() };
        let target = self.consumer_group(id).targets.get(former).cloned().unwrap_or_default();
        self.erase_member(id, former, step);
        self.log_part(id, Part::Profile(heir), &profile, step);
        self.log_part(id, Part::Target(heir), &target, step);
        self.log_part(id, Part::Progress(heir), &progress, step);
    }

    /// Says whether the change calls for a new target.
    fn update_profile(&mut self, id: &Name, member: &Name, new: &Profile, step: &mut Step) -> bool {
        let old = self.consumer_group(id).profiles.get(member);
        if old == Some(new) {
            return false;
        }
        let is_new = old.is_none();
        let changed = old.is_none_or(|old| {
            (&old.topics, &old.pattern, &old.assignor) != (&new.topics, &new.pattern, &new.assignor)
        });
        self.log_part(id, Part::Profile(member), new, step);
        if is_new {
            self.log_part(id, Part::Progress(member), &Progress::default(), step);
        }
        changed
    }

    fn reconcile(
        &mut self,
        id: &Name,
        member: &Name,
        resubscribed: bool,
        reported: Option<&Assignment>,
        step: &mut Step,
    ) -> bool {
        let group = self.consumer_group(id);
        let Member { profile, progress: old, .. } = self.consumer_member(id, member);
        if old.stage == Stage::Stable && old.epoch == group.target_epoch() && !resubscribed {
            return false;
        }
        let goal = self.goal(id, member);
        let new = old.advance(group.target_epoch(), &goal, reported, |it| group.is_owned(it));
        let Some(new) = new.filter(|new| new != old) else { return false };
        if new.stage == Stage::Revoking {
            step.schedule(Timer::rebalance(id, member), delay(profile.rebalance_timeout_ms));
        } else if old.stage == Stage::Revoking {
            step.cancel(Timer::rebalance(id, member));
        }
        let changed = !new.assigned.keys().eq(old.assigned.keys());
        self.log_part(id, Part::Progress(member), &new, step);
        changed
    }

    pub(in crate::groups) fn renew_session(&self, id: &Name, member: Member, step: &mut Step) {
        let own =
            member.profile.classic.as_ref().map(|classic_member| classic_member.session_timeout_ms);
        let timeout_ms = own.unwrap_or(self.config_of(id).consumer_session_timeout_ms);
        step.schedule(Timer::session(id, member.id), delay(timeout_ms));
    }

    /// Removes those of `members` that are in the group.
    pub(in crate::groups) fn expel(&mut self, id: &Name, members: &[Name], step: &mut Step) {
        let Some(before) = self.store.consumer.get(id).map(ConsumerGroup::size) else { return };
        if self.consumer_group(id).epoch.is_none() {
            // Its log has lost that record, and the group would vanish with its last member's.
            self.review_subscriptions(id, true, step);
        }
        for member in members {
            if self.consumer_group(id).member(member).is_some() {
                self.erase_member(id, member, step);
            }
        }
        if self.consumer_group(id).size() < before {
            self.review_subscriptions(id, true, step);
            self.downgrade_if_due(id, step);
        }
    }

    fn erase_member(&mut self, id: &Name, member: &Name, step: &mut Step) {
        for part in [Part::Progress(member), Part::Target(member), Part::Profile(member)] {
            self.erase_part(id, part, step);
        }
        step.cancel(Timer::session(id, member));
        step.cancel(Timer::rebalance(id, member));
        self.told_to_rejoin.remove(&(id.clone(), member.clone()));
        self.forget_subscriber(id, member);
    }

    pub(in crate::groups) fn dissolve_consumer_group(&mut self, id: &str, step: &mut Step) {
        let Some((id, group)) = self.store.consumer.get_key_value(id) else { return };
        let id = id.clone();
        let members: Vec<Name> = group.profiles.keys().cloned().collect();
        let patterns: Vec<Name> = group.matches.keys().cloned().collect();
        for member in &members {
            self.erase_member(&id, member, step);
        }
        self.subscribers.remove(&id);
        let patterns = patterns.iter().map(|text| Part::Pattern(text));
        for part in patterns.chain([Part::TargetEpoch, Part::Epoch]) {
            self.erase_part(&id, part, step);
        }
        self.resolved.remove(&id);
    }

    pub(in crate::groups) fn resume_consumer_groups(&self, step: &mut Step) {
        for (id, group) in &self.store.consumer {
            for member in group.members() {
                self.renew_session(id, member, step);
                if member.progress.stage == Stage::Revoking {
                    let timeout_ms = member.profile.rebalance_timeout_ms;
                    step.schedule(Timer::rebalance(id, member.id), delay(timeout_ms));
                }
            }
        }
    }
}
