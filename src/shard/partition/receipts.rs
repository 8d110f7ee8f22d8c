//! How appends learn that their log has reached them, on whichever shard that is.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use kafka_protocol::ResponseError;
use kring_runtime::clock;
use kring_wire::Appended;
use kring_wire::ids::Offset;
use smallvec::SmallVec;

use crate::metrics::Wait;
use crate::shard::Timers;

/// No error has this code.
const PENDING: i32 = i32::MIN;

/// The outcomes of one request's appends. It can be used again, which spares an allocation.
#[derive(Default)]
pub struct Receipts(Arc<Shared>);

#[derive(Default)]
struct Shared {
    slots: Vec<Slot>,
    pending: AtomicUsize,
    waker: AtomicWaker,
    is_abandoned: AtomicBool,
    issued: Option<Instant>,
    /// From then on, each ticket says what it has waited for.
    overdue_ms: u64,
    /// The last that has said so, with its place.
    wait: Mutex<Option<(usize, Wait)>>,
}

struct Slot {
    /// Kafka's error code. It is stored last.
    code: AtomicI32,
    base_offset: AtomicI64,
    log_append_time_ms: AtomicI64,
    log_start: AtomicI64,
}

/// The duty to fill one slot, which it does when it is dropped.
pub struct Ticket {
    shared: Arc<Shared>,
    place: usize,
    outcome: Result<(), ResponseError>,
}

/// A refusal has the log's start where that is known, by which a producer can tell that its records
/// were deleted and not lost.
pub type Outcome = Result<Appended, (ResponseError, Offset)>;

impl Receipts {
    pub const BYTES_PER_APPEND: usize = size_of::<Slot>();

    /// Starts anew, with a ticket for each of so many appends. Their request is slow once it has
    /// taken `slow_after_ms`.
    pub fn issue(&mut self, count: usize, slow_after_ms: u64) -> impl Iterator<Item = Ticket> {
        if Arc::get_mut(&mut self.0).is_none() {
            *self = Self::default();
        }
        let shared = Arc::get_mut(&mut self.0).expect("no ticket is left");
        shared.slots.clear();
        shared.slots.resize_with(count, || Slot {
            code: PENDING.into(),
            base_offset: Offset::NONE.0.into(),
            log_append_time_ms: (-1).into(),
            log_start: Offset::NONE.0.into(),
        });
        (shared.pending, shared.is_abandoned) = (count.into(), false.into());
        (shared.issued, shared.wait) = (Some(clock::recent()), Mutex::default());
        shared.overdue_ms = Timers::now_ms() + slow_after_ms / 4;
        let outcome = Err(ResponseError::NotLeaderOrFollower);
        (0..count).map(move |place| Ticket { shared: Arc::clone(&self.0), place, outcome })
    }

    /// Ready once every append has its outcome.
    pub fn poll(&self, context: &Context<'_>) -> Poll<()> {
        let is_complete = || self.0.pending.load(Acquire) == 0;
        if !is_complete() {
            self.0.waker.register(context.waker());
        }
        if is_complete() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn outcome(&self, place: usize) -> Option<Outcome> {
        let slot = &self.0.slots[place];
        let code = i16::try_from(slot.code.load(Acquire)).ok()?;
        let log_start = Offset(slot.log_start.load(Relaxed));
        Some(ResponseError::try_from_code(code).map_or_else(
            || {
                let base_offset = Offset(slot.base_offset.load(Relaxed));
                let log_append_time_ms = slot.log_append_time_ms.load(Relaxed);
                Ok(Appended { base_offset, log_append_time_ms, log_start })
            },
            |error| Err((error, log_start)),
        ))
    }

    /// What the last append to take long has waited for, and that append's place.
    pub fn wait(&self) -> Option<(usize, Wait)> {
        *self.0.wait.lock().ok()?
    }

    /// Nobody waits for the outcomes that are missing.
    pub fn abandon(&self) {
        self.0.is_abandoned.store(true, Relaxed);
    }
}

impl Drop for Receipts {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Ticket {
    fn slot(&self) -> &Slot {
        &self.shared.slots[self.place]
    }

    pub(super) fn note(&self, Appended { base_offset, log_append_time_ms, log_start }: Appended) {
        let slot = self.slot();
        slot.base_offset.store(base_offset.0, Relaxed);
        slot.log_append_time_ms.store(log_append_time_ms, Relaxed);
        slot.log_start.store(log_start.0, Relaxed);
    }

    fn explain(&self, wait: impl Fn(Instant) -> Wait) {
        if Timers::now_ms() >= self.shared.overdue_ms
            && let Some(issued) = self.shared.issued
            && let Ok(mut last) = self.shared.wait.lock()
        {
            *last = Some((self.place, wait(issued)));
        }
    }

    pub(super) fn succeed(mut self) {
        self.outcome = Ok(());
    }

    pub(in crate::shard) fn refuse(mut self, error: ResponseError, log_start: Offset) {
        self.slot().log_start.store(log_start.0, Relaxed);
        self.outcome = Err(error);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let code = self.outcome.err().map_or(0, |error| error.code());
        self.slot().code.store(code.into(), Release);
        if self.shared.pending.fetch_sub(1, AcqRel) == 1 {
            self.shared.waker.wake();
        }
    }
}

/// The appends that wait for one of a log's ends to pass them, in the order of their offsets. Mostly
/// there is one, which is then in the partition's own memory.
#[derive(Default)]
pub(super) struct Waiters(RefCell<SmallVec<[(Offset, Ticket); 1]>>);

impl Waiters {
    pub fn add(&self, until: Offset, ticket: Ticket) {
        let mut waiters = self.0.borrow_mut();
        // Those that timed out go before the queue grows, so that a stall cannot pile them up.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|(_, ticket)| !ticket.shared.is_abandoned.load(Relaxed));
        }
        let later = waiters.iter().rev().take_while(|&&(other, _)| other > until).count();
        let place = waiters.len() - later;
        waiters.insert(place, (until, ticket));
    }

    /// `wait` is asked only for those that have taken long.
    pub fn release_up_to(&self, end: Offset, wait: impl Fn(Instant) -> Wait) {
        let mut waiters = self.0.borrow_mut();
        if let count @ 1.. = waiters.iter().take_while(|(until, _)| *until <= end).count() {
            for (_, ticket) in waiters.drain(..count) {
                ticket.explain(&wait);
                ticket.succeed();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn fail_all(&self, error: ResponseError, wait: impl Fn(Instant) -> Wait) {
        for (_, ticket) in self.0.take() {
            ticket.explain(&wait);
            ticket.refuse(error, Offset::NONE);
        }
    }
}
