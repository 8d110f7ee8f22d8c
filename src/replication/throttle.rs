//! A broker-wide byte rate. Only throttled copying touches it, so its shards may share it.

use std::sync::atomic::{AtomicU64, Ordering};

/// Time lost to round trips is made up for, but no more than this is saved while idle.
const CREDIT_US: u64 = 200_000;
/// A throttled transfer carries at most this fraction of a second's bytes.
const TRANSFERS_PER_SECOND: u64 = 10;

#[derive(Debug, Default)]
pub struct Throttle {
    /// When the bytes charged so far will have been paid for.
    paid_at_us: AtomicU64,
}

impl Throttle {
    /// The time before which nothing more may be copied, if that is still to come.
    pub fn blocked_until_ms(&self, now_ms: u64) -> Option<u64> {
        Some(self.paid_at_us.load(Ordering::Relaxed) / 1000).filter(|&paid_at| paid_at > now_ms)
    }

    pub fn charge(&self, now_ms: u64, bytes: usize, bytes_per_second: u64) {
        let cost_us = (bytes as u64).saturating_mul(1_000_000) / bytes_per_second.max(1);
        let earliest = (now_ms * 1000).saturating_sub(CREDIT_US);
        let charge = |paid_at: u64| paid_at.max(earliest).saturating_add(cost_us);
        self.paid_at_us.update(Ordering::Relaxed, Ordering::Relaxed, charge);
    }

    /// Drops what is owed, because a debt at a low rate must not outlast that rate.
    pub fn forgive(&self) {
        self.paid_at_us.store(0, Ordering::Relaxed);
    }

    pub fn transfer_bytes(bytes_per_second: u64) -> usize {
        usize::try_from(bytes_per_second / TRANSFERS_PER_SECOND).unwrap_or(usize::MAX).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_idle_time_buys_no_burst() {
        let (throttle, rate) = (Throttle::default(), 1_000_000);
        let mut copied = 0;
        for now_ms in 60_000..62_000 {
            if throttle.blocked_until_ms(now_ms).is_none() {
                throttle.charge(now_ms, Throttle::transfer_bytes(rate), rate);
                copied += Throttle::transfer_bytes(rate);
            }
        }
        assert_eq!(copied, 2_200_000);
    }
}
