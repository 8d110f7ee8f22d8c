//! The clients and the operator of a simulated cluster, and the checkers of what they see.
//!
//! The clients speak Kafka's protocol, and note in one [`History`] what they send and what they are
//! told. Most checkers run as it grows, and the others once the faults have healed.

mod checkers;
mod client;
mod consumer;
mod fetch;
mod groups;
mod history;
mod operator;
pub mod paths;
mod producer;
mod progress;
mod records;
mod share;
mod topics;
mod transactions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kring_runtime::control::TaskSet;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use self::client::Client;
use self::fetch::Isolation;
use self::history::History;
pub use self::operator::Operation;
use self::producer::Acks;
use self::topics::{Layout, Topic};
use self::transactions::Protocol;

/// What the clients need of every broker.
pub const BROKER_SETTINGS: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("group.initial.rebalance.delay.ms", "100"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.session.timeout.ms", "2000"),
    ("group.consumer.session.timeout.ms", "2000"),
    ("group.consumer.min.heartbeat.interval.ms", "400"),
    ("group.consumer.heartbeat.interval.ms", "400"),
    ("group.consumer.assignment.interval.ms", "200"),
    ("group.share.min.session.timeout.ms", "3000"),
    ("group.share.session.timeout.ms", "3000"),
    ("group.share.min.heartbeat.interval.ms", "400"),
    ("group.share.heartbeat.interval.ms", "400"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    ("group.share.record.lock.duration.ms", "1000"),
    ("group.share.max.delivery.count.limit", "25"),
    ("group.share.partition.max.record.locks", "100"),
    ("share.coordinator.write.timeout.ms", "1000"),
    ("offsets.commit.timeout.ms", "1500"),
];

/// The cluster, as its clients and its operator know it.
pub struct Site {
    pub brokers: Vec<BrokerSite>,
}

pub struct BrokerSite {
    pub id: i32,
    pub address: SocketAddr,
    pub log_dirs: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Workload(Rc<Shared>);

struct Shared {
    site: Site,
    history: RefCell<History>,
    clients: RefCell<Option<TaskSet<()>>>,
    /// A producer holds this for reading while it writes, and a pause holds it for writing.
    writing: Arc<RwLock<()>>,
    pause: RefCell<Option<OwnedRwLockWriteGuard<()>>>,
    was_throttled: Cell<bool>,
}

impl Workload {
    /// Creates the topics, and starts the clients that the seed chooses.
    pub async fn start(site: Site) -> Self {
        let shared = Rc::new(Shared {
            site,
            history: RefCell::new(History::new(
                Layout::random(),
                (!one_in(3)).then(share::Terms::random),
            )),
            clients: RefCell::default(),
            writing: Arc::default(),
            pause: RefCell::default(),
            was_throttled: Cell::new(false),
        });
        progress::set_up(&mut Client::new(&shared)).await;
        shared.clients.replace(Some(spawn_clients(&shared)));
        Self(shared)
    }

    /// Makes one attempt, on a random target. Whether it succeeds is left to the faults.
    pub async fn operate(&self, operation: Operation) {
        operator::operate(&mut Client::new(&self.0), operation).await;
    }

    /// Whether every broker says that each partition has a leader and a full ISR, and none moves.
    pub async fn is_in_sync(&self) -> bool {
        progress::expect_in_sync(&mut Client::new(&self.0)).await.is_ok()
    }

    /// Announces a fault that may destroy what was promised. From now on the brokers need only make
    /// progress and invent nothing.
    pub fn excuse_losses(&self) {
        self.0.history.borrow_mut().are_losses_excused = true;
    }

    /// Returns once no producer waits for an answer. None sends again before [`Self::resume`].
    pub async fn pause(&self) {
        if self.0.pause.borrow().is_none() {
            let pause = self.0.writing.clone().write_owned().await;
            self.0.pause.replace(Some(pause));
        }
    }

    pub fn resume(&self) {
        self.0.pause.take();
    }

    /// For each partition of the topic that keeps everything, the offset after the last record that
    /// was acknowledged under `acks=all` or read.
    pub fn acknowledged_offsets(&self) -> BTreeMap<(String, i32), i64> {
        let history = self.0.history.borrow();
        let plain = history.logs.iter().filter(|(partition, _)| partition.topic == Topic::Plain);
        plain.map(|(it, log)| ((it.topic.name().to_owned(), it.index), log.end())).collect()
    }

    /// Stops the clients, demands progress of the healed cluster, and checks all that it holds.
    pub async fn finish(&self) {
        if let Some(mut clients) = self.0.clients.take() {
            clients.shutdown().await;
        }
        progress::finish(&self.0).await;
    }
}

fn spawn_clients(shared: &Rc<Shared>) -> TaskSet<()> {
    let mut clients = TaskSet::new();
    // An impatient client gives up on requests that then take effect after all.
    let client = || Client::new(shared).with_timeout(milliseconds(400..2500));
    for _ in 0..fastrand::usize(1..=2) {
        clients.spawn(producer::run(client(), Acks::All));
    }
    if one_in(2) {
        clients.spawn(producer::run(client(), Acks::Leader));
    }
    for protocol in [Protocol::Classic, Protocol::EpochPerTransaction] {
        if one_in(2) {
            clients.spawn(transactions::run(client(), protocol));
        }
    }
    for isolation in [Isolation::ReadUncommitted, Isolation::ReadCommitted] {
        if !one_in(3) {
            clients.spawn(consumer::run(client(), isolation));
        }
    }
    for _ in 0..fastrand::usize(0..=2) {
        clients.spawn(groups::classic::run(Client::new(shared)));
    }
    for _ in 0..fastrand::usize(0..=2) {
        clients.spawn(groups::consumer::run(client()));
    }
    if let Some(terms) = &shared.history.borrow().share.terms {
        for _ in 0..fastrand::usize(1..=3) {
            clients.spawn(share::run(client(), terms.clone()));
        }
    }
    clients
}

fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

fn milliseconds(range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}
