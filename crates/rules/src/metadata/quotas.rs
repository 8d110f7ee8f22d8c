//! Client quotas as they are stored, and which of them applies to a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKind {
    /// Bytes of requests a second.
    Produce,
    /// Bytes of replies a second.
    Fetch,
    /// Per cent of one thread's time.
    Request,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaName {
    /// Stands for each name that has no quota of its own.
    Default,
    Named(Arc<str>),
}

/// Has at least one part. Clients that differ only in a part that it lacks share the quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<QuotaName>,
    pub client_id: Option<QuotaName>,
}

/// Each value is finite and above zero.
pub type QuotaLimits = BTreeMap<QuotaKind, f64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quotas(BTreeMap<QuotaEntity, QuotaLimits>);

impl QuotaKind {
    pub const VALUES: [Self; 3] = [Self::Produce, Self::Fetch, Self::Request];

    pub fn from_key(key: &str) -> Option<Self> {
        Self::VALUES.into_iter().find(|kind| kind.key() == key)
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
        }
    }
}

impl QuotaName {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name),
        }
    }
}

impl Quotas {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, entity: &QuotaEntity) -> Option<&QuotaLimits> {
        self.0.get(entity)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &QuotaLimits)> {
        self.0.iter()
    }

    /// Replaces the limits of an entity. With none, the entity goes.
    pub fn set(&mut self, entity: &QuotaEntity, limits: QuotaLimits) {
        if limits.is_empty() {
            self.0.remove(entity);
        } else {
            self.0.insert(entity.clone(), limits);
        }
    }

    /// Whether the user has a quota together with any client id.
    pub fn has_clients_of(&self, user: &QuotaName) -> bool {
        let first = QuotaEntity { user: Some(user.clone()), client_id: Some(QuotaName::Default) };
        self.0.range(&first..).next().is_some_and(|(entity, _)| entity.user == first.user)
    }

    /// The entities that have limits for a client, in Kafka's order of precedence.
    pub fn applying_to(&self, user: &str, client_id: &str) -> Vec<(&QuotaEntity, &QuotaLimits)> {
        let levels =
            |name: &str| [Some(QuotaName::Named(name.into())), Some(QuotaName::Default), None];
        let client_ids = levels(client_id);
        let entities = levels(user).into_iter().flat_map(|user| {
            client_ids.clone().map(|client_id| QuotaEntity { user: user.clone(), client_id })
        });
        entities.filter_map(|entity| self.0.get_key_value(&entity)).collect()
    }
}
