//! Times one request, and tells why it was slow.
//!
//! Outside the sample, a produce or a fetch takes its times from the shard's pass, and so reads no
//! clock.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use kring_runtime::{self as runtime, FileOperation, clock};
use kring_wire::ids::PartitionId;

use super::requests::ApiMeter;
use super::{Cause, Delays, Wait, Waits};

/// A wait that is less than one part in this many of a request's time does not explain it.
const LEAST_SHARE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Behind the earlier requests of its connection.
    Queue,
    /// Until its reply is ready, or until a produce's batches are on their way to their logs.
    Handle,
    /// A produce, until it is written or replicated.
    Acknowledge,
    Send,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Queue, Self::Handle, Self::Acknowledge, Self::Send];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Handle => "handle",
            Self::Acknowledge => "acknowledge",
            Self::Send => "send",
        }
    }
}

/// Goes with a request, which counts as waiting for as long as this lives.
pub struct Stopwatch {
    meter: Rc<ApiMeter>,
    api_key: i16,
    /// How many requests it stands for in the histograms.
    stands_for: u32,
    /// When each stage began, and then when the last ended.
    marks: [Instant; Stage::ALL.len() + 1],
    slow_at: Instant,
    /// In a long poll.
    parked_us: u64,
    /// Few requests have any, and a small stopwatch is cheaper to move.
    notes: Option<Box<Notes>>,
}

#[derive(Clone, Copy, Default)]
struct Notes {
    longest: Option<Wait>,
    unread: Duration,
    partition: Option<PartitionId>,
}

/// How a slow request has spent its time.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub api_key: i16,
    pub partition: Option<PartitionId>,
    pub unread: Duration,
    /// In the order of [`Stage::ALL`], and without a long poll.
    pub stages: [Duration; Stage::ALL.len()],
    pub wait: Wait,
}

impl Timeline {
    pub fn time(&self) -> Duration {
        self.unread + self.stages.iter().sum::<Duration>()
    }
}

impl Stopwatch {
    pub(super) fn start(
        meter: Rc<ApiMeter>,
        api_key: i16,
        stands_for: u32,
        slow_after: Duration,
    ) -> Self {
        let began = read_clock(api_key, stands_for);
        let (marks, slow_at) = ([began; _], began + slow_after);
        Self { meter, api_key, stands_for, marks, slow_at, parked_us: 0, notes: None }
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.stands_for > 0
    }

    #[inline]
    pub fn end_stage(&mut self, stage: Stage) {
        let (now, began) = (read_clock(self.api_key, self.stands_for), self.marks[stage as usize]);
        self.marks[stage as usize + 1..].fill(now);
        if self.is_sampled() {
            self.meter.stages.borrow_mut()[stage as usize].record(now - began, self.stands_for);
        }
    }

    /// Takes what was noted while the request was read and handled.
    #[inline]
    pub fn add_delays(&mut self, waits: &Waits) {
        let Some(Delays { longest, unread, parked }) = waits.take() else { return };
        self.slow_at = (self.slow_at + parked).checked_sub(unread).unwrap_or(self.marks[0]);
        self.parked_us = parked.as_micros() as u64;
        if longest.is_some() {
            self.notes = Some(Box::new(Notes { longest, unread, partition: None }));
        }
    }

    /// As of the last stage's end.
    pub fn is_slow(&self) -> bool {
        self.marks[Stage::ALL.len()] >= self.slow_at
    }

    pub fn add_wait(&mut self, partition: Option<PartitionId>, wait: Option<Wait>) {
        let notes = self.notes.get_or_insert_default();
        notes.partition = partition;
        notes.longest = Wait::longer(notes.longest, wait);
    }

    pub fn time_in(&self, stage: Stage) -> Duration {
        self.marks[stage as usize + 1] - self.marks[stage as usize]
    }

    /// The reply is sent.
    #[inline]
    pub fn finish(&mut self) {
        self.end_stage(Stage::Send);
        if self.is_sampled() {
            let [began, .., ended] = self.marks;
            self.meter.whole.borrow_mut().record(ended - began, self.stands_for);
        }
    }

    /// Of a slow request on the shard with this number.
    pub fn timeline(&self, shard: usize) -> Timeline {
        let Notes { longest, unread, partition } =
            self.notes.as_deref().copied().unwrap_or_default();
        let (parked, began) = (Duration::from_micros(self.parked_us), self.marks[0]);
        let mut stages = Stage::ALL.map(|stage| self.time_in(stage));
        stages[Stage::Handle as usize] = stages[Stage::Handle as usize].saturating_sub(parked);
        let [queue, .., send] = stages;
        let served = stages.iter().sum::<Duration>();
        let reading = match FETCHES.contains(&self.api_key) {
            true => runtime::slow_file_time_since(FileOperation::Read, began).min(served),
            false => Duration::ZERO,
        };
        let waits = [
            (Cause::EarlierRequest, queue),
            (Cause::Client, send.saturating_sub(reading)),
            (Cause::Disk, reading),
        ];
        let waits = waits.map(|(cause, time)| Some(Wait { cause, time }));
        let longest = waits.into_iter().fold(longest, Wait::longer);
        // A stall makes any wait longer, so it comes first.
        let (stalled, whole) = (runtime::stalled_since(began).min(served), unread + served);
        let wait = match longest {
            _ if stalled * 2 >= whole => Wait { cause: Cause::Stall(shard), time: stalled },
            Some(Wait { cause, time }) if time * LEAST_SHARE >= whole => {
                Wait { cause, time: time.min(whole) }
            }
            _ => Wait { cause: Cause::Unknown, time: whole },
        };
        Timeline { api_key: self.api_key, partition, unread, stages, wait }
    }
}

const FETCHES: [i16; 2] = [ApiKey::Fetch as i16, ApiKey::ShareFetch as i16];

/// Other requests are rare, and one of them may itself be what makes a pass long.
fn read_clock(api_key: i16, stands_for: u32) -> Instant {
    let is_frequent = api_key == ApiKey::Produce as i16 || FETCHES.contains(&api_key);
    if is_frequent && stands_for == 0 { clock::recent() } else { clock::now() }
}
