//! The members of a classic group, and the protocol that they agree on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;

use crate::groups::multiset::Multiset;
use crate::groups::name::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Makes it a static member, which keeps its place through a restart.
    pub instance: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// In order of preference, and no name twice.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&Name>) -> Option<&Bytes> {
        self.protocols.iter().find(|each| Some(&each.name) == protocol).map(|each| &each.metadata)
    }

    /// What a client can make large.
    pub fn size(&self) -> usize {
        let protocols = self.protocols.iter().map(|each| each.name.len() + each.metadata.len());
        self.client_id.len()
            + self.instance.as_deref().map_or(0, str::len)
            + protocols.sum::<usize>()
    }

    fn protocol_names(&self) -> impl Iterator<Item = &Name> {
        self.protocols.iter().map(|protocol| &protocol.name)
    }
}

#[derive(Debug, Default)]
pub struct Members {
    by_id: BTreeMap<Name, Member>,
    by_instance: BTreeMap<Name, Name>,
    supporters: Multiset<Name>,
    size: usize,
}

impl Members {
    pub fn insert(&mut self, id: Name, member: Member) {
        self.remove(&id);
        if let Some(instance) = &member.instance {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        self.supporters.add(member.protocol_names());
        self.size += member.size();
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.instance {
            self.by_instance.remove(instance);
        }
        self.supporters.remove(member.protocol_names());
        self.size -= member.size();
        Some(member)
    }

    pub fn get(&self, id: &str) -> Option<(&Name, &Member)> {
        self.by_id.get_key_value(id)
    }

    pub fn holder_of(&self, instance: &str) -> Option<&Name> {
        self.by_instance.get(instance)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.by_id.iter()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn assign(&mut self, mut assignment_of: impl FnMut(&str) -> Bytes) {
        for (id, member) in &mut self.by_id {
            member.assignment = assignment_of(id);
        }
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.supporters.count(protocol) == self.count()
    }

    /// Each member votes for its favourite among the protocols that all of them support.
    pub fn elect_protocol(&self) -> Option<Name> {
        let mut votes = Multiset::default();
        votes.add(
            (self.by_id.values())
                .filter_map(|member| member.protocol_names().find(|name| self.all_support(name))),
        );
        votes.keys().min_by_key(|&name| Reverse(votes.count(name))).cloned()
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        self.by_id.values().map(|member| member.rebalance_timeout_ms).fold(0, i32::max)
    }
}
