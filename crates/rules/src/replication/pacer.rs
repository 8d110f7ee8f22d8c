//! Holds a copy to what live traffic has to spare, with no rate being set.
//!
//! Beside live traffic, a stream that catches up has one small transfer in flight. Whatever that
//! takes beyond the quickest one, it has spent in a queue: for a shard, the network or a disk. The
//! stream then rests for a multiple of that time, as LEDBAT (RFC 6817) backs off on delay.

use std::time::{Duration, Instant};

const TRANSFER_BYTES: usize = 128 << 10;
const RESTS_PER_DELAY: u32 = 2;
/// One stall of a disk says little about the next transfer.
const LONGEST_REST: Duration = Duration::from_millis(50);
/// A transfer that takes longer, for one slow partition, holds up the others no more.
const PATIENCE: Duration = Duration::from_millis(100);
/// Timers are coarser than rests, so a rest that was too long shortens the next by up to this.
const SLACK: Duration = Duration::from_millis(2);
/// Live traffic counts as over after this long.
const QUIET: Duration = Duration::from_millis(100);
/// Whatever the load, a copy gets this many bytes for each that its partitions grow, so it ends.
const BYTES_PER_APPENDED_BYTE: usize = 2;
const MAX_EARNED_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Pacer {
    /// The shard's count of live bytes, and when that last moved.
    live: (u64, Option<Instant>),
    /// When the transfer in flight began, and how late that was.
    transfer: Option<(Instant, Duration)>,
    quickest: Duration,
    resumes_at: Instant,
    earned_bytes: usize,
}

impl Pacer {
    pub fn new(now: Instant, live_bytes: u64) -> Self {
        let (live, quickest) = ((live_bytes, None), Duration::MAX);
        Self { live, transfer: None, quickest, resumes_at: now, earned_bytes: 0 }
    }

    /// The most bytes that may be sent now.
    pub fn room(&mut self, now: Instant, live_bytes: u64) -> usize {
        if live_bytes != self.live.0 {
            self.live = (live_bytes, Some(now));
        }
        if self.live.1.is_none_or(|live_at| now >= live_at + QUIET) {
            return usize::MAX;
        }
        let is_due = now >= self.resumes_at || self.earned_bytes >= TRANSFER_BYTES;
        if is_due { TRANSFER_BYTES } else { 0 }
    }

    pub fn rest(&self, now: Instant) -> Option<Duration> {
        (now < self.resumes_at).then(|| self.resumes_at - now)
    }

    /// One of the stream's partitions has grown.
    pub fn on_append(&mut self, bytes: usize) {
        self.earned_bytes =
            MAX_EARNED_BYTES.min(self.earned_bytes + BYTES_PER_APPENDED_BYTE * bytes);
    }

    /// The read of these bytes began at `started`.
    pub fn on_sent(&mut self, started: Instant, bytes: usize) {
        self.earned_bytes = self.earned_bytes.saturating_sub(bytes);
        let lateness = started.saturating_duration_since(self.resumes_at).min(SLACK);
        // A short transfer would pass for the quickest.
        self.transfer = (bytes >= TRANSFER_BYTES / 2).then_some((started, lateness));
        self.resumes_at = started + PATIENCE;
    }

    /// The follower has stored all that was sent of a partition.
    pub fn on_stored(&mut self, now: Instant) {
        self.resumes_at = now;
        let Some((started, lateness)) = self.transfer.take() else { return };
        let took = now.saturating_duration_since(started);
        self.quickest = self.quickest.min(took);
        let rest = LONGEST_REST.min((took - self.quickest) * RESTS_PER_DELAY);
        self.resumes_at += rest.saturating_sub(lateness);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// After a transfer of 1 ms, and then one of 6 ms.
    fn delayed() -> (Pacer, Instant) {
        let start = Instant::now();
        let mut pacer = Pacer::new(start, 0);
        for (from, until) in [(0, 1), (1, 7)] {
            pacer.on_sent(start + from * MS, TRANSFER_BYTES);
            pacer.on_stored(start + until * MS);
        }
        (pacer, start + 7 * MS)
    }

    #[test]
    fn a_copy_rests_for_twice_the_time_that_it_was_queued() {
        let (mut pacer, now) = delayed();
        assert_eq!((pacer.room(now, 1), pacer.rest(now)), (0, Some(10 * MS)));
        assert_eq!(pacer.room(now + 10 * MS, 2), TRANSFER_BYTES);
        pacer.on_sent(now + 10 * MS, TRANSFER_BYTES);
        assert_eq!(pacer.room(now + 11 * MS, 3), 0, "one transfer at a time");
    }

    #[test]
    fn without_live_traffic_it_takes_all() {
        let (mut pacer, now) = delayed();
        assert_eq!(pacer.room(now, 1), 0);
        assert_eq!(pacer.room(now + QUIET, 1), usize::MAX);
    }

    #[test]
    fn it_outruns_the_growth_of_its_partitions() {
        let (mut pacer, now) = delayed();
        pacer.on_append(TRANSFER_BYTES / 2);
        assert_eq!(pacer.room(now, 1), TRANSFER_BYTES);
    }
}
