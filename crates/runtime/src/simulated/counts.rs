//! What the shards do that costs a real host time. It can be counted where it cannot be timed.

use std::cell::Cell;

use super::scheduler;

/// Of all shards of all processes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// What a shard has put into another's mailbox, and each other time that it has woken a task there.
    pub messages: u64,
    /// The messages that have found that shard asleep, each of which is a system call.
    pub wake_ups: u64,
    /// Each is a system call.
    pub sleeps: u64,
    /// Sends and receives.
    pub socket_calls: u64,
    pub file_operations: u64,
    /// Those that shards have opened to other brokers.
    pub connections: u64,
}

thread_local! {
    static COUNTS: Cell<Counts> = Cell::default();
}

/// Since the run began.
pub fn counts() -> Counts {
    COUNTS.get()
}

/// Does nothing unless a shard is running.
pub(super) fn add(which: impl FnOnce(&mut Counts) -> &mut u64) {
    if scheduler::running_shard().is_some() {
        let mut counts = COUNTS.get();
        *which(&mut counts) += 1;
        COUNTS.set(counts);
    }
}
