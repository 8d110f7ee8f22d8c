//! One host's share of one run at one rate, and the state that its threads share.

pub mod account;
pub mod content;
pub mod roster;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use kafka_protocol::messages::{GroupId, TopicName};
use serde::{Deserialize, Serialize};

use self::account::{Account, lock};
use self::content::{Content, Weights};
use self::roster::Roster;
use crate::clock::{NEVER, Nanos};
use crate::input::clients::Clients;
use crate::input::workload::{PartitionShape, Rate, Workload};
use crate::kafka::cluster::{Cluster, Place};
use crate::kafka::{text, topic_name};
use crate::measure::observation::{Observation, Observations};

/// Each producer of each partition has an account with each subscription.
const MAX_ACCOUNTS: usize = 50_000_000;

/// One of several generator hosts, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match numbers {
            // Hosts that are counted from 0 get the same shares, in another order.
            Some((0, count @ 1..=10_000)) => Ok(Self { index: count, count }),
            Some((index, count @ 1..=10_000)) if index <= count => Ok(Self { index, count }),
            _ => Err("I/N, such as 2/4, with I from 1 to N"),
        }
    }

    /// The first part does what concerns the whole cluster.
    pub fn is_first(self) -> bool {
        self.index == 1
    }

    fn owns(self, number: usize) -> bool {
        number % self.count == self.index - 1
    }
}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

pub struct Topic {
    pub name: TopicName,
    pub shapes: Vec<PartitionShape>,
    pub weights: Option<Weights>,
    /// This topic's fraction of the whole run's rate.
    pub share: f64,
    pub producers: usize,
    /// Of each subscription, at the start.
    pub consumers: usize,
    /// By partition.
    pub accounts: Vec<Account>,
    /// By subscription.
    pub rosters: Vec<Roster>,
}

impl Topic {
    pub fn group_id(&self, subscription: usize) -> GroupId {
        GroupId(text(&format!("{}-group-{subscription}", self.name.0)))
    }
}

pub struct Plan {
    pub workload: Arc<Workload>,
    pub clients: Clients,
    pub part: Part,
    /// What the names of all parts' topics begin with.
    pub prefix: String,
    pub topics: Vec<Topic>,
    pub content: Content,
    end: AtomicU64,
    paused: AtomicBool,
    observations: Mutex<Observations>,
}

impl Plan {
    pub fn new(
        workload: Arc<Workload>,
        clients: Clients,
        part: Part,
        prefix: String,
    ) -> Result<Self> {
        let accounts =
            workload.topics.iter().map(|topic| topic.partitions.len() * (topic.subscriptions + 1));
        let accounts = accounts.sum::<usize>() * workload.producers_per_topic;
        ensure!(
            accounts <= MAX_ACCOUNTS,
            "partitions × producers × subscriptions is {accounts}; allowed: up to {MAX_ACCOUNTS}"
        );
        let topics = share_of_topics(&workload, part, &prefix);
        ensure!(
            topics.iter().any(|topic| topic.producers > 0),
            "part {part} has no partition with traffic; use fewer parts"
        );
        let content = Content::new(&workload);
        Ok(Self {
            workload,
            clients,
            part,
            prefix,
            topics,
            content,
            end: NEVER.into(),
            paused: false.into(),
            observations: Mutex::default(),
        })
    }

    pub fn connect(&self, bootstrap: &[String]) -> Cluster {
        let topics = self.topics.iter().map(|topic| (topic.name.clone(), topic.shapes.len()));
        Cluster::new(bootstrap, &self.clients.producer.network, topics)
    }

    pub fn accounts(&self) -> impl Iterator<Item = (Place, &Account)> {
        self.topics.iter().enumerate().flat_map(|(index, topic)| {
            topic
                .accounts
                .iter()
                .enumerate()
                .map(move |(partition, account)| ((index, partition), account))
        })
    }

    pub fn has_share_groups(&self) -> bool {
        self.clients.consumer.share.is_some()
    }

    /// Whether the consumers have nothing more to read of this partition.
    pub fn is_read(&self, account: &Account) -> bool {
        if self.has_share_groups() { account.is_delivered() } else { account.is_read() }
    }

    pub fn groups_are_stable(&self) -> bool {
        let is_shared = self.has_share_groups();
        self.topics.iter().all(|topic| {
            topic.rosters.iter().all(|roster| roster.is_stable(topic.shapes.len(), is_shared))
        })
    }

    pub fn observe(&self, observation: Observation) {
        lock(&self.observations).add(observation);
    }

    pub fn take_observations(&self) -> Vec<Observation> {
        lock(&self.observations).take()
    }

    pub fn has_due_times(&self) -> bool {
        self.workload.rate != Rate::FlatOut
    }

    /// No record is due from this time on.
    pub fn end(&self) -> Nanos {
        self.end.load(Ordering::Relaxed)
    }

    pub fn set_end(&self, end: Nanos) {
        self.end.store(end, Ordering::Relaxed);
    }

    /// Whether consumers hold off, so that a backlog builds.
    pub fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Relaxed)
    }

    pub fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::Relaxed);
    }
}

/// Deals the partitions out to the parts. A part's partitions form topics of its own, so that
/// parts need not agree on who creates, reads or deletes what.
fn share_of_topics(workload: &Workload, part: Part, prefix: &str) -> Vec<Topic> {
    let total: f64 =
        workload.topics.iter().flat_map(|topic| &topic.partitions).map(|one| one.weight).sum();
    let (mut numbers, mut topics) = (0.., Vec::new());
    for (index, whole) in workload.topics.iter().enumerate() {
        let owned = whole
            .partitions
            .iter()
            .filter(|_| numbers.next().is_some_and(|number| part.owns(number)));
        let shapes: Vec<PartitionShape> = owned.cloned().collect();
        if shapes.is_empty() {
            continue;
        }
        let clients = |all: usize| (all * shapes.len()).div_ceil(whole.partitions.len());
        let share = shapes.iter().map(|one| one.weight).sum::<f64>() / total;
        let producers = if share > 0.0 { clients(workload.producers_per_topic) } else { 0 };
        topics.push(Topic {
            name: topic_name(&format!("{prefix}-{}-{index}", part.index)),
            weights: workload.weighted.then(|| Weights::new(shapes.iter().map(|one| one.weight))),
            share,
            producers,
            consumers: clients(workload.consumers_per_subscription),
            accounts: shapes.iter().map(|_| Account::new(producers, whole.subscriptions)).collect(),
            rosters: (0..whole.subscriptions).map(|_| Roster::default()).collect(),
            shapes,
        });
    }
    topics
}
