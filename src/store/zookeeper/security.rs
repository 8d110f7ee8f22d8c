//! Access rules, SCRAM credentials and quotas, at Kafka's paths and in Kafka's JSON.
//!
//! A user's node holds both its credentials and its quotas, and is the parent of its clients' nodes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_rules::metadata::{
    Image, Overrides, PatternType, QuotaEntity, QuotaKind, QuotaLimits, QuotaName, ResourcePattern,
    ResourceType, SecurityChange, UserCredentials, WILDCARD,
};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Session;
use super::client::MultiWriter;
use super::nodes::{self, ConfigNode};
use super::session::Node;
use crate::store::StoreError;

const DEFAULT_NAME: &str = "<default>";

#[derive(Serialize, Deserialize)]
struct AclNode<Entries> {
    version: u32,
    acls: Entries,
}

/// What nodes are to hold; `None` deletes. Paths sort parents first.
#[derive(Default)]
pub(super) struct SecurityWrites(BTreeMap<String, Option<Vec<u8>>>);

impl SecurityWrites {
    pub fn plan(&mut self, after: &Image, change: &SecurityChange) {
        match change {
            SecurityChange::Acls { pattern, .. } => {
                let acls = after.acls.get(pattern);
                let node = (!acls.is_empty()).then(|| nodes::encode(&AclNode { version: 1, acls }));
                self.0.insert(acl_path(pattern), node);
            }
            SecurityChange::Credentials { user, .. } => {
                self.plan_user(after, &QuotaName::Named(user.clone()));
            }
            SecurityChange::Quotas { entity, .. } => {
                if let Some(user) = &entity.user {
                    self.plan_user(after, user);
                }
                if let Some(client_id) = &entity.client_id {
                    let folder = entity.user.as_ref().map_or(nodes::CLIENTS.into(), clients_path);
                    let settings = quota_settings(after, entity);
                    let node = (!settings.is_empty()).then(|| config_node(&settings));
                    self.0.insert(format!("{folder}/{}", node_name(client_id)), node);
                }
            }
            SecurityChange::FirstUser { user } => {
                self.0.insert(format!("{}/{}", nodes::FIRST_USERS, escape(user)), Some(Vec::new()));
            }
        }
    }

    fn plan_user(&mut self, after: &Image, user: &QuotaName) {
        let entity = QuotaEntity { user: Some(user.clone()), client_id: None };
        let mut settings = quota_settings(after, &entity);
        let credentials = user.name().and_then(|name| after.credentials.of_user(name));
        for (mechanism, credential) in credentials.into_iter().flatten() {
            settings.insert(mechanism.name().into(), credential_text(credential));
        }
        let has_clients = after.quotas.has_clients_of(user);
        let node = (has_clients || !settings.is_empty()).then(|| config_node(&settings));
        self.0.insert(user_path(user), node);
        self.0.insert(clients_path(user), has_clients.then(Vec::new));
    }

    pub async fn add_to(
        &self,
        session: &Session,
        writer: &mut MultiWriter<'_>,
    ) -> Result<(), StoreError> {
        let paths: Vec<_> = self.0.keys().collect();
        let mut unwanted = Vec::new();
        for ((path, data), present) in self.0.iter().zip(session.read_all(&paths).await?) {
            match (data, present) {
                (Some(data), Some(_)) => writer.add_set_data(path, data, None)?,
                (Some(data), None) => writer.add_create(path, data, &session.persistent(path))?,
                (None, Some(node)) => unwanted.push((path.as_str(), node.stat.num_children)),
                (None, None) => {}
            }
        }
        let mut deleted_children = BTreeMap::<&str, i32>::new();
        for (path, children) in unwanted.into_iter().rev() {
            if children == deleted_children.get(path).copied().unwrap_or(0) {
                writer.add_delete(path, None)?;
                let (parent, _) = path.rsplit_once('/').unwrap_or_default();
                *deleted_children.entry(parent).or_default() += 1;
            } else {
                // Somebody's node below it must not keep a revoked credential or rule alive.
                writer.add_set_data(path, &[], None)?;
            }
        }
        Ok(())
    }
}

impl Session {
    pub(super) async fn load_security(&self, image: &mut Image) -> Result<(), StoreError> {
        let folders: Vec<_> =
            acl_kinds().map(|(resource, kind)| acl_folder(resource, kind)).collect();
        let listings = try_join_all(folders.iter().map(|path| self.read_children(path))).await?;
        for ((resource_type, pattern_type), listing) in acl_kinds().zip(listings) {
            for (name, path, node) in listing {
                let Some(node) = node.filter(|node| !node.data.is_empty()) else { continue };
                // Skipping it could drop a rule that denies.
                let name = unescape(&name).ok_or_else(|| self.damage(&path, "it is misnamed"))?;
                let AclNode { acls, .. } = self.parse(&path, Some(&node))?;
                let pattern = ResourcePattern { resource_type, pattern_type, name };
                Arc::make_mut(&mut image.acls).set(&pattern, acls);
            }
        }
        let first_users = self.children(nodes::FIRST_USERS).await?;
        image.first_users = Arc::new(first_users.iter().filter_map(|it| unescape(it)).collect());
        let users = self.read_children(nodes::USERS).await?;
        let mut folders = vec![(None, nodes::CLIENTS.to_owned())];
        for (name, path, node) in users {
            let has_children = node.as_ref().is_some_and(|node| node.stat.num_children > 0);
            let Some((user, settings)) = read_entity(&name, &path, node) else { continue };
            if has_children {
                folders.push((Some(user.clone()), clients_path(&user)));
            }
            adopt(image, &QuotaEntity { user: Some(user), client_id: None }, &path, settings);
        }
        let folder_paths: Vec<_> = folders.iter().map(|(_, path)| path).collect();
        let paths = self.descend(&folder_paths).await?;
        let owners: BTreeMap<_, _> = folders.iter().map(|(user, at)| (at.as_str(), user)).collect();
        for (path, node) in paths.iter().zip(self.read_all(&paths).await?) {
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            let Some((client_id, settings)) = read_entity(name, path, node) else { continue };
            let entity = QuotaEntity { user: owners[folder].clone(), client_id: Some(client_id) };
            adopt(image, &entity, path, settings);
        }
        Ok(())
    }
}

/// The folders of the access rules, parents first.
pub(super) fn acl_folders() -> impl Iterator<Item = String> {
    let roots = [nodes::LITERAL_ACLS, nodes::EXTENDED_ACLS, nodes::PREFIXED_ACLS];
    let folders = acl_kinds().map(|(resource, pattern)| acl_folder(resource, pattern));
    roots.into_iter().map(String::from).chain(folders)
}

fn acl_kinds() -> impl Iterator<Item = (ResourceType, PatternType)> {
    let with = |&resource| PatternType::VALUES.iter().map(move |&pattern| (resource, pattern));
    ResourceType::VALUES.iter().flat_map(with)
}

fn acl_folder(resource_type: ResourceType, pattern_type: PatternType) -> String {
    match pattern_type {
        PatternType::Literal => format!("{}/{resource_type:?}", nodes::LITERAL_ACLS),
        PatternType::Prefixed => format!("{}/{resource_type:?}", nodes::PREFIXED_ACLS),
    }
}

fn acl_path(pattern: &ResourcePattern) -> String {
    let folder = acl_folder(pattern.resource_type, pattern.pattern_type);
    format!("{folder}/{}", escape(&pattern.name))
}

fn user_path(user: &QuotaName) -> String {
    format!("{}/{}", nodes::USERS, node_name(user))
}

fn clients_path(user: &QuotaName) -> String {
    format!("{}/clients", user_path(user))
}

fn node_name(name: &QuotaName) -> String {
    name.name().map_or(DEFAULT_NAME.into(), escape)
}

/// Percent-encodes, as Kafka does for users. The wildcard stays, and `.` and `..` name no node.
pub(super) fn escape(name: &str) -> String {
    let is_relative = matches!(name, "." | "..");
    let mut escaped = String::with_capacity(name.len());
    for byte in name.bytes() {
        let is_plain = byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (is_plain && !is_relative) || name == WILDCARD {
            escaped.push(byte.into());
        } else {
            _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}

/// Only the spelling of [`escape`] is read, or a later write would miss the node.
pub(super) fn unescape(escaped: &str) -> Option<Arc<str>> {
    let mut parts = escaped.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok().filter(|name| escape(name) == escaped).map(Arc::from)
}

fn config_node(settings: &Overrides) -> Vec<u8> {
    nodes::encode(&ConfigNode::of(settings))
}

fn quota_settings(image: &Image, entity: &QuotaEntity) -> Overrides {
    let limits = image.quotas.get(entity).into_iter().flatten();
    limits.map(|(kind, value)| (kind.key().into(), value.to_string())).collect()
}

fn credential_text(credential: &ScramCredential) -> String {
    let ScramCredential { salt, stored_key, server_key, iterations } = credential;
    let [salt, stored_key, server_key] =
        [salt, stored_key, server_key].map(|it| STANDARD.encode(it));
    format!("salt={salt},stored_key={stored_key},server_key={server_key},iterations={iterations}")
}

fn parse_credential(text: &str) -> Option<ScramCredential> {
    let fields: BTreeMap<_, _> = text.split(',').filter_map(|it| it.split_once('=')).collect();
    let bytes = |name: &str| STANDARD.decode(fields.get(name)?).ok();
    Some(ScramCredential {
        salt: bytes("salt")?,
        stored_key: bytes("stored_key")?,
        server_key: bytes("server_key")?,
        iterations: fields.get("iterations")?.parse().ok().filter(|count| *count > 0)?,
    })
}

/// Old tools write under `/config` too, so a bad node is skipped. Its content may be a secret.
fn read_entity(name: &str, path: &str, node: Option<Node>) -> Option<(QuotaName, Overrides)> {
    let data = node?.data;
    let name = match name {
        DEFAULT_NAME => Some(QuotaName::Default),
        name => unescape(name).map(QuotaName::Named),
    };
    let settings = match data.is_empty() {
        true => Some(Overrides::new()),
        false => serde_json::from_slice::<ConfigNode>(&data).ok().map(|node| node.config),
    };
    if name.is_none() || settings.is_none() {
        warn!(?path, "skipping a node whose name or content cannot be read");
    }
    Some((name?, settings.unwrap_or_default()))
}

fn adopt(image: &mut Image, entity: &QuotaEntity, path: &str, settings: Overrides) {
    let user = match entity {
        QuotaEntity { user: Some(QuotaName::Named(user)), client_id: None } => Some(user),
        _ => None,
    };
    let (mut limits, mut credentials) = (QuotaLimits::new(), UserCredentials::new());
    for (key, text) in settings {
        let limit = text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0);
        let mechanism = ScramMechanism::VALUES.into_iter().find(|it| it.name() == key);
        if let Some((kind, limit)) = QuotaKind::from_key(&key).zip(limit) {
            limits.insert(kind, limit);
        } else if let Some((mechanism, credential)) =
            user.and(mechanism).zip(parse_credential(&text))
        {
            credentials.insert(mechanism, credential);
        } else {
            warn!(?path, ?key, "skipping a setting that is malformed or not served");
        }
    }
    Arc::make_mut(&mut image.quotas).set(entity, limits);
    if let Some(user) = user {
        Arc::make_mut(&mut image.credentials).set(user, credentials);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_makes_one_plain_node_and_comes_back(name in "[.*%/<a2F\\x00é😀 ]{1,4}") {
            let escaped = escape(&name);
            prop_assert!(escaped.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
            prop_assert!(![".", ".."].contains(&escaped.as_str()) && !escaped.contains('<'));
            prop_assert_eq!(unescape(&escaped), Some(name.into()));
        }
    }

    #[test]
    fn another_spelling_of_a_name_is_not_read() {
        for spelling in ["%61", "%2f", "%2", "%", "%é", "a b", "%FF", "%+1"] {
            assert_eq!(unescape(spelling), None, "{spelling}");
        }
    }
}
