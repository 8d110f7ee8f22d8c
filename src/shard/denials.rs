//! Refuses what the rules do not allow, and logs a bounded share of the refusals.

use std::cell::Cell;

use kafka_protocol::ResponseError;
use kring_rules::acl::Access;
use kring_rules::metadata::{Operation, ResourceType};
use tracing::info;

use super::{Shard, Timers};

const PERIOD_MS: u64 = 10_000;
const LINES_PER_PERIOD: u32 = 10;
const LOGGED_NAME_BYTES: usize = 256;

/// A refused client asks again many times a second.
#[derive(Default)]
pub(super) struct DenialLog {
    period_end_ms: Cell<u64>,
    lines_left: Cell<u32>,
    unlogged: Cell<u64>,
}

impl DenialLog {
    /// If this denial may have a line, the number of those before it that had none.
    fn take_line(&self, now_ms: u64) -> Option<u64> {
        if now_ms >= self.period_end_ms.get() {
            self.period_end_ms.set(now_ms + PERIOD_MS);
            self.lines_left.set(LINES_PER_PERIOD);
        }
        let Some(left) = self.lines_left.get().checked_sub(1) else {
            self.unlogged.update(|count| count + 1);
            return None;
        };
        self.lines_left.set(left);
        Some(self.unlogged.take())
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_ten_lines_a_period_and_the_rest_is_counted() {
        let log = DenialLog::default();
        let lines = (0..25_000).filter_map(|now_ms| Some((now_ms, log.take_line(now_ms)?)));
        let lines: Vec<_> = lines.collect();
        assert_eq!(lines.len(), 30);
        assert_eq!(lines[9..12], [(9, 0), (10_000, 9990), (10_001, 0)]);
    }
}
