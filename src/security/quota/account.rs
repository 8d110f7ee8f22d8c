//! A token bucket, kept as the time at which it will be full again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use kring_config::Config;
use kring_rules::metadata::QuotaKind;

const NANOS_PER_MILLI: u64 = 1_000_000;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// While a client is in debt, its new connections get one of this many parts of its quota. With the
/// whole of it, the debt would grow by whatever the other connections send.
const NEWCOMER_PARTS: u64 = 2;
/// Each keeps a descriptor, also after its client has hung up.
pub(super) const MAX_WAITERS: usize = 256;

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
    /// When the next new connection may add to a debt.
    newcomer_at_ns: AtomicU64,
    waiters: AtomicUsize,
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
        let (full_at_ns, newcomer_at_ns, waiters) = Default::default();
        Self { full_at_ns, newcomer_at_ns, waiters, price_ns, credit_ns, longest_delay_ns }
    }

    /// Returns the milliseconds until the client is within its quota again.
    pub fn charge(&self, now_ms: u64, amount: u64) -> u64 {
        let (now_ns, cost_ns) = (now_ms * NANOS_PER_MILLI, self.cost_ns(amount));
        let latest_ns = now_ns.saturating_add(self.credit_ns).saturating_add(self.longest_delay_ns);
        let charged = |full_at: u64| full_at.max(now_ns).saturating_add(cost_ns).min(latest_ns);
        let before = self.full_at_ns.update(Ordering::Relaxed, Ordering::Relaxed, charged);
        self.debt_ns(now_ns, charged(before)) / NANOS_PER_MILLI
    }

    pub fn debt_ms(&self, now_ms: u64) -> u64 {
        self.debt_ns(now_ms * NANOS_PER_MILLI, self.full_at_ns.load(Ordering::Relaxed))
            / NANOS_PER_MILLI
    }

    /// Charges the first request of a connection, which no delay has held back, or says when to ask
    /// again. A busy client is always in debt, so waiting for the end of that would shut it out.
    pub fn admit_newcomer(&self, now_ms: u64, amount: u64) -> Result<(), u64> {
        let (now_ns, cost_ns) = (now_ms * NANOS_PER_MILLI, self.cost_ns(amount));
        let update = |time: &AtomicU64, next: &dyn Fn(u64) -> Option<u64>| {
            time.try_update(Ordering::Relaxed, Ordering::Relaxed, next)
        };
        let charge_unless_in_debt = |full_at: u64| {
            (self.debt_ns(now_ns, full_at) == 0)
                .then(|| full_at.max(now_ns).saturating_add(cost_ns))
        };
        let Err(full_at_ns) = update(&self.full_at_ns, &charge_unless_in_debt) else {
            return Ok(());
        };
        let next_turn_ns = now_ns.saturating_add(cost_ns.saturating_mul(NEWCOMER_PARTS));
        match update(&self.newcomer_at_ns, &|turn_ns| (turn_ns <= now_ns).then_some(next_turn_ns)) {
            Ok(_) => {
                self.charge(now_ms, amount);
                Ok(())
            }
            Err(turn_ns) => Err(turn_ns.min(full_at_ns - self.credit_ns).div_ceil(NANOS_PER_MILLI)),
        }
    }

    fn cost_ns(&self, amount: u64) -> u64 {
        (amount as f64 * self.price_ns) as u64
    }

    fn debt_ns(&self, now_ns: u64, full_at_ns: u64) -> u64 {
        full_at_ns.saturating_sub(now_ns.saturating_add(self.credit_ns))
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

/// A new connection that waits for [`Account::admit_newcomer`].
pub struct Waiter(Arc<Account>);

impl Waiter {
    pub(super) fn join(account: &Arc<Account>) -> Option<Self> {
        let earlier = account.waiters.fetch_add(1, Ordering::Relaxed);
        Some(Self(Arc::clone(account))).filter(|_| earlier < MAX_WAITERS)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Ordering::Relaxed);
    }
}
