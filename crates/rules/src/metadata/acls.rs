//! Kafka's access rules as they are stored, and how to find those that bear on a resource.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// As a literal resource name or a host, it stands for all.
pub const WILDCARD: &str = "*";
/// The only name that a resource of type [`ResourceType::Cluster`] has.
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// An enum whose discriminants are Kafka's codes, and whose names are those in Kafka's JSON.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal),+ $(,)? }) => {
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[repr(i8)]
        pub enum $name {
            $($variant = $code),+
        }

        impl $name {
            pub const VALUES: &[Self] = &[$(Self::$variant),+];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::VALUES.iter().copied().find(|value| value.code() == code)
            }

            pub const fn code(self) -> i8 {
                self as i8
            }
        }
    };
}

coded!(ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
});

coded!(PatternType { Literal = 3, Prefixed = 4 });

coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

coded!(Permission { Deny = 2, Allow = 3 });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourcePattern {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Arc<str>,
}

/// Ordered by principal first, so that one principal's entries are found by bisection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AclEntry {
    /// With its type: `User:alice`, or `User:*` for everybody.
    pub principal: Arc<str>,
    /// An IP address as text, or [`WILDCARD`].
    pub host: Arc<str>,
    pub operation: Operation,
    #[serde(rename = "permissionType")]
    pub permission: Permission,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AclBinding {
    pub pattern: ResourcePattern,
    pub entry: AclEntry,
}

/// A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern_type: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternFilter {
    /// Patterns of either type that have the name.
    #[default]
    Any,
    /// Every pattern that covers a resource of the name.
    Match,
    Only(PatternType),
}

/// Sorted, without repeats, and never empty.
type Entries = Arc<[AclEntry]>;
type EntriesByName = BTreeMap<Arc<str>, Entries>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acls {
    patterns: BTreeMap<(ResourceType, PatternType), EntriesByName>,
    count: usize,
}

impl Acls {
    /// The number of bindings.
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The sorted entries of exactly this pattern.
    pub fn get(&self, pattern: &ResourcePattern) -> &[AclEntry] {
        self.named(pattern.resource_type, pattern.pattern_type, &pattern.name).unwrap_or_default()
    }

    /// The sorted entries of each pattern that covers a resource: its name, the wildcard, and its
    /// prefixes. No slice is empty. It allocates nothing, and takes a few tree searches.
    pub fn covering<'a>(
        &'a self,
        resource_type: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a [AclEntry]> {
        let literals = [Some(name), (name != WILDCARD).then_some(WILDCARD)].into_iter().flatten();
        let prefixed = self.patterns.get(&(resource_type, PatternType::Prefixed));
        literals
            .filter_map(move |name| self.named(resource_type, PatternType::Literal, name))
            .chain(prefixed.into_iter().flat_map(move |names| prefixes_of(names, name)))
    }

    /// The name and sorted entries of each pattern of one kind, in the order of the names.
    pub fn of_kind(
        &self,
        resource_type: ResourceType,
        pattern_type: PatternType,
    ) -> impl Iterator<Item = (&Arc<str>, &[AclEntry])> {
        let names = self.patterns.get(&(resource_type, pattern_type));
        names.into_iter().flatten().map(|(name, entries)| (name, &**entries))
    }

    pub fn patterns(&self) -> impl Iterator<Item = (ResourcePattern, &[AclEntry])> {
        self.patterns_within(Bound::Unbounded)
    }

    fn patterns_within<'a>(
        &'a self,
        name: Bound<&'a str>,
    ) -> impl Iterator<Item = (ResourcePattern, &'a [AclEntry])> {
        self.patterns.iter().flat_map(move |(&(resource_type, pattern_type), names)| {
            names.range::<str, _>((name, name)).map(move |(name, entries)| {
                (ResourcePattern { resource_type, pattern_type, name: name.clone() }, &**entries)
            })
        })
    }

    /// Each pattern that the filter matches, with all its entries.
    pub fn patterns_matching<'a>(
        &'a self,
        filter: &'a AclFilter,
    ) -> impl Iterator<Item = (ResourcePattern, &'a [AclEntry])> {
        let candidates =
            self.patterns_within(filter.exact_name().map_or(Bound::Unbounded, Bound::Included));
        candidates.filter(|(pattern, _)| filter.matches_pattern(pattern))
    }

    pub fn matching<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = AclBinding> {
        self.patterns_matching(filter).flat_map(move |(pattern, entries)| {
            let entries = entries.iter().filter(|entry| filter.matches_entry(entry));
            entries.map(move |entry| AclBinding { pattern: pattern.clone(), entry: entry.clone() })
        })
    }

    /// Replaces the entries of a pattern. With none, the pattern goes.
    pub fn set(&mut self, pattern: &ResourcePattern, mut entries: Vec<AclEntry>) {
        entries.sort_unstable();
        entries.dedup();
        let kind = (pattern.resource_type, pattern.pattern_type);
        let names = self.patterns.entry(kind).or_default();
        self.count += entries.len();
        let replaced = if entries.is_empty() {
            names.remove(&pattern.name)
        } else {
            names.insert(pattern.name.clone(), entries.into())
        };
        self.count -= replaced.map_or(0, |entries| entries.len());
        if names.is_empty() {
            self.patterns.remove(&kind);
        }
    }

    fn named(&self, resource: ResourceType, kind: PatternType, name: &str) -> Option<&[AclEntry]> {
        self.patterns.get(&(resource, kind))?.get(name).map(|entries| &**entries)
    }
}

impl FromIterator<AclBinding> for Acls {
    fn from_iter<I: IntoIterator<Item = AclBinding>>(bindings: I) -> Self {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for AclBinding { pattern, entry } in bindings {
            grouped.entry(pattern).or_default().push(entry);
        }
        let mut acls = Self::default();
        grouped.into_iter().for_each(|(pattern, entries)| acls.set(&pattern, entries));
        acls
    }
}

/// Longest first. A name that is no prefix still tells how long the next one can be.
fn prefixes_of<'a>(
    names: &'a EntriesByName,
    name: &'a str,
) -> impl Iterator<Item = &'a [AclEntry]> {
    let mut upper = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (found, entries) = names.range::<str, _>((Bound::Unbounded, upper)).next_back()?;
            let shared = name.bytes().zip(found.bytes()).take_while(|(a, b)| a == b).count();
            if shared == found.len() {
                upper = Bound::Excluded(&name[..shared]);
                return Some(&**entries);
            }
            upper = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}

impl ResourcePattern {
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => *self.name == *name || *self.name == *WILDCARD,
            PatternType::Prefixed => name.starts_with(&*self.name),
        }
    }
}

impl AclFilter {
    /// Without one, every pattern has to be looked at.
    pub fn exact_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.pattern_type != PatternFilter::Match)
    }

    fn matches_pattern(&self, pattern: &ResourcePattern) -> bool {
        let name = self.name.as_deref();
        let has_name = name.is_none_or(|name| *name == *pattern.name);
        self.resource_type.is_none_or(|wanted| wanted == pattern.resource_type)
            && match self.pattern_type {
                PatternFilter::Any => has_name,
                PatternFilter::Only(wanted) => wanted == pattern.pattern_type && has_name,
                PatternFilter::Match => name.is_none_or(|name| pattern.covers(name)),
            }
    }

    pub fn matches_entry(&self, entry: &AclEntry) -> bool {
        self.principal.as_deref().is_none_or(|wanted| *wanted == *entry.principal)
            && self.host.as_deref().is_none_or(|wanted| *wanted == *entry.host)
            && self.operation.is_none_or(|wanted| wanted == entry.operation)
            && self.permission.is_none_or(|wanted| wanted == entry.permission)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Its principal tells which pattern it belongs to.
    fn binding((name, is_prefix): &(String, bool)) -> AclBinding {
        let pattern_type = if *is_prefix { PatternType::Prefixed } else { PatternType::Literal };
        let (resource_type, name) = (ResourceType::Topic, Arc::<str>::from(name.as_str()));
        let (principal, host) = (format!("{is_prefix}:{name}").into(), WILDCARD.into());
        let (operation, permission) = (Operation::Read, Permission::Allow);
        AclBinding {
            pattern: ResourcePattern { resource_type, pattern_type, name },
            entry: AclEntry { principal, host, operation, permission },
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_search_finds_what_a_scan_finds(
            patterns in prop::collection::vec(("[abéè*]{1,3}", any::<bool>()), 0..60),
            name in "[abéè*]{0,4}",
        ) {
            let bindings: BTreeSet<_> = patterns.iter().map(binding).collect();
            let acls: Acls = bindings.iter().cloned().collect();
            prop_assert_eq!(acls.len(), bindings.len());

            let covering = bindings.iter().filter(|binding| binding.pattern.covers(&name));
            let mut scanned: Vec<_> = covering.map(|binding| &binding.entry).collect();
            let mut found: Vec<_> = acls.covering(ResourceType::Topic, &name).flatten().collect();
            scanned.sort();
            found.sort();
            prop_assert_eq!(found, scanned);
            prop_assert_eq!(acls.covering(ResourceType::Group, &name).count(), 0);
        }
    }
}
