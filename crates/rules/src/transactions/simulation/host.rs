//! The real coordinator, with a model of the shard around it: a log whose tail may be lost, and
//! replies and effects that wait for it.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use kring_wire::ids::{LeaderEpoch, Offset, ProducerId};

use super::{Call, Caller, IDS};
use crate::coordinator::{Coordinator, Entry, Record, Step, Ticket};
use crate::transactions::{
    Addition, Ending, Initialization, Markers, Producer, Refusal, Reply, Settings, Timer,
    Transaction, TransactionCoordinator,
};

pub const TIMEOUT_MS: i32 = 1000;
pub const ID_EXPIRATION_MS: i64 = 5000;
const SETTINGS: Settings = Settings {
    max_timeout_ms: TIMEOUT_MS,
    id_expiration_ms: ID_EXPIRATION_MS,
    marker_wait_ms: 30,
    max_id_bytes: 1000,
};

type HostStep = Step<TransactionCoordinator>;

pub enum Output {
    Reply(Caller, Reply),
    Markers(Markers),
}

pub struct Host {
    coordinator: TransactionCoordinator,
    now_ms: i64,
    committed: Vec<Record>,
    uncommitted: VecDeque<(Vec<Record>, Vec<Output>)>,
    timers: Vec<(Timer, i64)>,
    waiting: BTreeMap<Ticket, Caller>,
    /// Each order for markers, and the partitions that have not confirmed theirs.
    sending: Vec<(Markers, Vec<usize>)>,
    /// The source of tickets and producer ids.
    counter: u64,
}

impl Host {
    /// The ids start close to their last epoch.
    pub fn new(rng: &mut Rng) -> Self {
        let mut host = Self {
            coordinator: TransactionCoordinator::new(SETTINGS, LeaderEpoch(0)),
            now_ms: 0,
            committed: Vec::new(),
            uncommitted: VecDeque::new(),
            timers: Vec::new(),
            waiting: BTreeMap::new(),
            sending: Vec::new(),
            counter: 0,
        };
        for (id, _) in IDS {
            let producer = Producer::from_wire(host.count() as i64, i16::MAX - rng.i16(1..8));
            let state = Transaction::empty(producer, TIMEOUT_MS, 0);
            host.step(|coordinator, step| coordinator.store(&id.into(), &state, step));
        }
        host
    }

    pub fn ids(&self) -> usize {
        self.coordinator.transactions().count()
    }

    pub fn is_busy(&self) -> bool {
        !self.uncommitted.is_empty() || !self.sending.is_empty()
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn step(&mut self, run: impl FnOnce(&mut TransactionCoordinator, &mut HostStep)) {
        let mut step = Step::new(self.now_ms, Offset(0));
        run(&mut self.coordinator, &mut step);
        for (timer, delay_ms) in step.timers {
            self.timers.retain(|(running, _)| *running != timer);
            self.timers.extend(delay_ms.map(|delay_ms| (timer, self.now_ms + delay_ms as i64)));
        }
        let replies = step.replies.into_iter().map(|(ticket, reply)| {
            Output::Reply(self.waiting.remove(&ticket).expect("a request has one reply"), reply)
        });
        let outputs = replies.chain(step.effects.into_iter().map(Output::Markers)).collect();
        self.uncommitted.push_back((step.records, outputs));
    }

    fn ticket(&mut self, caller: Caller) -> Ticket {
        let ticket = Ticket(self.count());
        self.waiting.insert(ticket, caller);
        ticket
    }

    fn serve(
        &mut self,
        call: Call,
        run: impl Fn(&mut TransactionCoordinator, Option<ProducerId>, &mut HostStep) -> Reply,
    ) {
        let (ticket, unused_id) = (self.ticket(Caller::Client(call)), self.count() as i64);
        self.step(|coordinator, step| {
            let mut reply = run(coordinator, None, step);
            if reply == Err(Refusal::NeedsProducerId) {
                assert!(step.records.is_empty());
                reply = run(coordinator, Some(ProducerId(unused_id)), step);
            }
            step.reply(ticket, reply);
        });
    }

    pub fn initialize(&mut self, call: Call, request: Initialization) {
        self.serve(call, |coordinator, unused_id, step| {
            coordinator.initialize(&Initialization { unused_id, ..request.clone() }, step)
        });
    }

    pub fn end(&mut self, call: Call, request: Ending) {
        self.serve(call, |coordinator, unused_id, step| {
            coordinator.end(&Ending { unused_id, ..request.clone() }, step)
        });
    }

    pub fn add(&mut self, caller: Caller, request: Addition) {
        let ticket = self.ticket(caller);
        self.step(|coordinator, step| coordinator.add(ticket, request, step));
    }

    pub fn pass(&mut self, milliseconds: i64) {
        self.now_ms += milliseconds;
        while let Some(due) = self.timers.iter().position(|&(_, due_ms)| due_ms <= self.now_ms) {
            let (timer, _) = self.timers.remove(due);
            self.step(|coordinator, step| coordinator.on_timer(timer, step));
        }
    }

    /// Commits some steps, and releases what they asked for.
    pub fn commit(&mut self, rng: &mut Rng) -> Vec<Output> {
        let mut released = Vec::new();
        for (records, outputs) in self.uncommitted.drain(..rng.usize(..=self.uncommitted.len())) {
            self.committed.extend(records);
            released.extend(outputs);
        }
        released
    }

    /// Moves to a replica that has some of the uncommitted steps, and may have compacted its log.
    pub fn fail_over(&mut self, rng: &mut Rng) {
        let tail = self.uncommitted.iter().flat_map(|(records, _)| records);
        let reloaded = self.load(self.committed.iter().chain(tail));
        assert!(reloaded.transactions().eq(self.coordinator.transactions()), "reloading differs");
        self.commit(rng);
        if rng.bool() {
            let newest = self.committed.drain(..).map(|record| (record.key.clone(), record));
            self.committed =
                BTreeMap::from_iter(newest.collect::<Vec<_>>()).into_values().collect();
        }
        self.coordinator = self.load(&self.committed);
        self.uncommitted.clear();
        self.timers.clear();
        self.waiting.clear();
        self.sending.clear();
        self.step(Coordinator::on_loaded);
    }

    fn load<'a>(&self, log: impl IntoIterator<Item = &'a Record>) -> TransactionCoordinator {
        let mut coordinator =
            TransactionCoordinator::new(SETTINGS, self.coordinator.epoch().next());
        for record in log {
            let entry = Entry::Record { record: record.clone(), transaction: None };
            coordinator.replay(Offset(0), entry).unwrap();
        }
        coordinator
    }

    pub fn begin_markers(&mut self, markers: Markers) {
        let partitions = markers.partitions.iter().map(|(_, index)| index as usize).collect();
        self.sending.push((markers, partitions));
        self.report_finished_markers();
    }

    pub fn unwritten_markers(&self) -> Vec<(usize, Markers)> {
        let orders = self.sending.iter();
        orders.flat_map(|(markers, left)| left.iter().map(|&to| (to, markers.clone()))).collect()
    }

    pub fn on_written(&mut self, partition: usize, markers: &Markers) {
        for (_, left) in self.sending.iter_mut().filter(|(sent, _)| sent == markers) {
            left.retain(|&index| index != partition);
        }
        self.report_finished_markers();
    }

    fn report_finished_markers(&mut self) {
        let finished: Vec<_> = self.sending.extract_if(.., |(_, left)| left.is_empty()).collect();
        for (markers, _) in finished {
            self.step(|coordinator, step| {
                coordinator.on_markers_written(&markers, step).unwrap();
            });
        }
    }
}
