//! A token bucket, kept as the time at which it will be full again.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::Config;
use crate::metadata::QuotaKind;

const NANOS_PER_MILLI: u64 = 1_000_000;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Window {
    sample_ns: u64,
    /// How much of its quota an idle client saves. Kafka takes rates over at least this long.
    credit_ns: u64,
}

impl Window {
    pub fn of(config: &Config) -> Self {
        let sample_ns = config.quota_window_size_seconds as u64 * NANOS_PER_SECOND;
        let samples = (config.quota_window_num as u64 - 1).max(1);
        Self { sample_ns, credit_ns: sample_ns.saturating_mul(samples) }
    }
}

/// Aligned so that two tenants share no cache line.
#[repr(align(64))]
pub struct Account {
    full_at_ns: AtomicU64,
    /// What a byte, or a nanosecond of work, costs.
    price_ns: f64,
    credit_ns: u64,
    longest_delay_ns: u64,
}

impl Account {
    pub fn new(kind: QuotaKind, limit: f64, window: Window) -> Self {
        let (price_ns, longest_delay_ns) = match kind {
            QuotaKind::Produce | QuotaKind::Fetch => (NANOS_PER_SECOND as f64 / limit, u64::MAX),
            // As in Kafka: one stall of the broker must not shut a client out for long.
            QuotaKind::Request => (100.0 / limit, window.sample_ns),
        };
        let credit_ns = window.credit_ns;
        Self { full_at_ns: AtomicU64::new(0), price_ns, credit_ns, longest_delay_ns }
    }

    /// Returns the milliseconds until the client is within its quota again.
    pub fn charge(&self, now_ms: u64, amount: u64) -> u64 {
        let (now_ns, cost_ns) = (now_ms * NANOS_PER_MILLI, (amount as f64 * self.price_ns) as u64);
        let empty_ns = now_ns.saturating_add(self.credit_ns);
        let latest_ns = empty_ns.saturating_add(self.longest_delay_ns);
        let charged = |full_at: u64| full_at.max(now_ns).saturating_add(cost_ns).min(latest_ns);
        let before = self.full_at_ns.update(Ordering::Relaxed, Ordering::Relaxed, charged);
        charged(before).saturating_sub(empty_ns) / NANOS_PER_MILLI
    }

    /// What a full account pays for.
    pub fn capacity(&self) -> usize {
        (self.credit_ns as f64 / self.price_ns) as usize
    }

    /// Whether a new account would be the same.
    pub fn is_full(&self, now_ms: u64) -> bool {
        self.full_at_ns.load(Ordering::Relaxed) <= now_ms * NANOS_PER_MILLI
    }
}
