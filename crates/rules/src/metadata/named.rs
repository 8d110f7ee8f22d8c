//! The settings of things that the controller knows only by name. They exist once they have one.

use std::sync::Arc;

use kring_config::NamedOverrides;
use serde::{Deserialize, Serialize};

use super::{Image, Overrides};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NamedKind {
    Group,
    /// A subscription to clients' metrics.
    ClientMetrics,
}

/// It replaces all that is stored under the name, and removes the name if it is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedSettings {
    pub kind: NamedKind,
    pub name: Arc<str>,
    pub overrides: Arc<Overrides>,
}

impl NamedKind {
    pub const VALUES: [Self; 2] = [Self::Group, Self::ClientMetrics];
}

impl Image {
    pub fn named(&self, kind: NamedKind) -> &NamedOverrides {
        match kind {
            NamedKind::Group => &self.group_overrides,
            NamedKind::ClientMetrics => &self.subscriptions,
        }
    }

    pub fn named_settings(&self) -> impl Iterator<Item = NamedSettings> {
        NamedKind::VALUES.into_iter().flat_map(|kind| {
            self.named(kind).iter().map(move |(name, overrides)| NamedSettings {
                kind,
                name: Arc::clone(name),
                overrides: Arc::clone(overrides),
            })
        })
    }

    pub fn apply_named(&mut self, NamedSettings { kind, name, overrides }: &NamedSettings) {
        let all = Arc::make_mut(match kind {
            NamedKind::Group => &mut self.group_overrides,
            NamedKind::ClientMetrics => &mut self.subscriptions,
        });
        match overrides.is_empty() {
            true => all.remove(name),
            false => all.insert(Arc::clone(name), Arc::clone(overrides)),
        };
    }
}
