//! One connection's side of the quotas: its accounts, the time that it takes, and when it is muted.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};

use kring_rules::metadata::{QuotaKind, Quotas};

use super::account::{Account, Waiter};
use super::manager::{Accounts, QuotaManager};
use crate::metrics::WorkTime;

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
    /// Not charged yet. Absent without a quota for request time.
    worked: RefCell<Option<WorkTime>>,
    /// The bytes of the produce that is being served were charged when it was admitted.
    is_prepaid: Cell<bool>,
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
        manager: &QuotaManager,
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
        let accounts = manager.open(quotas, user, client_id, now_ms());
        let is_timed = accounts[QuotaKind::Request as usize].is_some();
        if self.worked.borrow().is_some() != is_timed {
            self.worked.replace(is_timed.then(WorkTime::default));
            WorkTime::switch_to(self.worked.borrow().clone());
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

    /// Counts the time in which `work` runs, on this thread and on those that it sends jobs to.
    pub fn timing<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let worked = self.worked.borrow().clone();
            WorkTime::measure(worked, || work.as_mut().poll(context))
        })
    }

    /// How long the client's earlier connections were told to wait for their request time.
    pub fn time_owed_ms(&self, now_ms: u64) -> u64 {
        self.with_account(QuotaKind::Request, |account| account.debt_ms(now_ms)).unwrap_or(0)
    }

    /// Charges a connection's first produce, or says when to ask again.
    pub fn admit_first_produce(&self, bytes: usize, now_ms: u64) -> Result<(), u64> {
        let admit = |account: &Arc<Account>| account.admit_newcomer(now_ms, bytes as u64);
        self.is_prepaid.set(self.with_account(QuotaKind::Produce, admit).transpose()?.is_some());
        Ok(())
    }

    /// A place among the first produces that wait, if one is left.
    pub fn join_waiters(&self) -> Option<Waiter> {
        self.with_account(QuotaKind::Produce, Waiter::join).flatten()
    }

    /// Charges the time so far and any bytes, and mutes the connection for the longer delay.
    pub fn charge(&self, bytes: Option<(QuotaKind, usize)>, now_ms: u64) -> Option<Delay> {
        let time = (QuotaKind::Request, self.worked.borrow().as_ref().map_or(0, WorkTime::take_ns));
        let bytes = bytes
            .map(|(kind, bytes)| (kind, if self.is_prepaid.take() { 0 } else { bytes as u64 }));
        let amounts = bytes.into_iter().chain([time]);
        let delays = amounts.filter_map(|(cause, amount)| {
            let millis = self.with_account(cause, |account| account.charge(now_ms, amount))?;
            (millis > 0).then(|| Delay { cause, millis: millis.min(LONGEST_DELAY_MS) })
        });
        let delay = delays.max_by_key(|delay| delay.millis)?;
        self.muted_until_ms.set(Some(now_ms + delay.millis));
        self.has_been_muted.set(true);
        Some(delay)
    }

    /// The most that one fetch may carry, or `None` for a connection that has not waited its turn.
    /// Connecting anew would otherwise be a way around the wait.
    pub fn fetch_allowance(&self, now_ms: u64) -> Option<usize> {
        let allowance = self.with_account(QuotaKind::Fetch, |account| {
            (self.has_been_muted.get() || account.debt_ms(now_ms) == 0).then(|| account.capacity())
        });
        allowance.unwrap_or(Some(usize::MAX))
    }

    /// The time before which the next request must not be read.
    pub fn take_mute(&self) -> Option<u64> {
        self.muted_until_ms.take()
    }

    fn with_account<T>(&self, kind: QuotaKind, work: impl FnOnce(&Arc<Account>) -> T) -> Option<T> {
        self.standing.borrow().as_ref()?.accounts[kind as usize].as_ref().map(work)
    }
}
