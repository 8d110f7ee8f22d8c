//! One connection's side of the quotas: its accounts, the time that it takes, and when it is muted.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::account::Account;
use super::ledger::{Accounts, Ledger};
use crate::metadata::{QuotaKind, Quotas};

/// The longest that Kafka's field for it holds.
const LONGEST_DELAY_MS: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay {
    pub cause: QuotaKind,
    pub millis: u64,
}

#[derive(Clone, Default)]
pub struct Tenant {
    /// Absent while the cluster has no quotas.
    standing: RefCell<Option<Box<Standing>>>,
    is_timed: Cell<bool>,
    working_since: Cell<Option<Instant>>,
    /// Not charged yet.
    worked: Cell<Duration>,
    muted_until_ms: Cell<Option<u64>>,
    has_been_muted: Cell<bool>,
}

#[derive(Clone)]
struct Standing {
    /// Weak, so that an idle connection does not keep old quotas in memory.
    quotas: Weak<Quotas>,
    user: Box<str>,
    client_id: Box<str>,
    accounts: Accounts,
}

impl Tenant {
    /// Says whose request is served next.
    pub fn identify(
        &self,
        ledger: &Ledger,
        quotas: &Arc<Quotas>,
        (user, client_id): (&str, &str),
        now_ms: impl FnOnce() -> u64,
    ) {
        let mut standing = self.standing.borrow_mut();
        let is_current = standing.as_ref().map_or(quotas.is_empty(), |it| {
            it.quotas.as_ptr() == Arc::as_ptr(quotas)
                && (&*it.user, &*it.client_id) == (user, client_id)
        });
        if is_current {
            return;
        }
        let accounts = ledger.open(quotas, user, client_id, now_ms());
        let is_timed = accounts[QuotaKind::Request as usize].is_some();
        if self.is_timed.replace(is_timed) != is_timed {
            self.working_since.set(is_timed.then(Instant::now));
            self.worked.take();
        }
        self.has_been_muted.set(false);
        *standing = (!quotas.is_empty()).then(|| {
            let (user, client_id) = (user.into(), client_id.into());
            Box::new(Standing { quotas: Arc::downgrade(quotas), user, client_id, accounts })
        });
    }

    pub fn is_limited(&self) -> bool {
        self.standing.borrow().as_ref().is_some_and(|it| it.accounts.iter().any(Option::is_some))
    }

    /// Counts the time in which `work` runs, and not that in which it waits.
    pub fn timing<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            if self.is_timed.get() {
                self.working_since.set(Some(Instant::now()));
            }
            let outcome = work.as_mut().poll(context);
            if let Some(since) = self.working_since.take() {
                self.worked.update(|worked| worked + since.elapsed());
            }
            outcome
        })
    }

    /// Charges the time so far and any bytes, and mutes the connection for the longer delay.
    pub fn charge(&self, bytes: Option<(QuotaKind, usize)>, now_ms: u64) -> Option<Delay> {
        let time = (QuotaKind::Request, self.take_worked().as_nanos() as u64);
        let amounts = bytes.map(|(kind, bytes)| (kind, bytes as u64)).into_iter().chain([time]);
        let delays = amounts.filter_map(|(cause, amount)| {
            let millis = self.with_account(cause, |account| account.charge(now_ms, amount))?;
            (millis > 0).then(|| Delay { cause, millis: millis.min(LONGEST_DELAY_MS) })
        });
        let delay = delays.max_by_key(|delay| delay.millis)?;
        self.muted_until_ms.set(Some(now_ms + delay.millis));
        self.has_been_muted.set(true);
        Some(delay)
    }

    /// Forgets the time so far.
    pub fn excuse(&self) {
        self.take_worked();
    }

    /// The most that one fetch may carry, or `None` for a connection that has not waited its turn.
    /// Connecting anew would otherwise be a way around the wait.
    pub fn fetch_allowance(&self, now_ms: u64) -> Option<usize> {
        let allowance = self.with_account(QuotaKind::Fetch, |account| {
            (self.has_been_muted.get() || account.charge(now_ms, 0) == 0)
                .then(|| account.capacity())
        });
        allowance.unwrap_or(Some(usize::MAX))
    }

    /// The time before which the next request must not be read.
    pub fn take_mute(&self) -> Option<u64> {
        self.muted_until_ms.take()
    }

    fn take_worked(&self) -> Duration {
        let Some(since) = self.working_since.get() else { return self.worked.take() };
        let now = Instant::now();
        self.working_since.set(Some(now));
        self.worked.take() + (now - since)
    }

    fn with_account<T>(&self, kind: QuotaKind, work: impl FnOnce(&Account) -> T) -> Option<T> {
        self.standing.borrow().as_ref()?.accounts[kind as usize].as_deref().map(work)
    }
}
