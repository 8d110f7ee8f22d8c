//! When a consumer group's epoch rises, and the target assignment that follows.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crc_fast::{CrcAlgorithm, Digest};
use kring_wire::ids::TopicId;

use super::assignor::{Assignor, Sizes, Subscriber};
use super::group::ConsumerGroup;
use super::records::{Assignment, Epoch, Matches};
use super::subscribers::Subscribers;
use crate::acl::Access;
use crate::groups::coordinator::{Effect, GroupCoordinator, Rebalance, Step};
use crate::groups::key::Part;
use crate::groups::name::Name;

impl GroupCoordinator {
    /// Raises the epoch if the members have `changed`, or the topics that they subscribe to.
    pub(in crate::groups) fn review_subscriptions(
        &mut self,
        id: &Name,
        changed: bool,
        step: &mut Step,
    ) {
        let topics_changed = self.resolved.insert(id.clone());
        let has_unmatched = self.subscribers.get(id).is_some_and(Subscribers::has_unmatched);
        if !changed && !topics_changed && !has_unmatched {
            return;
        }
        self.match_patterns(id, topics_changed, step);
        let group = self.consumer_group(id);
        let stamp = self.hash_topics(id);
        if changed || group.epoch.is_none_or(|epoch| epoch.stamp != stamp) {
            let epoch = Epoch { number: group.epoch().saturating_add(1), stamp };
            self.log_part(id, Part::Epoch, &epoch, step);
            step.effects.push(Effect::Rebalanced(Rebalance::Consumer));
        }
    }

    /// Says whether the member's pattern has to be matched for it.
    pub(super) fn note_subscriber(
        &mut self,
        id: &Name,
        member: &Name,
        access: Option<Access>,
    ) -> bool {
        let pattern = self.consumer_member(id, member).profile.pattern.clone();
        let Some((pattern, access)) = pattern.zip(access) else {
            self.forget_subscriber(id, member);
            return false;
        };
        self.subscribers.entry(id.clone()).or_default().note(member, &pattern, access)
    }

    pub(super) fn forget_subscriber(&mut self, id: &str, member: &str) {
        if let Some(subscribers) = self.subscribers.get_mut(id) {
            subscribers.remove(member);
        }
    }

    fn match_patterns(&mut self, id: &Name, topics_changed: bool, step: &mut Step) {
        let matched = self.subscribers.get_mut(id).map(|subscribers| {
            if topics_changed {
                subscribers.forget_matches();
            }
            subscribers.match_all(&self.image)
        });
        let group = self.consumer_group(id);
        let unused = group.matches.keys().filter(|&text| group.patterns.count(text) == 0);
        let unused: Vec<Name> = unused.cloned().collect();
        let changes = matched.into_iter().flatten().filter_map(|(text, (members, mut topics))| {
            let old = group.matches.get(&text);
            // A new coordinator keeps the former matches until it has heard from every subscriber.
            if let Some(old) = old.filter(|_| members < group.patterns.count(&text)) {
                topics.extend(old.topics.iter().cloned());
            }
            old.is_none_or(|old| old.topics != topics).then_some((text, topics))
        });
        let image_sequence = self.image.version.sequence.cast_signed();
        for (text, topics) in changes.collect::<Vec<_>>() {
            let matches = Matches { topics, image_sequence, matched_at_ms: step.now_ms };
            self.log_part(id, Part::Pattern(&text), &matches, step);
        }
        for text in unused {
            self.erase_part(id, Part::Pattern(&text), step);
        }
    }

    /// The topics of the member's pattern, and those that the pattern matches for anybody. A member
    /// that has not been heard from is taken to have them all.
    fn pattern_topics(&self, id: &str, member: &str) -> Option<[&BTreeSet<Name>; 2]> {
        let group = self.consumer_group(id);
        let all = &group.matches.get(group.profiles.get(member)?.pattern.as_ref()?)?.topics;
        let own = self.subscribers.get(id).and_then(|subscribers| subscribers.topics_of(member));
        Some([own.unwrap_or(all), all])
    }

    fn subscription(&self, id: &str, member: &str) -> BTreeSet<TopicId> {
        let named =
            self.consumer_group(id).profiles.get(member).into_iter().flat_map(|it| &it.topics);
        let matched = self.pattern_topics(id, member).into_iter().flat_map(|[own, _]| own);
        let names = named.chain(matched);
        names.filter_map(|name| self.image.topic_ids.get(&**name).copied()).collect()
    }

    /// A member's target, less any topic that it has dropped or lost since that was computed.
    pub(in crate::groups) fn goal(&self, id: &str, member: &str) -> Assignment {
        let topics = self.subscription(id, member);
        let target = self.consumer_group(id).targets.get(member).into_iter().flatten();
        target.filter(|partition| topics.contains(&partition.topic)).copied().collect()
    }

    fn topic_sizes(&self, group: &ConsumerGroup) -> Sizes {
        let topics = group.subscribed_topics().filter_map(|name| self.image.topic_named(name));
        topics.map(|topic| (topic.id, topic.partitions.len() as i32)).collect()
    }

    /// It is stored, so a new coordinator can tell whether topics or rights changed in the meantime.
    fn hash_topics(&self, id: &str) -> i64 {
        let group = self.consumer_group(id);
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        for (topic, size) in self.topic_sizes(group) {
            digest.update(topic.0.as_bytes());
            digest.update(&size.to_be_bytes());
        }
        for (member, profile) in group.profiles.iter().filter(|(_, it)| it.pattern.is_some()) {
            let topics = self.pattern_topics(id, member).filter(|[own, all]| own.len() < all.len());
            let hidden = topics.into_iter().flat_map(|[own, all]| all.difference(own));
            for topic in hidden.filter_map(|name| self.image.topic_ids.get(&**name)) {
                digest.update(profile.instance.as_ref().unwrap_or(member).as_bytes());
                digest.update(topic.0.as_bytes());
            }
        }
        digest.finalize().cast_signed()
    }

    /// Unless it is `urgent`, a burst of changes shares one run of the assignor (KIP-1263).
    pub(super) fn update_target(&mut self, id: &Name, urgent: bool, step: &mut Step) {
        let group = self.consumer_group(id);
        let age_ms = step.now_ms.saturating_sub(group.target_epoch.unwrap_or_default().stamp);
        let is_recent =
            (0..self.config_of(id).consumer_assignment_interval_ms.into()).contains(&age_ms);
        if group.target_epoch() >= group.epoch() || is_recent && !urgent {
            return;
        }
        let epoch = Epoch { number: group.epoch(), stamp: step.now_ms };
        for (member, target) in self.changed_targets(id) {
            self.log_part(id, Part::Target(&member), &target, step);
        }
        self.log_part(id, Part::TargetEpoch, &epoch, step);
    }

    fn changed_targets(&self, group_id: &str) -> Vec<(Name, Assignment)> {
        let group = self.consumer_group(group_id);
        let mut members = Vec::from_iter(&group.profiles);
        // A static member keeps its place in the order, and so its ranges, when its id changes.
        members.sort_by_key(|&(id, profile)| {
            (profile.instance.is_none(), profile.instance.as_ref().unwrap_or(id))
        });
        let none = Assignment::new();
        let subscribers = members.iter().map(|&(id, _)| Subscriber {
            topics: self.subscription(group_id, id),
            previous: group.targets.get(id).unwrap_or(&none),
        });
        let targets =
            self.assignor_of(group).assign(&self.topic_sizes(group), &Vec::from_iter(subscribers));
        (members.into_iter().map(|(id, _)| id.clone()).zip(targets))
            .filter(|(id, target)| group.targets.get(id) != Some(target))
            .collect()
    }

    /// The one that most members ask for.
    pub(super) fn assignor_of(&self, group: &ConsumerGroup) -> Assignor {
        let votes = |assignor: &Assignor| {
            let wishes = group.profiles.values().filter_map(|profile| profile.assignor.as_deref());
            Reverse(wishes.filter(|&wish| wish == assignor.name()).count())
        };
        self.settings.assignors.iter().copied().min_by_key(votes).unwrap_or(Assignor::Uniform)
    }
}
