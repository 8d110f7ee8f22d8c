//! What a pattern matches for each member: the topics that this member may describe.
//!
//! Rights are not stored, so a new coordinator learns each member's from its next heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kring_config::pattern;

use crate::acl::Access;
use crate::groups::name::Name;
use crate::metadata::Image;
use crate::metadata::Operation::Describe;
use crate::metadata::ResourceType::Topic;

/// Members with the same topics share one set.
type Topics = Arc<BTreeSet<Name>>;

/// Those of one group's members that have a pattern.
#[derive(Default)]
pub struct Subscribers {
    members: BTreeMap<Name, Subscriber>,
    has_unmatched: bool,
}

struct Subscriber {
    pattern: Name,
    access: Access,
    topics: Option<Topics>,
}

impl Subscribers {
    /// Says whether the member's pattern or its standing is new.
    pub fn note(&mut self, member: &Name, pattern: &Name, access: Access) -> bool {
        let known = self.members.get(member);
        if known.is_some_and(|known| known.pattern == *pattern && known.access == access) {
            return false;
        }
        let subscriber = Subscriber { pattern: pattern.clone(), access, topics: None };
        self.members.insert(member.clone(), subscriber);
        self.has_unmatched = true;
        true
    }

    pub fn remove(&mut self, member: &str) {
        self.members.remove(member);
    }

    pub fn has_unmatched(&self) -> bool {
        self.has_unmatched
    }

    /// For when topics or rules have changed.
    pub fn forget_matches(&mut self) {
        self.members.values_mut().for_each(|member| member.topics = None);
    }

    pub fn topics_of(&self, member: &str) -> Option<&BTreeSet<Name>> {
        self.members.get(member)?.topics.as_deref()
    }

    /// For each pattern, the number of its members and the topics that any of them may describe.
    pub fn match_all(&mut self, image: &Image) -> BTreeMap<Name, (usize, BTreeSet<Name>)> {
        self.has_unmatched = false;
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        for member in self.members.values_mut() {
            by_pattern.entry(member.pattern.clone()).or_default().push(member);
        }
        let match_members = |(text, members): (Name, Vec<_>)| {
            let matched = (members.len(), match_pattern(&text, members, image));
            (text, matched)
        };
        by_pattern.into_iter().map(match_members).collect()
    }
}

fn match_pattern(text: &str, mut members: Vec<&mut Subscriber>, image: &Image) -> BTreeSet<Name> {
    // Most members can then take over the topics of another, and the pattern is not compiled.
    members.sort_by_key(|member| member.topics.is_none());
    let (mut distinct, mut candidates) = (Vec::<(&Access, Topics)>::new(), None);
    for Subscriber { access, topics, .. } in members {
        let access = &*access;
        let topics = topics.get_or_insert_with(|| {
            if let Some((_, same)) = distinct.iter().find(|(other, _)| *other == access) {
                return Arc::clone(same);
            }
            let names = candidates.get_or_insert_with(|| matching_names(text, image)).iter();
            let allowed = names.filter(|name| access.allows(&image.acls, Describe, Topic, name));
            Arc::new(allowed.cloned().collect())
        });
        match distinct.iter().find(|(_, other)| other == topics) {
            Some((_, same)) => *topics = Arc::clone(same),
            None => distinct.push((access, Arc::clone(topics))),
        }
    }
    distinct.iter().flat_map(|(_, topics)| topics.iter().cloned()).collect()
}

fn matching_names(text: &str, image: &Image) -> Vec<Name> {
    let Ok(regex) = pattern::compile(text) else { return Vec::new() };
    let names = image.topic_ids.keys().filter(|name| regex.is_match(name.as_bytes()));
    names.map(|name| Name::trusted(name)).collect()
}
