//! Which cluster a node may join or found.

use std::fmt::Display;

use kring_wire::ids::ClusterId;

use super::StoreError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpectedCluster {
    Any,
    /// Its directories are new, and they or its settings name this one.
    Named(ClusterId),
    /// Its directories have been used in this one, which it must not found a second time.
    Used(ClusterId),
}

impl ExpectedCluster {
    pub fn id(self) -> Option<ClusterId> {
        match self {
            Self::Any => None,
            Self::Named(id) | Self::Used(id) => Some(id),
        }
    }

    /// The id of a new cluster, or else that of the one that should have been there.
    pub(super) fn to_found(self) -> Result<ClusterId, String> {
        match self {
            Self::Any => Ok(ClusterId::random()),
            Self::Named(id) => Ok(id),
            Self::Used(id) => Err(id.to_string()),
        }
    }

    pub(super) fn check(self, place: &dyn Display, stored: ClusterId) -> Result<(), StoreError> {
        let Some(local) = self.id().filter(|&local| local != stored) else { return Ok(()) };
        let (place, local, stored) = (place.to_string(), local.to_string(), stored.to_string());
        Err(match self {
            Self::Used(_) => StoreError::ForeignCluster { place, local, stored },
            _ => StoreError::OtherCluster { place, local, stored },
        })
    }
}
