//! The protocol, one case at a time.

use std::collections::HashMap;

use kafka_protocol::ResponseError::{self, *};
use kring_wire::ids::{LeaderEpoch, Offset, ProducerId};

use super::Protocol::{Classic, EpochPerTransaction};
use super::*;
use crate::coordinator::{Coordinator, Entry, Record, Step, Ticket};

const ID: &str = "payments";
const TIMEOUT_MS: i32 = 1000;
const LAST_EPOCH: i16 = i16::MAX - 1;
const SETTINGS: Settings = Settings {
    max_timeout_ms: 5000,
    id_expiration_ms: 60_000,
    marker_wait_ms: 100,
    max_id_bytes: 1000,
};

/// A coordinator whose records commit at once.
struct Host {
    coordinator: TransactionCoordinator,
    log: Vec<Record>,
    now_ms: i64,
    timers: HashMap<Timer, i64>,
    markers: Vec<Markers>,
    replies: Vec<Reply>,
    unused_id: i64,
}

impl Host {
    fn new() -> Self {
        Self {
            coordinator: TransactionCoordinator::new(SETTINGS, LeaderEpoch(0)),
            log: Vec::new(),
            now_ms: 1_000_000,
            timers: HashMap::new(),
            markers: Vec::new(),
            replies: Vec::new(),
            unused_id: 100,
        }
    }

    fn with_producer(epoch: i16) -> (Self, Producer) {
        let (mut host, producer) = (Self::new(), Producer::from_wire(1, epoch));
        let state = Transaction::empty(producer, TIMEOUT_MS, host.now_ms);
        host.step(|coordinator, step| coordinator.store(&ID.into(), &state, step));
        (host, producer)
    }

    fn step<T>(
        &mut self,
        run: impl FnOnce(&mut TransactionCoordinator, &mut Step<TransactionCoordinator>) -> T,
    ) -> T {
        let mut step = Step::new(self.now_ms, Offset(self.log.len() as i64));
        let result = run(&mut self.coordinator, &mut step);
        self.log.extend(step.records);
        self.markers.extend(step.effects);
        self.replies.extend(step.replies.into_iter().map(|(_, reply)| reply));
        for (timer, delay_ms) in step.timers {
            match delay_ms {
                Some(delay_ms) => self.timers.insert(timer, self.now_ms + delay_ms as i64),
                None => self.timers.remove(&timer),
            };
        }
        result
    }

    fn fail_over(&mut self) {
        self.coordinator = TransactionCoordinator::new(SETTINGS, self.coordinator.epoch().next());
        for record in self.log.clone() {
            self.coordinator
                .replay(Offset(0), Entry::Record { record, transaction: None })
                .unwrap();
        }
        self.timers.clear();
        self.markers.clear();
        self.step(Coordinator::on_loaded);
    }

    fn pass(&mut self, milliseconds: i64) {
        self.now_ms += milliseconds;
        let due: Vec<_> = self.timers.extract_if(|_, due_ms| *due_ms <= self.now_ms).collect();
        for (timer, _) in due {
            self.step(|coordinator, step| coordinator.on_timer(timer, step));
        }
    }

    fn unused_id(&mut self) -> Option<ProducerId> {
        self.unused_id += 1;
        Some(ProducerId(self.unused_id))
    }

    fn initialize_as(&mut self, id: &str, timeout_ms: i32, current: Option<Producer>) -> Reply {
        let unused_id = self.unused_id();
        let request =
            Initialization { transactional_id: id.into(), timeout_ms, current, unused_id };
        self.step(|coordinator, step| coordinator.initialize(&request, step))
    }

    fn initialize(&mut self, current: Option<Producer>) -> Reply {
        self.initialize_as(ID, TIMEOUT_MS, current)
    }

    /// `None` while the request is parked.
    fn ask(&mut self, producer: Producer, indexes: &[i32], intent: Intent) -> Option<Reply> {
        let partitions = partitions(indexes);
        let request = Addition { transactional_id: ID.into(), producer, partitions, intent };
        self.step(|coordinator, step| coordinator.add(Ticket(0), request, step));
        self.replies.pop()
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Option<Reply> {
        self.ask(producer, indexes, Intent::Add(Classic))
    }

    fn end(&mut self, producer: Producer, committed: bool, protocol: Protocol) -> Reply {
        let unused_id = self.unused_id();
        let request =
            Ending { transactional_id: ID.into(), producer, committed, protocol, unused_id };
        self.step(|coordinator, step| coordinator.end(&request, step))
    }

    fn write_markers(&mut self) -> Markers {
        let [markers] = std::mem::take(&mut self.markers).try_into().unwrap();
        self.step(|coordinator, step| coordinator.on_markers_written(&markers, step)).unwrap();
        markers
    }

    fn phase(&self) -> Option<Phase> {
        self.coordinator.transaction(ID).map(|state| state.phase)
    }
}

fn partitions(indexes: &[i32]) -> Partitions {
    indexes.iter().map(|&index| ("topic", index)).collect()
}

fn refused(error: ResponseError) -> Reply {
    Err(error.into())
}

#[test]
fn a_new_id_asks_for_a_producer_id_and_stores_nothing_until_it_has_one() {
    let mut host = Host::new();
    let transactional_id = ID.into();
    let request =
        Initialization { transactional_id, timeout_ms: 1, current: None, unused_id: None };
    let reply = host.step(|coordinator, step| coordinator.initialize(&request, step));
    assert_eq!((reply, host.phase()), (Err(Refusal::NeedsProducerId), None));
    assert_eq!(host.initialize(None), Ok(Producer::from_wire(101, 0)));
    assert_eq!(host.initialize(None), Ok(Producer::from_wire(101, 1)));
}

#[test]
fn a_bad_id_or_timeout_is_refused() {
    let mut host = Host::new();
    assert_eq!(host.initialize_as("", 1, None), refused(InvalidRequest));
    assert_eq!(host.initialize_as(&"x".repeat(32768), 1, None), refused(InvalidRequest));
    for timeout_ms in [i32::MIN, 0, 5001] {
        assert_eq!(host.initialize_as(ID, timeout_ms, None), refused(InvalidTransactionTimeout));
    }
    assert!(host.log.is_empty());
}

#[test]
fn ids_beyond_the_limit_are_refused_until_others_expire() {
    let mut host = Host::new();
    for id in ["a", "b", "c", "c"] {
        host.initialize_as(id, 1, None).unwrap();
    }
    assert_eq!(host.initialize_as("d", 1, None), refused(PolicyViolation));
    host.pass(SETTINGS.id_expiration_ms);
    assert!(host.initialize_as("d", 1, None).is_ok());
}

#[test]
fn a_transaction_too_large_for_one_record_stays_as_it_was() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    assert_eq!(host.add(producer, &Vec::from_iter(0..250_000)), Some(refused(PolicyViolation)));
    assert_eq!(host.coordinator.transaction(ID).unwrap().partitions, partitions(&[0]));
}

#[test]
fn a_new_producer_aborts_the_open_transaction_and_fences_the_old_one() {
    let (mut host, old) = Host::with_producer(0);
    host.add(old, &[0]);
    assert_eq!(host.initialize(None), refused(ConcurrentTransactions));
    assert_eq!(host.initialize(None), refused(ConcurrentTransactions));
    let markers = host.write_markers();
    assert_eq!((markers.producer, markers.committed), (old.raised(), false));
    assert_eq!(host.initialize(None), Ok(old.raised().raised()));
    assert_eq!(host.add(old, &[0]), Some(refused(ProducerFenced)));
    assert_eq!(host.end(old, true, Classic), refused(ProducerFenced));
    assert_eq!(host.end(old, false, EpochPerTransaction), refused(ProducerFenced));
    assert_eq!(host.initialize(Some(old)), refused(ProducerFenced));
}

#[test]
fn a_fenced_producer_cannot_abort_the_transaction_of_its_successor() {
    let (mut host, old) = Host::with_producer(0);
    let new = host.initialize(None).unwrap();
    host.add(new, &[0]);
    assert_eq!(host.initialize(Some(old)), refused(ProducerFenced));
    assert_eq!(host.phase(), Some(Phase::Ongoing));
}

#[test]
fn asking_again_for_a_new_epoch_gives_the_same_one_also_after_a_failover() {
    for epoch in [0, LAST_EPOCH - 1, LAST_EPOCH] {
        let (mut host, producer) = Host::with_producer(epoch);
        let next = host.initialize(Some(producer)).unwrap();
        assert_eq!(next == producer.raised(), epoch < LAST_EPOCH);
        host.fail_over();
        assert_eq!(host.initialize(Some(producer)), Ok(next));
    }
}

#[test]
fn verifying_names_the_partitions_that_were_not_added_and_adds_none() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    assert_eq!(host.ask(producer, &[0], Intent::Verify), Some(Ok(producer)));
    for _ in 0..2 {
        let reply = host.ask(producer, &[0, 1], Intent::Verify);
        assert_eq!(reply, Some(Err(Refusal::NotAdded(partitions(&[1])))));
    }
}

#[test]
fn adding_a_partition_again_logs_nothing() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0, 1]);
    let records = host.log.len();
    assert_eq!(host.add(producer, &[1]), Some(Ok(producer)));
    assert_eq!(host.log.len(), records);
}

#[test]
fn the_next_transaction_begins_as_soon_as_the_markers_are_written() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    let next = host.end(producer, true, EpochPerTransaction).unwrap();
    assert_eq!(host.add(next, &[1]), None);
    assert_eq!(host.write_markers().partitions, partitions(&[0]));
    assert_eq!(host.replies, [Ok(next)]);
    assert_eq!(host.coordinator.transaction(ID).unwrap().partitions, partitions(&[1]));
}

#[test]
fn slow_markers_send_the_next_transaction_away() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    host.end(producer, true, Classic).unwrap();
    let waiting = std::iter::repeat_with(|| host.add(producer, &[1])).take_while(Option::is_none);
    assert_eq!(waiting.take(5000).count(), 1024);
    host.pass(100);
    assert_eq!(host.replies, vec![refused(ConcurrentTransactions); 1024]);
    host.write_markers();
    assert_eq!(host.phase(), Some(Phase::Complete { committed: true }));
}

#[test]
fn ending_again_succeeds_only_with_the_same_outcome() {
    for (protocol, committed) in
        [Classic, EpochPerTransaction].map(|p| [(p, true), (p, false)]).concat()
    {
        let (mut host, producer) = Host::with_producer(0);
        host.add(producer, &[0]);
        let first = host.end(producer, committed, protocol);
        assert_eq!(host.end(producer, committed, protocol), refused(ConcurrentTransactions));
        host.write_markers();
        host.fail_over();
        assert_eq!(host.end(producer, committed, protocol), first);
        assert_eq!(host.end(producer, !committed, protocol), refused(InvalidTxnState));
        assert!(host.markers.is_empty());
    }
}

#[test]
fn a_late_end_does_not_end_the_next_transaction() {
    let (mut host, first) = Host::with_producer(0);
    host.add(first, &[0]);
    let second = host.end(first, true, EpochPerTransaction).unwrap();
    host.write_markers();
    host.add(second, &[0]);
    assert_eq!(host.end(first, true, EpochPerTransaction), refused(ProducerFenced));
    assert_eq!(host.phase(), Some(Phase::Ongoing));
}

#[test]
fn without_a_transaction_only_the_new_protocol_may_abort() {
    let (mut host, producer) = Host::with_producer(0);
    assert_eq!(host.end(producer, false, Classic), refused(InvalidTxnState));
    assert_eq!(host.end(producer, true, EpochPerTransaction), refused(InvalidTxnState));
    assert_eq!(host.end(producer, false, EpochPerTransaction), Ok(producer.raised()));
}

#[test]
fn the_last_epoch_marks_the_transaction_and_a_new_id_takes_over() {
    let (mut host, producer) = Host::with_producer(LAST_EPOCH);
    host.add(producer, &[0]);
    let next = host.end(producer, true, EpochPerTransaction).unwrap();
    assert_eq!(next, Producer::from_wire(101, 0));
    host.fail_over();
    assert_eq!(host.add(next, &[0]), None);
    host.pass(100);
    assert_eq!(host.write_markers().producer, producer.raised());
    assert_eq!(host.end(producer, true, EpochPerTransaction), Ok(next));
    assert_eq!(host.add(next, &[0]), Some(Ok(next)));
}

#[test]
fn a_producer_timed_out_at_its_last_epoch_gets_a_new_id() {
    let ways: [fn(&mut Host, Producer) -> Reply; 2] = [
        |host, producer| host.initialize(Some(producer)),
        |host, producer| host.end(producer, false, EpochPerTransaction),
    ];
    for recover in ways {
        let (mut host, producer) = Host::with_producer(LAST_EPOCH);
        host.add(producer, &[0]);
        host.pass(TIMEOUT_MS.into());
        host.write_markers();
        assert_eq!(host.add(producer.raised(), &[0]), Some(refused(ProducerFenced)));
        assert_eq!(recover(&mut host, producer), Ok(Producer::from_wire(101, 0)));
        assert_eq!(recover(&mut host, producer), Ok(Producer::from_wire(101, 0)));
    }
}

#[test]
fn the_timeout_counts_from_the_first_partition_across_a_failover() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    host.pass(600);
    host.add(producer, &[1]);
    host.fail_over();
    host.pass(399);
    assert_eq!(host.phase(), Some(Phase::Ongoing));
    host.pass(1);
    let markers = host.write_markers();
    assert_eq!((markers.committed, markers.partitions), (false, partitions(&[0, 1])));
    assert_eq!(host.end(producer, true, Classic), refused(ProducerFenced));
    assert_eq!(host.initialize(Some(producer)), Ok(producer.raised()));
}

#[test]
fn a_start_in_the_future_does_not_prolong_the_timeout() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    host.now_ms -= 500_000;
    host.fail_over();
    host.pass(TIMEOUT_MS.into());
    assert_eq!(host.phase(), Some(Phase::Prepared { committed: false }));
}

#[test]
fn a_new_coordinator_finishes_the_markers_and_ignores_the_report_of_the_old() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    host.end(producer, true, Classic).unwrap();
    let old = host.markers[0].clone();
    host.fail_over();
    let reply = host.step(|coordinator, step| coordinator.on_markers_written(&old, step));
    assert_eq!(reply, refused(NotCoordinator));
    assert_eq!(host.write_markers(), Markers { coordinator_epoch: LeaderEpoch(1), ..old });
}

#[test]
fn an_idle_id_expires_for_good_but_one_with_markers_due_does_not() {
    let (mut host, producer) = Host::with_producer(0);
    host.add(producer, &[0]);
    host.end(producer, true, Classic).unwrap();
    host.pass(SETTINGS.id_expiration_ms);
    host.write_markers();
    host.pass(SETTINGS.id_expiration_ms - 1);
    assert!(host.phase().is_some());
    host.pass(1);
    host.fail_over();
    assert_eq!(host.add(producer, &[0]), Some(refused(InvalidProducerIdMapping)));
}
