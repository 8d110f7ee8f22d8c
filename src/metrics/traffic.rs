//! Record batches and their bytes, by replica, by topic and by listener.

use std::cell::{RefCell, RefMut};
use std::ops::AddAssign;
use std::rc::Rc;
use std::time::Duration;

use hdrhistogram::Histogram;
use kring_rules::link::{Flow, Traffic};
use kring_runtime::hash::HashMap;
use kring_wire::ids::{PartitionId, TopicId};

/// A slower produce is recorded as taking this long.
const LONGEST_PRODUCE_US: u64 = 60_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub traffic: Traffic,
    /// Batches appended and reads sent.
    pub transfers: u64,
    /// Of those, the batches that a leader has appended, with their records.
    pub appends: u64,
    pub records: u64,
    /// And the reads for consumers.
    pub reads: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.transfers += other.transfers;
        self.appends += other.appends;
        self.records += other.records;
        self.reads += other.reads;
    }
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicUsage {
    pub served: Usage,
    pub failed_appends: u64,
    pub failed_reads: u64,
}

impl AddAssign for TopicUsage {
    fn add_assign(&mut self, other: Self) {
        self.served += other.served;
        self.failed_appends += other.failed_appends;
        self.failed_reads += other.failed_reads;
    }
}

#[derive(Debug)]
pub struct ListenerReport {
    pub name: String,
    /// Since the start.
    pub traffic: Traffic,
    pub connections: usize,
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
            *self.replicas.entry(id).or_default() += usage;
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
    /// The same for each topic, and for all that are gone or unknown.
    topics: RefCell<HashMap<TopicId, TopicUsage>>,
    other_topics: RefCell<TopicUsage>,
    /// By listener. Its connections hold the other references.
    connections: Vec<Rc<()>>,
}

impl Meter {
    pub fn new(listeners: Vec<String>, between_brokers: &str) -> Self {
        let replication_listener = listeners.iter().position(|name| name == between_brokers);
        let reading = Reading::empty(listeners.len());
        Self {
            connections: listeners.iter().map(|_| Rc::default()).collect(),
            topics: RefCell::default(),
            other_topics: RefCell::default(),
            listeners,
            replication_listener,
            taken: reading.listeners.clone().into(),
            reading: reading.into(),
        }
    }

    pub fn count_append(&self, id: PartitionId, bytes: usize, records: u64) {
        let mut usage = self.count_replica(id, Flow::Produce, bytes);
        usage.appends += 1;
        usage.records += records;
    }

    pub fn count_read(&self, id: PartitionId, flow: Flow, bytes: usize) {
        self.count_replica(id, flow, bytes).reads += 1;
    }

    fn count_replica(&self, id: PartitionId, flow: Flow, bytes: usize) -> RefMut<'_, Usage> {
        let reading = self.reading.borrow_mut();
        let mut usage = RefMut::map(reading, |reading| reading.replicas.entry(id).or_default());
        usage.traffic.add(flow, bytes as u64);
        usage.transfers += 1;
        usage
    }

    /// For counting a failure. `topic` is one that exists, so that no client can add entries.
    pub fn of_topic(&self, topic: Option<TopicId>) -> RefMut<'_, TopicUsage> {
        match topic {
            Some(id) => RefMut::map(self.topics.borrow_mut(), |all| all.entry(id).or_default()),
            None => self.other_topics.borrow_mut(),
        }
    }

    /// A connection counts for as long as it keeps this.
    pub fn count_connection(&self, listener: &str) -> Option<Rc<()>> {
        let place = self.listeners.iter().position(|name| name == listener)?;
        Some(Rc::clone(&self.connections[place]))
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
        add_to_topics(&mut self.topics.borrow_mut(), &reading);
        reading
    }

    pub fn forget_topics(&self, is_gone: impl Fn(TopicId) -> bool) {
        let (mut topics, mut others) = (self.topics.borrow_mut(), self.other_topics.borrow_mut());
        topics.extract_if(|&id, _| is_gone(id)).for_each(|(_, usage)| *others += usage);
    }

    /// Each topic's usage, and the sum with that of the others.
    pub fn topic_totals(&self) -> (HashMap<TopicId, TopicUsage>, TopicUsage) {
        let (mut topics, mut all) = (self.topics.borrow().clone(), *self.other_topics.borrow());
        add_to_topics(&mut topics, &self.reading.borrow());
        topics.values().for_each(|&usage| all += usage);
        (topics, all)
    }

    pub fn listener_totals(&self) -> Vec<ListenerReport> {
        let report = |(place, name): (usize, &String)| {
            let mut traffic = self.taken.borrow()[place];
            traffic += self.reading.borrow().listeners[place];
            let connections = Rc::strong_count(&self.connections[place]) - 1;
            ListenerReport { name: name.clone(), traffic, connections }
        };
        self.listeners.iter().enumerate().map(report).collect()
    }
}

fn add_to_topics(topics: &mut HashMap<TopicId, TopicUsage>, reading: &Reading) {
    for (id, usage) in &reading.replicas {
        topics.entry(id.topic).or_default().served += *usage;
    }
}
