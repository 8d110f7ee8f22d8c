//! A broker's accounts, by who shares them.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use kring_config::Config;
use kring_rules::metadata::{QuotaKind, Quotas};
use kring_runtime::hash::HashMap;

use super::account::{Account, Window};

/// Beyond this, the new clients of a default quota share one account.
pub(super) const MAX_ACCOUNTS: usize = 50_000;
const SWEEP_INTERVAL_MS: u64 = 1000;

/// In the order of [`QuotaKind::VALUES`].
pub(super) type Accounts = [Option<Arc<Account>>; 3];

pub struct QuotaManager {
    window: Window,
    /// Names can be long, so only a hash is kept. Its secret seed keeps clients from choosing one.
    hasher: RandomState,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    accounts: HashMap<u64, Arc<Account>>,
    sweep_at_ms: u64,
}

impl QuotaManager {
    pub fn new(config: &Config) -> Self {
        Self { window: Window::of(config), hasher: RandomState::new(), book: Mutex::default() }
    }

    /// Takes the lock only for a client that has a quota.
    pub(super) fn open(
        &self,
        quotas: &Quotas,
        user: &str,
        client_id: &str,
        now_ms: u64,
    ) -> Accounts {
        let applying = quotas.applying_to(user, client_id);
        QuotaKind::VALUES.map(|kind| {
            let (entity, limit) =
                applying.iter().find_map(|(entity, limits)| Some((entity, *limits.get(&kind)?)))?;
            // With the limit in the key, a debt at a low rate does not outlast that rate.
            let quota = (kind, limit.to_bits());
            let sharers = (
                entity.user.as_ref().and(Some(user)),
                entity.client_id.as_ref().and(Some(client_id)),
            );
            let own_key = self.hasher.hash_one((quota, sharers));

            let mut book = self.book.lock().unwrap_or_else(PoisonError::into_inner);
            let key = match book.accounts.contains_key(&own_key) || book.make_room(now_ms) {
                true => own_key,
                false => self.hasher.hash_one((quota, "overflow", entity)),
            };
            let new = || Arc::new(Account::new(kind, limit, self.window));
            Some(Arc::clone(book.accounts.entry(key).or_insert_with(new)))
        })
    }
}

impl Book {
    fn make_room(&mut self, now_ms: u64) -> bool {
        if now_ms >= self.sweep_at_ms {
            self.sweep_at_ms = now_ms + SWEEP_INTERVAL_MS;
            self.accounts.retain(|_, it| Arc::strong_count(it) > 1 || !it.is_full(now_ms));
        }
        self.accounts.len() < MAX_ACCOUNTS
    }
}
