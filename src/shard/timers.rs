//! Every deadline of a shard is an entry in its timing wheel. With none due, the shard sleeps.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use kring_runtime as runtime;
use kring_runtime::clock;
use kring_runtime::wheel::{TimerKey, Wheel};

/// Bounds the alarm, because the wheel takes deadlines that `Instant` cannot hold.
const LONGEST_SLEEP_MS: u64 = 3_600_000;

/// The same on all shards, so that a time can be passed between them.
static ORIGIN: LazyLock<Instant> = LazyLock::new(clock::now);

/// Milliseconds since the Unix epoch, for what is stored or shown to clients.
pub fn wall_clock_ms() -> i64 {
    clock::recent_wall_clock().as_millis() as i64
}

#[derive(Clone)]
pub struct Timers(Rc<Shared>);

struct Shared {
    wheel: RefCell<Wheel<Waker>>,
    /// It stays set when its timer is cancelled, so most timers never touch the executor's.
    alarm_ms: Cell<u64>,
    driver: Cell<Option<Waker>>,
}

impl Timers {
    pub(super) fn start() -> Self {
        let wheel = RefCell::new(Wheel::new(Self::now_ms()));
        let shared = Rc::new(Shared { wheel, alarm_ms: Cell::new(0), driver: Cell::new(None) });
        let driven = Rc::clone(&shared);
        runtime::spawn(poll_fn(move |context| driven.drive(context)));
        Self(shared)
    }

    /// Milliseconds on a clock that never goes back, as of the shard's pass.
    pub fn now_ms() -> u64 {
        thread_local! {
            /// A request asks several times, and the conversion costs more than a comparison.
            static LAST: Cell<Option<(Instant, u64)>> = const { Cell::new(None) };
        }
        let now = clock::recent();
        if let Some((_, tick)) = LAST.get().filter(|&(time, _)| time == now) {
            return tick;
        }
        let tick = Self::tick_of(now);
        LAST.set(Some((now, tick)));
        tick
    }

    /// The first tick by which `delay_ms` has wholly passed.
    pub fn deadline_in(delay_ms: u64) -> u64 {
        Self::tick_of(clock::now()).saturating_add(delay_ms).saturating_add(u64::from(delay_ms > 0))
    }

    pub fn deadline_after(delay: Duration) -> u64 {
        Self::tick_of(clock::now() + delay) + 1
    }

    fn tick_of(time: Instant) -> u64 {
        time.saturating_duration_since(*ORIGIN).as_millis() as u64
    }

    pub fn sleep_until(&self, deadline_ms: u64) -> Sleep {
        Sleep { shared: Rc::clone(&self.0), deadline_ms, key: None }
    }

    pub fn sleep(&self, delay_ms: u64) -> Sleep {
        self.sleep_until(Self::deadline_in(delay_ms))
    }

    /// Returns `None` if the deadline comes first.
    pub async fn before<F: Future>(&self, deadline_ms: u64, work: F) -> Option<F::Output> {
        match select(pin!(work), self.sleep_until(deadline_ms)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.wheel.borrow().len()
    }
}

impl Shared {
    fn drive(&self, context: &mut Context<'_>) -> Poll<()> {
        let now_ms = Timers::now_ms();
        let mut wheel = self.wheel.borrow_mut();
        std::iter::from_fn(|| wheel.pop_expired(now_ms)).for_each(Waker::wake);
        let alarm_ms = wheel.next_wake().unwrap_or(u64::MAX).min(now_ms + LONGEST_SLEEP_MS);
        self.alarm_ms.set(alarm_ms);
        runtime::set_alarm(*ORIGIN + Duration::from_millis(alarm_ms), context.waker());
        self.driver.set(Some(context.waker().clone()));
        Poll::Pending
    }
}

pub struct Sleep {
    shared: Rc<Shared>,
    deadline_ms: u64,
    key: Option<TimerKey>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { shared, deadline_ms, key } = self.get_mut();
        let mut wheel = shared.wheel.borrow_mut();
        if let Some(key) = *key {
            let Some(waker) = wheel.get_mut(key) else { return Poll::Ready(()) };
            waker.clone_from(context.waker());
            return Poll::Pending;
        }
        *key = Some(wheel.insert(*deadline_ms, context.waker().clone()));
        if *deadline_ms < shared.alarm_ms.get()
            && let Some(driver) = shared.driver.take()
        {
            driver.wake();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let waker = self.key.and_then(|key| self.shared.wheel.borrow_mut().cancel(key));
        drop(waker);
    }
}
