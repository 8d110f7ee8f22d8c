//! Counts every request of a shard, and times a sample of them.
//!
//! A timed request reads the clock once for each stage. So an API's first requests of each second
//! are all timed, which makes a quiet API exact, and of the rest a random few stand for the others.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use kring_runtime::clock;

use super::{Count, Latencies};

const ALL_TIMED_PER_SECOND: u32 = 32;
const THEN_ONE_IN: u32 = 32;
/// Every key that is not one of Kafka's shares this slot, so no client can add a label.
const OTHER: usize = 127;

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

/// One per shard. It has a meter for each API that the shard has seen, by key.
pub struct RequestMeter([OnceCell<Rc<ApiMeter>>; OTHER + 1]);

#[derive(Default)]
struct ApiMeter {
    received: Count,
    timed_this_second: Cell<u32>,
    stages: RefCell<[Latencies; Stage::ALL.len()]>,
    whole: RefCell<Latencies>,
}

#[derive(Debug)]
pub struct ApiReport {
    pub name: String,
    pub received: u64,
    pub waiting: usize,
    /// In the order of [`Stage::ALL`].
    pub stages: [Latencies; Stage::ALL.len()],
    pub whole: Latencies,
}

/// Goes with a request, which counts as waiting for as long as this lives.
pub struct Stopwatch {
    meter: Rc<ApiMeter>,
    timing: Option<Timing>,
}

struct Timing {
    stands_for: u32,
    began: Instant,
    stage_began: Instant,
}

impl Default for RequestMeter {
    /// These two have their series from the start, so that a dashboard shows zero and not a gap.
    fn default() -> Self {
        let meter = Self([const { OnceCell::new() }; OTHER + 1]);
        for api in [ApiKey::Produce, ApiKey::Fetch] {
            meter.of(api as i16);
        }
        meter
    }
}

impl RequestMeter {
    pub fn begin(&self, api_key: i16) -> Stopwatch {
        let meter = Rc::clone(self.of(api_key));
        meter.received.add(1);
        let timing = meter.sample().map(|stands_for| {
            let began = clock::now();
            Timing { stands_for, began, stage_began: began }
        });
        Stopwatch { meter, timing }
    }

    pub fn begin_second(&self) {
        self.0.iter().filter_map(OnceCell::get).for_each(|meter| meter.timed_this_second.set(0));
    }

    pub fn report(&self) -> Vec<ApiReport> {
        let name = |key| ApiKey::try_from(key).map_or("other".into(), |api| format!("{api:?}"));
        let seen = (0..).zip(&self.0).filter_map(|(key, slot)| Some((key, slot.get()?)));
        seen.map(|(key, meter): (i16, _)| ApiReport {
            name: name(key),
            received: meter.received.get(),
            // The stopwatches hold the other references.
            waiting: Rc::strong_count(meter) - 1,
            stages: *meter.stages.borrow(),
            whole: *meter.whole.borrow(),
        })
        .collect()
    }

    fn of(&self, api_key: i16) -> &Rc<ApiMeter> {
        let slot = ApiKey::try_from(api_key).map_or(OTHER, |api| OTHER.min(api as usize));
        self.0[slot].get_or_init(Rc::default)
    }
}

impl ApiMeter {
    /// How many requests the next one stands for, if it is to be timed.
    fn sample(&self) -> Option<u32> {
        if self.timed_this_second.get() < ALL_TIMED_PER_SECOND {
            self.timed_this_second.update(|count| count + 1);
            return Some(1);
        }
        (fastrand::u32(..THEN_ONE_IN) == 0).then_some(THEN_ONE_IN)
    }
}

impl Stopwatch {
    pub fn end_stage(&mut self, stage: Stage) {
        let Some(timing) = &mut self.timing else { return };
        let now = clock::now();
        let elapsed = now - std::mem::replace(&mut timing.stage_began, now);
        self.meter.stages.borrow_mut()[stage as usize].record(elapsed, timing.stands_for);
    }

    /// The reply is sent.
    pub fn finish(mut self) {
        self.end_stage(Stage::Send);
        if let Some(Timing { stands_for, began, stage_began }) = self.timing {
            self.meter.whole.borrow_mut().record(stage_began - began, stands_for);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCE: i16 = ApiKey::Produce as i16;

    /// Returns whether the request was timed.
    fn serve(meter: &RequestMeter) -> bool {
        let mut stopwatch = meter.begin(PRODUCE);
        let is_timed = stopwatch.timing.is_some();
        stopwatch.end_stage(Stage::Handle);
        stopwatch.finish();
        is_timed
    }

    #[test]
    fn a_quiet_api_is_timed_exactly() {
        let meter = RequestMeter::default();
        for _ in 0..10 {
            assert!((0..ALL_TIMED_PER_SECOND).all(|_| serve(&meter)));
            meter.begin_second();
        }
        let ApiReport { received, stages, whole, .. } = meter.report().remove(0);
        assert_eq!((received, whole.count()), (320, 320));
        assert_eq!(stages.map(|stage| stage.count()), [0, 320, 0, 320]);
        let sum_of_stages: f64 = stages.iter().map(Latencies::sum_seconds).sum();
        assert!((sum_of_stages - whole.sum_seconds()).abs() < 1e-9);
    }

    #[test]
    fn a_few_requests_of_a_busy_api_stand_for_all_and_none_allocates() {
        fastrand::seed(7);
        let (meter, mut timed) = (RequestMeter::default(), 0);
        let allocations = allocation_counter::measure(|| {
            timed = (0..100_000).filter(|_| serve(&meter)).count();
        });
        assert_eq!(allocations.count_total, 0);
        assert!((2_900..3_400).contains(&timed), "{timed}");
        let ApiReport { received, whole, .. } = meter.report().remove(0);
        assert_eq!(received, 100_000);
        assert!((93_000..107_000).contains(&whole.count()), "{}", whole.count());
    }

    #[test]
    fn a_request_waits_until_it_is_answered_or_given_up() {
        let meter = RequestMeter::default();
        let (answered, abandoned) = (meter.begin(PRODUCE), meter.begin(PRODUCE));
        assert_eq!(meter.report()[0].waiting, 2);
        answered.finish();
        drop(abandoned);
        let report = meter.report().remove(0);
        assert_eq!((report.waiting, report.received, report.whole.count()), (0, 2, 1));
    }

    #[test]
    fn all_unknown_keys_share_one_name() {
        let meter = RequestMeter::default();
        (i16::MIN..=i16::MAX).for_each(|key| drop(meter.begin(key)));
        let mut reports = meter.report();
        let other = reports.pop().unwrap();
        assert_eq!((other.name.as_str(), other.received), ("other", 65_536 - reports.len() as u64));
        assert!(reports.iter().all(|api| api.received == 1 && api.name != "other"));
    }
}
