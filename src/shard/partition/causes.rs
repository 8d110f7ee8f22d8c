//! What an append has waited for, once that has taken long. Each is given the time it was issued.

use std::time::Instant;

use kafka_protocol::ResponseError;
use kring_rules::replication::Leader;
use kring_runtime::{self as runtime, FileOperation, clock};

use super::Partition;
use crate::metrics::{Cause, Wait};

impl Partition {
    pub(super) fn wait_for_write(&self, issued: Instant) -> Wait {
        let writing = runtime::slow_file_time_since(FileOperation::Write, issued);
        let is_sync = self.log.awaits_syncs() && writing * 2 < clock::recent() - issued;
        self.wait_for(if is_sync { Cause::Sync } else { Cause::Disk }, issued)
    }

    pub(super) fn wait_for_commit(&self, issued: Instant) -> Wait {
        match self.as_leader(Leader::last_awaited_follower) {
            Ok(Some(follower)) => self.wait_for(Cause::Follower(follower), issued),
            _ => self.wait_for_write(issued),
        }
    }

    /// For one that is written here and still waits.
    pub fn wait_so_far(&self, issued: Instant) -> Option<Wait> {
        let follower = self.as_leader(Leader::slowest_follower).ok()??;
        Some(self.wait_for(Cause::Follower(follower), issued))
    }

    pub(super) fn wait_before_failure(&self, error: ResponseError, issued: Instant) -> Wait {
        let is_storage = error == ResponseError::KafkaStorageError;
        self.wait_for(if is_storage { Cause::Disk } else { Cause::Election }, issued)
    }

    /// A stall makes any wait longer, so it comes first.
    fn wait_for(&self, cause: Cause, issued: Instant) -> Wait {
        let time = clock::recent() - issued;
        let has_stalled = runtime::stalled_since(issued) * 2 >= time;
        Wait { cause: if has_stalled { Cause::Stall(self.shard.index) } else { cause }, time }
    }
}
