//! Changes to who may connect, what they may do, and how much.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AclEntry, Image, QuotaEntity, QuotaLimits, ResourcePattern, UserCredentials};

/// Of a user, a principal, a host, a resource or a client id, and of a salt.
pub const MAX_TENANT_NAME_BYTES: usize = 512;
/// As JSON. The entries of a pattern are one ZooKeeper node.
pub const MAX_PATTERN_BYTES: usize = 640_000;

/// Each replaces all that is stored under its key, and removes the key if it is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecurityChange {
    Acls { pattern: ResourcePattern, entries: Vec<AclEntry> },
    Credentials { user: Arc<str>, credentials: UserCredentials },
    Quotas { entity: QuotaEntity, limits: QuotaLimits },
    FirstUser { user: Arc<str> },
}

impl Image {
    /// Those that give an empty image this one's security.
    pub fn security_changes(&self) -> impl Iterator<Item = SecurityChange> {
        let acls = (self.acls.patterns())
            .map(|(pattern, entries)| SecurityChange::Acls { pattern, entries: entries.to_vec() });
        let credentials = self.credentials.users().map(|(user, credentials)| {
            SecurityChange::Credentials { user: user.clone(), credentials: credentials.clone() }
        });
        let quotas = self.quotas.iter().map(|(entity, limits)| SecurityChange::Quotas {
            entity: entity.clone(),
            limits: limits.clone(),
        });
        let first_users =
            self.first_users.iter().map(|user| SecurityChange::FirstUser { user: user.clone() });
        acls.chain(credentials).chain(quotas).chain(first_users)
    }

    pub fn apply_security(&mut self, change: &SecurityChange) {
        match change {
            SecurityChange::Acls { pattern, entries } => {
                Arc::make_mut(&mut self.acls).set(pattern, entries.clone());
            }
            SecurityChange::Credentials { user, credentials } => {
                Arc::make_mut(&mut self.credentials).set(user, credentials.clone());
            }
            SecurityChange::Quotas { entity, limits } => {
                Arc::make_mut(&mut self.quotas).set(entity, limits.clone());
            }
            SecurityChange::FirstUser { user } => {
                Arc::make_mut(&mut self.first_users).insert(user.clone());
            }
        }
    }
}
