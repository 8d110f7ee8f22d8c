//! Access rules, SCRAM credentials and quotas. Their form is checked by the broker that forwards
//! them, and here what depends on the stored state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_config::OPEN_TREE_ADVICE;
use tracing::{info, warn};

use super::draft::Draft;
use crate::link::{DeletedAcls, Outcome, Refusal};
use crate::metadata::{
    AclBinding, AclEntry, AclFilter, Change, MAX_PATTERN_BYTES, QuotaEntity, QuotaKind,
    ResourcePattern, SecurityChange, UserCredentials,
};

const MAX_ACLS: usize = 200_000;
const MAX_USERS: usize = 50_000;
const MAX_QUOTA_ENTITIES: usize = 50_000;
/// In one request, as in Kafka.
const MAX_DELETED_ACLS: usize = 10_000;

impl Draft<'_> {
    pub fn create_acls(&mut self, pattern: ResourcePattern, mut entries: Vec<AclEntry>) -> Outcome {
        self.check_tree()?;
        let stored = self.image.acls.get(&pattern);
        entries.extend_from_slice(stored);
        entries.sort_unstable();
        entries.dedup();
        let added = entries.len() - stored.len();
        if added == 0 {
            return Ok(None);
        }
        check_room(self.image.acls.len() + added, MAX_ACLS, "ACLs")?;
        if !serde_json::to_vec(&entries).is_ok_and(|json| json.len() <= MAX_PATTERN_BYTES) {
            let message =
                format!("The ACLs of one resource have at most {MAX_PATTERN_BYTES} bytes.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        self.push(Change::Security(SecurityChange::Acls { pattern, entries }));
        Ok(None)
    }

    /// As in Kafka, a rule is listed under each filter that matches it.
    pub fn delete_acls(&mut self, filters: &[AclFilter]) -> DeletedAcls {
        let (mut matches, mut room) = (Vec::new(), MAX_DELETED_ACLS);
        for filter in filters {
            let found: Vec<_> = self.image.acls.matching(filter).take(room + 1).collect();
            room = room.checked_sub(found.len()).ok_or_else(|| {
                let message = format!(
                    "Cannot remove more than {MAX_DELETED_ACLS} acls in a single delete operation."
                );
                Refusal::new(ResponseError::InvalidRequest, message)
            })?;
            matches.push(found);
        }
        let mut unwanted = BTreeMap::<_, BTreeSet<_>>::new();
        for AclBinding { pattern, entry } in matches.iter().flatten() {
            unwanted.entry(pattern.clone()).or_default().insert(entry);
        }
        for (pattern, unwanted) in unwanted {
            let kept = self.image.acls.get(&pattern).iter().filter(|it| !unwanted.contains(it));
            let entries = kept.cloned().collect();
            self.push(Change::Security(SecurityChange::Acls { pattern, entries }));
        }
        Ok(matches)
    }

    pub fn alter_credential(
        &mut self,
        user: Arc<str>,
        mechanism: ScramMechanism,
        credential: Option<ScramCredential>,
    ) -> Outcome {
        let mut credentials = self.image.credentials.of_user(&user).cloned().unwrap_or_default();
        if let Some(credential) = credential {
            self.check_tree()?;
            if credentials.is_empty() {
                check_room(self.image.credentials.users().len() + 1, MAX_USERS, "SCRAM users")?;
            }
            credentials.insert(mechanism, credential);
        } else if credentials.remove(&mechanism).is_none() {
            let message = "Attempt to delete a user credential that does not exist";
            return Err(Refusal::new(ResponseError::ResourceNotFound, message));
        } else if credentials.is_empty() && self.is_brokers_user(&user) {
            // The password in their settings would hold again.
            let message = "The brokers log in as this user. Give them another one first.";
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        self.push(Change::Security(SecurityChange::Credentials { user, credentials }));
        Ok(None)
    }

    /// Does so once for each name, or a deleted user would return with the next start.
    pub fn create_first_user(&mut self, user: Arc<str>, credentials: UserCredentials) {
        if self.image.first_users.contains(&user) {
            return;
        }
        let users = self.image.credentials.users().len().max(self.image.first_users.len());
        if let Err(refusal) = check_room(users + 1, MAX_USERS, "SCRAM users") {
            return warn!(?user, "cannot store kring.scram.first.user: {refusal}");
        }
        if self.image.credentials.of_user(&user).is_none() {
            info!(?user, "storing kring.scram.first.user");
            let user = user.clone();
            self.push(Change::Security(SecurityChange::Credentials { user, credentials }));
        }
        self.push(Change::Security(SecurityChange::FirstUser { user }));
    }

    pub fn alter_quotas(
        &mut self,
        entity: QuotaEntity,
        alterations: Vec<(QuotaKind, Option<f64>)>,
    ) -> Outcome {
        let stored = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut limits = stored.clone();
        for (kind, limit) in alterations {
            match limit {
                Some(limit) => limits.insert(kind, limit),
                None => limits.remove(&kind),
            };
        }
        if limits == stored {
            return Ok(None);
        }
        if stored.is_empty() {
            check_room(self.image.quotas.len() + 1, MAX_QUOTA_ENTITIES, "entities with quotas")?;
        }
        self.push(Change::Security(SecurityChange::Quotas { entity, limits }));
        Ok(None)
    }

    fn is_brokers_user(&self, user: &str) -> bool {
        let security = self.config.security();
        let mut logins = security.inter_broker.login.iter().chain(&security.controller.login);
        logins.any(|login| login.user == user && login.mechanism.scram().is_some())
    }

    pub(super) fn check_tree(&self) -> Result<(), Refusal> {
        if self.config.zookeeper_connect.is_some() && self.config.zookeeper_set_acl.is_none() {
            let message = format!(
                "Every client of ZooKeeper could read and change this. On all brokers, \
                 {OPEN_TREE_ADVICE}."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }
}

fn check_room(count: usize, most: usize, things: &str) -> Result<(), Refusal> {
    if count > most {
        let message = format!("A cluster has at most {most} {things}.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    Ok(())
}
