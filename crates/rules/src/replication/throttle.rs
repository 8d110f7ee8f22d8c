//! A broker-wide byte rate. Only throttled copying touches it, so its shards may share it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Time lost to round trips is made up for, but no more than this is saved while idle.
const CREDIT_US: u64 = 200_000;
/// A throttled transfer carries at most this fraction of a second's bytes.
const TRANSFERS_PER_SECOND: u64 = 10;

#[derive(Debug, Default)]
pub struct Throttle(Mutex<Account>);

#[derive(Debug, Default)]
struct Account {
    /// When the bytes charged so far will have been paid for.
    paid_at_us: u64,
    times_forgiven: u64,
}

/// A rate as it stood when a transfer began.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    bytes_per_second: u64,
    times_forgiven: u64,
}

impl Throttle {
    /// The time before which nothing more may be copied, if that is still to come.
    pub fn blocked_until_ms(&self, now_ms: u64) -> Option<u64> {
        Some(self.account().paid_at_us / 1000).filter(|&paid_at| paid_at > now_ms)
    }

    /// The rate must be from the shard's current view, with no wait in between.
    pub fn rate_limit(&self, bytes_per_second: u64) -> RateLimit {
        RateLimit { bytes_per_second, times_forgiven: self.account().times_forgiven }
    }

    pub fn charge(&self, now_ms: u64, bytes: usize, rate_limit: RateLimit) {
        let cost_us = (bytes as u64).saturating_mul(1_000_000) / rate_limit.bytes_per_second.max(1);
        let earliest = (now_ms * 1000).saturating_sub(CREDIT_US);
        let mut account = self.account();
        if rate_limit.times_forgiven == account.times_forgiven {
            account.paid_at_us = account.paid_at_us.max(earliest).saturating_add(cost_us);
        }
    }

    /// Drops what is owed, also for transfers under way, because a debt at a low rate must not
    /// outlast that rate. Every shard must already know the new one.
    pub fn forgive(&self) {
        let mut account = self.account();
        *account = Account { paid_at_us: 0, times_forgiven: account.times_forgiven + 1 };
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RateLimit {
    pub fn transfer_bytes(self) -> usize {
        usize::try_from(self.bytes_per_second / TRANSFERS_PER_SECOND).unwrap_or(usize::MAX).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_idle_time_buys_no_burst() {
        let throttle = Throttle::default();
        let (rate_limit, mut copied) = (throttle.rate_limit(1_000_000), 0);
        for now_ms in 60_000..62_000 {
            if throttle.blocked_until_ms(now_ms).is_none() {
                throttle.charge(now_ms, rate_limit.transfer_bytes(), rate_limit);
                copied += rate_limit.transfer_bytes();
            }
        }
        assert_eq!(copied, 2_200_000);
    }

    #[test]
    fn a_transfer_that_outlasts_its_rate_leaves_no_debt() {
        let throttle = Throttle::default();
        let lifted = throttle.rate_limit(1);
        throttle.forgive();
        throttle.charge(1_000, 100_000, lifted);
        assert_eq!(throttle.blocked_until_ms(1_000), None);
        throttle.charge(1_000, 100_000, throttle.rate_limit(100_000));
        assert_eq!(throttle.blocked_until_ms(1_000), Some(1_800));
    }
}
