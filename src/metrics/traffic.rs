//! Bytes of record batches, by replica and by listener.

use std::cell::RefCell;
use std::ops::AddAssign;
use std::time::Duration;

use hdrhistogram::Histogram;
use kring_rules::link::{Flow, Traffic};
use kring_runtime::hash::HashMap;
use kring_wire::ids::PartitionId;

/// A slower produce is recorded as taking this long.
const LONGEST_PRODUCE_US: u64 = 60_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub traffic: Traffic,
    /// Batches appended and reads sent.
    pub transfers: u64,
}

/// What one shard has counted since the reading before.
pub struct Reading {
    /// Idle replicas are absent. A read counts on the shard that sends it, which need not own the replica.
    pub replicas: HashMap<PartitionId, Usage>,
    /// In the order of the `listeners` setting.
    pub listeners: Vec<Traffic>,
    pub produce_us: Histogram<u64>,
}

impl Reading {
    pub fn empty(listeners: usize) -> Self {
        Self {
            replicas: HashMap::default(),
            listeners: vec![Traffic::default(); listeners],
            produce_us: Histogram::new_with_max(LONGEST_PRODUCE_US, 2)
                .expect("the bounds are valid"),
        }
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        for (id, usage) in other.replicas {
            let sum = self.replicas.entry(id).or_default();
            sum.traffic += usage.traffic;
            sum.transfers += usage.transfers;
        }
        self.listeners.iter_mut().zip(other.listeners).for_each(|(sum, traffic)| *sum += traffic);
        self.produce_us += other.produce_us;
    }
}

/// One per shard.
pub struct Meter {
    listeners: Vec<String>,
    /// The place of the one between brokers.
    replication_listener: Option<usize>,
    reading: RefCell<Reading>,
    /// Each listener's traffic in the readings taken so far.
    taken: RefCell<Vec<Traffic>>,
}

impl Meter {
    pub fn new(listeners: Vec<String>, between_brokers: &str) -> Self {
        let replication_listener = listeners.iter().position(|name| name == between_brokers);
        let reading = Reading::empty(listeners.len());
        Self {
            listeners,
            replication_listener,
            taken: reading.listeners.clone().into(),
            reading: reading.into(),
        }
    }

    pub fn count_replica(&self, id: PartitionId, flow: Flow, bytes: usize) {
        let mut reading = self.reading.borrow_mut();
        let usage = reading.replicas.entry(id).or_default();
        usage.traffic.add(flow, bytes as u64);
        usage.transfers += 1;
    }

    pub fn count_listener(&self, listener: &str, flow: Flow, bytes: usize) {
        if let Some(place) = self.listeners.iter().position(|name| name == listener) {
            self.reading.borrow_mut().listeners[place].add(flow, bytes as u64);
        }
    }

    /// For both the replica and the listener.
    pub fn count_replication(&self, id: PartitionId, flow: Flow, bytes: usize) {
        self.count_replica(id, flow, bytes);
        if let Some(place) = self.replication_listener {
            self.reading.borrow_mut().listeners[place].add(flow, bytes as u64);
        }
    }

    pub fn time_produce(&self, elapsed: Duration) {
        self.reading.borrow_mut().produce_us.saturating_record(elapsed.as_micros() as u64);
    }

    pub fn take(&self) -> Reading {
        let reading = self.reading.replace(Reading::empty(self.listeners.len()));
        let mut taken = self.taken.borrow_mut();
        taken.iter_mut().zip(&reading.listeners).for_each(|(sum, traffic)| *sum += *traffic);
        reading
    }

    /// Each listener's traffic since the start.
    pub fn listener_totals(&self) -> Vec<(String, Traffic)> {
        let mut totals = self.taken.borrow().clone();
        let latest = &self.reading.borrow().listeners;
        totals.iter_mut().zip(latest).for_each(|(sum, traffic)| *sum += *traffic);
        self.listeners.iter().cloned().zip(totals).collect()
    }
}
