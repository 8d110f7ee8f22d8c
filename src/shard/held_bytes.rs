//! What a shard holds, beside produces, while it waits: half-read and parked requests, and replies
//! that their clients have yet to take.
//!
//! Making new requests wait for this memory would let one client stop all others. So past the limit
//! it is the wait that ends, beginning with the one that has held the most for the longest. Other
//! brokers come last.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use kring_config::Config;
use kring_runtime::Piece;
use slab::Slab;
use tokio::sync::{Mutex, MutexGuard};

use super::Timers;

/// Any connection may hold this much, so ordinary requests and replies are never entered.
const ALLOWANCE_BYTES: usize = 8 << 10;
/// Added to every age, so that a huge newcomer goes before a small entry that has waited a while.
const AGE_AT_ENTRY_MS: u64 = 1000;
/// A reply that lists more partitions or settings than this is built in its turn.
const SMALL_REPLY_ITEMS: usize = 256;

pub struct HeldBytes {
    limit: usize,
    /// What is left of the bytes that any shard may hold beyond its limit, and all of those.
    common: Arc<AtomicUsize>,
    all_common: usize,
    borrowed: Cell<usize>,
    slow_after_ms: u64,
    total: Cell<usize>,
    entries: RefCell<Slab<Entry>>,
    building: Mutex<()>,
}

struct Entry {
    /// Zero once it is evicted.
    bytes: usize,
    since_ms: u64,
    requester: Requester,
    waker: Waker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Requester {
    Client,
    /// One that has shown its token.
    Broker,
}

struct EntryGuard<'a> {
    held_bytes: &'a HeldBytes,
    key: usize,
}

/// What a reply keeps alive until it is sent.
#[derive(Default)]
pub struct ReplySize {
    own_bytes: usize,
    /// These and the files are also in the shard's caches, unless the reply outlasts them there.
    cached_bytes: usize,
    has_files: bool,
}

impl ReplySize {
    pub fn of(pieces: &[Piece]) -> Self {
        let mut reply_size = Self::default();
        for piece in pieces {
            reply_size.own_bytes += size_of::<Piece>();
            match piece {
                Piece::Framing(bytes) => reply_size.own_bytes += bytes.len(),
                Piece::Memory(bytes) => reply_size.cached_bytes += bytes.len(),
                Piece::File(_) => reply_size.has_files = true,
            }
        }
        reply_size
    }
}

impl HeldBytes {
    pub(super) fn of_one_shard(config: &Config, common: Arc<AtomicUsize>) -> Self {
        Self {
            limit: config.max_held_bytes_per_shard,
            common,
            all_common: config.common_held_bytes(),
            borrowed: Cell::new(0),
            slow_after_ms: config.slow_client_ms as u64,
            total: Cell::new(0),
            entries: RefCell::default(),
            building: Mutex::new(()),
        }
    }

    pub(super) fn total(&self) -> usize {
        self.total.get()
    }

    /// For a handler that yields while it builds a reply. Otherwise thousands of replies could be
    /// half built at once, each many times its size on the wire.
    pub async fn turn_to_build(&self, items: usize) -> Option<MutexGuard<'_, ()>> {
        if items > SMALL_REPLY_ITEMS { Some(self.building.lock().await) } else { None }
    }

    /// Counts `bytes` for as long as `work` waits. Returns `None` if they are evicted.
    pub fn during<F: Future + Unpin>(
        &self,
        requester: Requester,
        bytes: usize,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> {
        self.during_since(None, requester, bytes, work)
    }

    fn during_since<F: Future + Unpin>(
        &self,
        since_ms: Option<u64>,
        requester: Requester,
        bytes: usize,
        mut work: F,
    ) -> impl Future<Output = Option<F::Output>> {
        let mut guard: Option<EntryGuard> = None;
        poll_fn(move |context| {
            if guard.as_ref().is_some_and(|guard| !guard.renew(context.waker())) {
                return Poll::Ready(None);
            }
            match Pin::new(&mut work).poll(context) {
                Poll::Ready(output) => return Poll::Ready(Some(output)),
                Poll::Pending if bytes <= ALLOWANCE_BYTES || guard.is_some() => {}
                Poll::Pending if bytes > self.limit + self.all_common => return Poll::Ready(None),
                Poll::Pending => {
                    let since_ms = since_ms.unwrap_or_else(Timers::now_ms);
                    let waker = context.waker().clone();
                    guard = Some(self.enter(Entry { bytes, since_ms, requester, waker }));
                }
            }
            Poll::Pending
        })
    }

    /// The same for sending a reply. A client with files in it also gives way if, after a wait,
    /// `blocks_others` says so.
    pub async fn during_send<F: Future + Unpin>(
        &self,
        timers: &Timers,
        requester: Requester,
        ReplySize { own_bytes, cached_bytes, has_files }: ReplySize,
        mut blocks_others: impl FnMut() -> bool,
        mut send: F,
    ) -> Option<F::Output> {
        let mut bytes = own_bytes;
        if cached_bytes <= ALLOWANCE_BYTES && !has_files {
            return self.during(requester, bytes, send).await;
        }
        let (since_ms, gives_way) =
            (Some(Timers::now_ms()), has_files && requester == Requester::Client);
        loop {
            let deadline_ms = Timers::now_ms() + self.slow_after_ms;
            match timers
                .before(deadline_ms, self.during_since(since_ms, requester, bytes, &mut send))
                .await
            {
                Some(outcome) => return outcome,
                None if gives_way && blocks_others() => return None,
                None => bytes = own_bytes + cached_bytes,
            }
        }
    }

    fn enter(&self, entry: Entry) -> EntryGuard<'_> {
        let (mut entries, now_ms) = (self.entries.borrow_mut(), Timers::now_ms());
        self.total.update(|total| total + entry.bytes);
        let key = entries.insert(entry);
        let cost = |entry: &Entry| {
            let age_ms = now_ms - entry.since_ms + AGE_AT_ENTRY_MS;
            let goes_first = entry.requester == Requester::Client && entry.bytes > 0;
            (goes_first, (entry.bytes as u64).saturating_mul(age_ms))
        };
        while !self.settle()
            && let Some((_, costliest)) = entries.iter_mut().max_by_key(|(_, entry)| cost(entry))
        {
            self.total.set(self.total.get() - std::mem::take(&mut costliest.bytes));
            costliest.waker.wake_by_ref();
        }
        EntryGuard { held_bytes: self, key }
    }

    /// Borrows what the total exceeds the limit by, or gives back. Returns false if it cannot.
    fn settle(&self) -> bool {
        let (had, needed) = (self.borrowed.get(), self.total.get().saturating_sub(self.limit));
        let exchange = |left: usize| (left + had).checked_sub(needed);
        let is_settled = had == needed
            || self.common.fetch_update(Ordering::Relaxed, Ordering::Relaxed, exchange).is_ok();
        self.borrowed.set(if is_settled { needed } else { had });
        is_settled
    }
}

impl EntryGuard<'_> {
    /// Returns false if it was evicted.
    fn renew(&self, waker: &Waker) -> bool {
        let entry = &mut self.held_bytes.entries.borrow_mut()[self.key];
        entry.waker.clone_from(waker);
        entry.bytes > 0
    }
}

impl Drop for EntryGuard<'_> {
    fn drop(&mut self) {
        let entry = self.held_bytes.entries.borrow_mut().remove(self.key);
        self.held_bytes.total.update(|total| total - entry.bytes);
        self.held_bytes.settle();
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    const LIMIT: usize = 1 << 30;

    fn held_bytes() -> HeldBytes {
        with_common(&Arc::default())
    }

    fn with_common(common: &Arc<AtomicUsize>) -> HeldBytes {
        let (all_common, common) = (common.load(Ordering::Relaxed), Arc::clone(common));
        HeldBytes {
            limit: LIMIT,
            all_common,
            ..HeldBytes::of_one_shard(&Config::default(), common)
        }
    }

    #[test]
    fn what_one_shard_has_borrowed_no_other_gets_until_it_is_back() {
        let common = Arc::new(AtomicUsize::new(100));
        let shards = [with_common(&common), with_common(&common)];
        let wait = |shard: usize| {
            let mut wait =
                Box::pin(shards[shard].during(Requester::Client, LIMIT + 60, pending::<()>()));
            (0..2).all(|_| wait.as_mut().now_or_never().is_none()).then_some(wait)
        };
        let first = wait(0);
        assert!(first.is_some() && wait(1).is_none());
        drop(first);
        assert!(wait(1).is_some());
        assert_eq!(common.load(Ordering::Relaxed), 100);
    }

    #[test]
    fn past_the_limit_the_largest_wait_ends_and_no_other() {
        let held_bytes = held_bytes();
        let wait = |bytes| Box::pin(held_bytes.during(Requester::Client, bytes, pending::<()>()));
        let mut waits = [LIMIT - 30_000, 20_000, 10_000, 15_000].map(wait);
        assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
        let ended = waits.each_mut().map(|wait| wait.now_or_never().is_some());
        assert_eq!((ended, held_bytes.total()), ([true, false, false, false], 45_000));
        drop(waits);
        assert_eq!((held_bytes.total(), held_bytes.entries.borrow().len()), (0, 0));
    }

    #[test]
    fn a_broker_gives_way_only_when_no_client_is_left() {
        let held_bytes = held_bytes();
        let wait =
            |(requester, bytes)| Box::pin(held_bytes.during(requester, bytes, pending::<()>()));
        let (client, broker) = (Requester::Client, Requester::Broker);
        let mut waits = [(broker, LIMIT - 15_000), (client, 10_000), (broker, 10_000)].map(wait);
        assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
        assert_eq!(waits.each_mut().map(|it| it.now_or_never().is_some()), [false, true, false]);
        let mut newcomer = wait((broker, 10_000));
        assert_eq!((newcomer.as_mut().now_or_never(), held_bytes.total()), (None, 20_000));
    }

    #[test]
    fn what_is_above_the_limit_by_itself_may_finish_but_not_wait() {
        let held_bytes = held_bytes();
        assert_eq!(
            held_bytes.during(Requester::Client, LIMIT + 1, ready(7)).now_or_never(),
            Some(Some(7))
        );
        assert_eq!(
            held_bytes.during(Requester::Client, LIMIT + 1, pending::<()>()).now_or_never(),
            Some(None)
        );
    }
}
