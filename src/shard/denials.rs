//! Refuses what the rules do not allow, and logs a bounded share of the refusals.

use kafka_protocol::ResponseError;
use kring_rules::acl::Access;
use kring_rules::metadata::{Operation, ResourceType};
use tracing::info;

use super::{Shard, Timers};

const LOGGED_NAME_BYTES: usize = 256;

impl Shard {
    /// For choosing what to show, so a no is not logged.
    #[inline]
    pub fn allows(
        &self,
        access: &Access,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        !access.is_restricted()
            || access.allows(&self.view.borrow().image.acls, operation, kind, name)
    }

    #[inline]
    pub fn authorize(
        &self,
        access: &Access,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ResponseError> {
        match self.allows(access, operation, kind, name) {
            true => Ok(()),
            false => Err(self.deny(access, operation, kind, name)),
        }
    }

    #[cold]
    fn deny(
        &self,
        access: &Access,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> ResponseError {
        self.counters.denials.add(1);
        if let Some(unlogged) = self.denial_log.take_line(Timers::now_ms()) {
            let name = &name[..name.floor_char_boundary(LOGGED_NAME_BYTES)];
            info!(unlogged, "denied {operation:?} on {kind:?} {name:?} to {access}");
        }
        match kind {
            ResourceType::Topic => ResponseError::TopicAuthorizationFailed,
            ResourceType::Group => ResponseError::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            ResourceType::DelegationToken => ResponseError::DelegationTokenAuthorizationFailed,
            ResourceType::Cluster | ResourceType::User => ResponseError::ClusterAuthorizationFailed,
        }
    }
}
