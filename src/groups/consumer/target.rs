//! When a consumer group's epoch rises, and the target assignment that follows.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crc_fast::{CrcAlgorithm, Digest};

use super::assignor::{Assignor, Sizes, Subscriber};
use super::group::ConsumerGroup;
use super::records::{Assignment, Epoch, Matches};
use crate::groups::coordinator::{Caller, GroupCoordinator, Step};
use crate::groups::key::Part;
use crate::groups::name::Name;
use crate::metadata::Operation::Describe;
use crate::metadata::ResourceType::Topic;
use crate::pattern;

impl GroupCoordinator {
    /// Raises the epoch if the members have `changed`, or the topics that they subscribe to.
    pub(in crate::groups) fn review_subscriptions(
        &mut self,
        id: &Name,
        changed: bool,
        step: &mut Step,
    ) {
        let topics_changed = self.resolved.insert(id.clone());
        if !changed && !topics_changed {
            return;
        }
        self.match_patterns(id, topics_changed, step);
        let group = self.consumer_group(id);
        let stamp = self.hash_topics(group);
        if changed || group.epoch.is_none_or(|epoch| epoch.stamp != stamp) {
            let epoch = Epoch { number: group.epoch().saturating_add(1), stamp };
            self.log_part(id, Part::Epoch, &epoch, step);
        }
    }

    /// Has a pattern matched anew if its subscriber `is_new`, or is the first that is heard from.
    pub(super) fn note_subscriber(
        &mut self,
        id: &Name,
        pattern: Option<Name>,
        caller: &Caller,
        is_new: bool,
    ) {
        let Some(key) = pattern.map(|pattern| (id.clone(), pattern)) else { return };
        if self.subscribers.get(&key).is_none_or(|known| is_new && *known != caller.access) {
            self.subscribers.insert(key, caller.access.clone());
            self.resolved.remove(id);
        }
    }

    fn match_patterns(&mut self, id: &Name, topics_changed: bool, step: &mut Step) {
        let group = self.consumer_group(id);
        let unused = group.matches.keys().filter(|&text| group.patterns.count(text) == 0);
        let unused: Vec<Name> = unused.cloned().collect();
        let changes = group.patterns.keys().filter_map(|text| {
            let old = group.matches.get(text);
            if old.is_some() && !topics_changed {
                return None;
            }
            // A new coordinator keeps the former matches until it has heard from a subscriber.
            let access = self.subscribers.get(&(id.clone(), text.clone()))?;
            let regex = pattern::compile(text).ok()?;
            let names = self.image.topic_ids.keys().filter(|name| regex.is_match(name.as_bytes()));
            let names = names.filter(|name| access.allows(&self.image.acls, Describe, Topic, name));
            let topics: BTreeSet<Name> = names.map(|name| Name::trusted(name)).collect();
            old.is_none_or(|old| old.topics != topics).then(|| (text.clone(), topics))
        });
        let image_sequence = self.image.version.sequence.cast_signed();
        for (text, topics) in changes.collect::<Vec<_>>() {
            let matches = Matches { topics, image_sequence, matched_at_ms: step.now_ms };
            self.log_part(id, Part::Pattern(&text), &matches, step);
        }
        for text in unused {
            self.erase_part(id, Part::Pattern(&text), step);
            self.subscribers.remove(&(id.clone(), text));
        }
    }

    fn topic_sizes(&self, group: &ConsumerGroup) -> Sizes {
        let topics = group.subscribed_topics().filter_map(|name| self.image.topic_named(name));
        topics.map(|topic| (topic.id, topic.partitions.len() as i32)).collect()
    }

    /// It is stored, so a new coordinator can tell whether topics changed in the meantime.
    fn hash_topics(&self, group: &ConsumerGroup) -> i64 {
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        for (topic, size) in self.topic_sizes(group) {
            digest.update(topic.0.as_bytes());
            digest.update(&size.to_be_bytes());
        }
        digest.finalize().cast_signed()
    }

    /// Unless it is `urgent`, a burst of changes shares one run of the assignor (KIP-1263).
    pub(super) fn update_target(&mut self, id: &Name, urgent: bool, step: &mut Step) {
        let group = self.consumer_group(id);
        let age_ms = step.now_ms.saturating_sub(group.target_epoch.unwrap_or_default().stamp);
        let is_recent = (0..self.settings.assignment_interval_ms).contains(&age_ms);
        if group.target_epoch() >= group.epoch() || is_recent && !urgent {
            return;
        }
        let epoch = Epoch { number: group.epoch(), stamp: step.now_ms };
        for (member, target) in self.changed_targets(group) {
            self.log_part(id, Part::Target(&member), &target, step);
        }
        self.log_part(id, Part::TargetEpoch, &epoch, step);
    }

    fn changed_targets(&self, group: &ConsumerGroup) -> Vec<(Name, Assignment)> {
        let mut members = Vec::from_iter(&group.profiles);
        // A static member keeps its place in the order, and so its ranges, when its id changes.
        members.sort_by_key(|&(id, profile)| {
            (profile.instance.is_none(), profile.instance.as_ref().unwrap_or(id))
        });
        let none = Assignment::new();
        let subscribers = members.iter().map(|&(id, profile)| Subscriber {
            topics: group.subscription(profile, &self.image),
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
