//! A shard's latest slow requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kring_runtime::clock;
use tracing::info;

use super::log_limit::LogLimit;
use super::{Shard, Timers};
use crate::metrics::{Timeline, api_name};

const KEPT: usize = 1024;

#[derive(Clone, Debug)]
pub struct SlowRequest {
    /// Since 1970.
    pub ended_ms: u64,
    pub shard: usize,
    pub peer: SocketAddr,
    pub client_id: Arc<str>,
    /// Or else its connection ended first.
    pub is_answered: bool,
    pub timeline: Timeline,
}

pub(super) struct SlowRequests {
    /// Oldest first.
    latest: RefCell<VecDeque<SlowRequest>>,
    log: LogLimit,
    last_read: Cell<Instant>,
    last_pause: Cell<(Instant, Instant)>,
}

impl Default for SlowRequests {
    fn default() -> Self {
        let (now, latest, log) = (clock::now(), RefCell::default(), LogLimit::default());
        Self { latest, log, last_read: now.into(), last_pause: (now, now).into() }
    }
}

impl Shard {
    pub fn slow_after(&self) -> Duration {
        Duration::from_millis(self.slow_request_ms())
    }

    pub(super) fn slow_request_ms(&self) -> u64 {
        self.view.borrow().config.slow_request_ms as u64
    }

    /// Says that a request has been read, and gives the last long time in which none was. The shard
    /// was idle then, or else it has stalled.
    pub fn note_read(&self) -> Range<Instant> {
        let (SlowRequests { last_read, last_pause, .. }, now) = (&self.slow, clock::recent());
        let before = last_read.replace(now);
        if before != now && now - before >= self.slow_after() / 2 {
            last_pause.set((before, now));
        }
        last_pause.get().0..last_pause.get().1
    }

    #[cold]
    pub fn record_slow(
        &self,
        timeline: Timeline,
        (peer, client_id): (SocketAddr, Arc<str>),
        is_answered: bool,
    ) {
        let cause = timeline.wait.cause;
        self.counters.slow_requests[cause.kind()].add(1);
        if let Some(unlogged) = self.slow.log.take_line(Timers::now_ms()) {
            let (api, millis) = (api_name(timeline.api_key), timeline.time().as_millis());
            let partition = timeline.partition.and_then(|id| {
                Some(format!("{}-{}", self.view().topic(id.topic).ok()?.topic.name, id.index))
            });
            info!(%peer, ?client_id, partition, unlogged, "a slow {api} took {millis} ms: {cause}");
        }
        let (ended_ms, shard) = (clock::wall_clock().as_millis() as u64, self.index);
        let mut latest = self.slow.latest.borrow_mut();
        if latest.len() == KEPT {
            latest.pop_front();
        }
        latest.push_back(SlowRequest { ended_ms, shard, peer, client_id, is_answered, timeline });
    }

    pub fn slow_requests(&self, ended_ms: Range<u64>) -> Vec<SlowRequest> {
        let latest = self.slow.latest.borrow();
        latest.iter().filter(|it| ended_ms.contains(&it.ended_ms)).cloned().collect()
    }
}
