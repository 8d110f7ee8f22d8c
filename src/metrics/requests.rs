//! Counts every request of a shard and every error, and has a sample of the requests timed exactly.
//!
//! That reads the clock once for each stage. So an API's first requests of each second are all
//! sampled, which makes a quiet API exact, and of the rest a random few stand for the others.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kring_runtime::Latencies;

use super::{Count, Stage, Stopwatch};

const ALL_TIMED_PER_SECOND: u32 = 32;
const THEN_ONE_IN: u32 = 32;
/// Every key that is not one of Kafka's shares this slot, so no client can add a label.
const OTHER: usize = 127;

/// One per shard. It has a meter for each API that the shard has seen, by key.
pub struct RequestMeter([OnceCell<Rc<ApiMeter>>; OTHER + 1]);

#[derive(Default)]
pub(super) struct ApiMeter {
    received: Count,
    timed_this_second: Cell<u32>,
    pub stages: RefCell<[Latencies; Stage::ALL.len()]>,
    pub whole: RefCell<Latencies>,
    /// By code.
    errors: RefCell<BTreeMap<i16, u64>>,
}

#[derive(Debug)]
pub struct ApiReport {
    pub name: String,
    pub received: u64,
    pub waiting: usize,
    /// In the order of [`Stage::ALL`].
    pub stages: [Latencies; Stage::ALL.len()],
    pub whole: Latencies,
    /// By Kafka's name.
    pub errors: Vec<(String, u64)>,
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
    /// The request is slow once it has taken `slow_after`.
    pub fn begin(&self, api_key: i16, slow_after: Duration) -> Stopwatch {
        let meter = Rc::clone(self.of(api_key));
        meter.received.add(1);
        let stands_for = meter.sample();
        Stopwatch::start(meter, api_key, stands_for, slow_after)
    }

    /// For each error code in a reply, of which 0 is none.
    pub fn count_error(&self, api_key: i16, code: i16) {
        if code != 0 {
            *self.of(api_key).errors.borrow_mut().entry(code).or_default() += 1;
        }
    }

    pub fn begin_second(&self) {
        self.0.iter().filter_map(OnceCell::get).for_each(|meter| meter.timed_this_second.set(0));
    }

    pub fn report(&self) -> Vec<ApiReport> {
        let named = |(&code, &count): (&i16, &u64)| {
            Some((error_name(ResponseError::try_from_code(code)?), count))
        };
        let seen = (0..).zip(&self.0).filter_map(|(key, slot)| Some((key, slot.get()?)));
        seen.map(|(key, meter): (i16, _)| ApiReport {
            name: api_name(key),
            received: meter.received.get(),
            // The stopwatches hold the other references.
            waiting: Rc::strong_count(meter) - 1,
            stages: *meter.stages.borrow(),
            whole: *meter.whole.borrow(),
            errors: meter.errors.borrow().iter().filter_map(named).collect(),
        })
        .collect()
    }

    fn of(&self, api_key: i16) -> &Rc<ApiMeter> {
        let slot = ApiKey::try_from(api_key).map_or(OTHER, |api| OTHER.min(api as usize));
        self.0[slot].get_or_init(Rc::default)
    }
}

impl ApiMeter {
    /// How many requests the next one stands for, or 0 if it is not sampled.
    fn sample(&self) -> u32 {
        if self.timed_this_second.get() < ALL_TIMED_PER_SECOND {
            self.timed_this_second.update(|count| count + 1);
            return 1;
        }
        if fastrand::u32(..THEN_ONE_IN) == 0 { THEN_ONE_IN } else { 0 }
    }
}

/// Kafka's name, such as `Produce`.
pub fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or("other".into(), |api| format!("{api:?}"))
}

/// Kafka's name, such as `MESSAGE_TOO_LARGE`.
fn error_name(error: ResponseError) -> String {
    let mut name = String::new();
    for letter in format!("{error:?}").chars().filter(char::is_ascii_alphabetic) {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCE: i16 = ApiKey::Produce as i16;
    const AN_HOUR: Duration = Duration::from_secs(3600);

    /// Returns whether the request was timed.
    fn serve(meter: &RequestMeter) -> bool {
        let mut stopwatch = meter.begin(PRODUCE, AN_HOUR);
        let is_timed = stopwatch.is_sampled();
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
        let (mut answered, abandoned) =
            (meter.begin(PRODUCE, AN_HOUR), meter.begin(PRODUCE, AN_HOUR));
        assert_eq!(meter.report()[0].waiting, 2);
        answered.finish();
        drop(answered);
        drop(abandoned);
        let report = meter.report().remove(0);
        assert_eq!((report.waiting, report.received, report.whole.count()), (0, 2, 1));
    }

    #[test]
    fn all_unknown_keys_share_one_name() {
        let meter = RequestMeter::default();
        (i16::MIN..=i16::MAX).for_each(|key| drop(meter.begin(key, AN_HOUR)));
        let mut reports = meter.report();
        let other = reports.pop().unwrap();
        assert_eq!((other.name.as_str(), other.received), ("other", 65_536 - reports.len() as u64));
        assert!(reports.iter().all(|api| api.received == 1 && api.name != "other"));
    }

    #[test]
    fn errors_have_kafkas_names() {
        let meter = RequestMeter::default();
        [0, 10, -1, 10].into_iter().for_each(|code| meter.count_error(PRODUCE, code));
        let expected = [("UNKNOWN_SERVER_ERROR".into(), 1), ("MESSAGE_TOO_LARGE".into(), 2)];
        assert_eq!(meter.report()[0].errors, expected);
    }
}
