//! Decides by the stored rules what a caller may do, as Kafka's StandardAuthorizer does. Pure.

mod network;
mod principal;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;

use kring_config::Config;
pub use network::Network;
pub use principal::Principal;

use crate::metadata::{AclEntry, Acls, Operation, PatternType, Permission, ResourceType, WILDCARD};

const USER: &str = "User:";

/// A caller's standing before the rules. By default no rule binds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access(Option<Subject>);

#[derive(Clone, Debug, PartialEq)]
struct Subject {
    principal: Principal,
    address: IpAddr,
    /// Whether it may use a resource that no rule covers.
    has_unruled: bool,
}

impl Access {
    pub fn new(config: &Config, principal: &Principal, address: IpAddr) -> Self {
        let is_bound =
            config.authorizer_class_name.is_some() && !config.super_users.has(principal.name());
        Self(is_bound.then(|| Subject {
            principal: principal.clone(),
            address: address.to_canonical(),
            has_unruled: config.allow_everyone_if_no_acl_found,
        }))
    }

    /// False for a super user, and for everybody where there is no authorizer.
    pub fn is_restricted(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub fn allows(
        &self,
        acls: &Acls,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        self.0.as_ref().is_none_or(|subject| subject.may(acls, operation, kind, name))
    }

    /// Whether it is allowed on some resource of this kind, existing or not. It may read every rule.
    pub fn allows_any(&self, acls: &Acls, operation: Operation, kind: ResourceType) -> bool {
        let Some(subject) = &self.0 else { return true };
        let granted = |pattern_type| {
            acls.of_kind(kind, pattern_type).filter_map(move |(name, entries)| {
                subject.own(entries).any(|entry| grants(entry, operation)).then_some(name)
            })
        };
        let may = |name: &str| subject.may(acls, operation, kind, name);
        // A name under a prefix that no rule singles out stands for all such names.
        let may_under = |prefix: &str| may(&format!("{prefix}\0"));
        may_under("")
            || granted(PatternType::Literal).any(|name| may(name))
            || granted(PatternType::Prefixed).any(|prefix| may_under(prefix))
    }
}

impl Subject {
    fn may(&self, acls: &Acls, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let (mut is_ruled, mut is_granted) = (false, false);
        for entries in acls.covering(kind, name) {
            is_ruled = true;
            for entry in self.own(entries) {
                if forbids(entry, operation) {
                    return false;
                }
                is_granted |= grants(entry, operation);
            }
        }
        is_granted || (!is_ruled && self.has_unruled)
    }

    fn own<'a>(&'a self, entries: &'a [AclEntry]) -> impl Iterator<Item = &'a AclEntry> {
        let named = of_user(entries, self.principal.name()).chain(of_user(entries, WILDCARD));
        named.filter(|entry| self.is_at(&entry.host))
    }

    /// Addresses are compared as numbers, since one of IPv6 has many spellings.
    fn is_at(&self, host: &str) -> bool {
        host == WILDCARD
            || host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical() == self.address)
            || Network::parse(host).is_some_and(|network| network.contains(self.address))
    }
}

/// `entries` are sorted by principal.
fn of_user<'a>(entries: &'a [AclEntry], name: &'a str) -> impl Iterator<Item = &'a AclEntry> {
    let place = move |entry: &AclEntry| match entry.principal.strip_prefix(USER) {
        Some(user) => user.cmp(name),
        None => (*entry.principal).cmp(USER),
    };
    let first = entries.partition_point(|entry| place(entry) == Ordering::Less);
    entries[first..].iter().take_while(move |entry| place(entry) == Ordering::Equal)
}

fn grants(entry: &AclEntry, wanted: Operation) -> bool {
    use Operation::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
    entry.permission == Permission::Allow
        && match (entry.operation, wanted) {
            (All, _) | (Read | Write | Delete | Alter, Describe) => true,
            (AlterConfigs, DescribeConfigs) => true,
            (given, wanted) => given == wanted,
        }
}

/// A denial implies no other: who may not describe a topic may still be allowed to read it.
fn forbids(entry: &AclEntry, wanted: Operation) -> bool {
    entry.permission == Permission::Deny
        && (entry.operation == wanted || entry.operation == Operation::All)
}

/// For the log, so the name is escaped.
impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(Subject { principal, address, .. }) => {
                write!(formatter, "{USER}{} from {address}", principal.name().escape_debug())
            }
            None => formatter.write_str("anybody"),
        }
    }
}
