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
