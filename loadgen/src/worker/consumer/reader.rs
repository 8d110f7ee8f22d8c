//! Fetches a consumer's partitions, and verifies and times every record.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest, TopicName};
use tokio::sync::Notify;
use tokio::time::sleep;
use uuid::Uuid;

use super::aborted::Aborted;
use super::deliveries::Deliveries;
use super::polls::{Offsets, Polls};
use super::session::{Session, Wanted};
use super::sources::{Follower, Sources};
use super::{Context, Member, commit};
use crate::clock::{self, MICROSECOND, MILLISECOND, Nanos, nanos};
use crate::input::clients::ConsumerSettings;
use crate::input::workload::ConsumerMode;
use crate::kafka::admin::{EARLIEST, LATEST};
use crate::kafka::batch::Batch;
use crate::kafka::connection::{Connection, Unsupported};
use crate::kafka::{check, millis, text};
use crate::measure::ledger::Ledger;
use crate::measure::observation::{Cause, Observation};

/// The longest that reading a large reply keeps the producers waiting, give or take a batch.
pub(super) const SLICE: Nanos = 100 * MICROSECOND;
pub(super) const PAUSE_POLL: Duration = Duration::from_millis(20);
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

pub struct Reader<'a> {
    context: &'a Context,
    settings: &'a ConsumerSettings,
    member: Member,
    /// Of the partitions held.
    positions: RefCell<Offsets>,
    /// The leader epoch in which each was last fetched.
    epochs: RefCell<BTreeMap<usize, i32>>,
    sources: RefCell<Sources>,
    /// Fires when a partition has come, or is to be fetched from another broker.
    assigned: Notify,
    /// `None` unless polls are committed.
    polls: Option<RefCell<Polls>>,
    polled: Notify,
    scratch: RefCell<Vec<u8>>,
}

impl<'a> Reader<'a> {
    pub fn new(context: &'a Context, member: Member) -> Self {
        let settings = &context.plan.clients.consumer;
        let is_grouped = context.plan.workload.consumer_mode == ConsumerMode::Group;
        let commits = settings.poll_commits.filter(|_| is_grouped);
        Self {
            context,
            settings,
            member,
            positions: RefCell::default(),
            epochs: RefCell::default(),
            sources: RefCell::default(),
            assigned: Notify::new(),
            polls: commits.map(|it| Polls::new(it.max_poll_records, commit::window(it)).into()),
            polled: Notify::new(),
            scratch: RefCell::default(),
        }
    }

    pub fn positions(&self) -> Offsets {
        self.positions.borrow().clone()
    }

    pub fn assign(&self, positions: impl IntoIterator<Item = (usize, i64)>) {
        self.positions.borrow_mut().extend(positions);
        self.assigned.notify_one();
    }

    /// Stops reading all but `kept`, and gives the positions reached in the others.
    pub fn revoke_except(&self, kept: &[usize]) -> Offsets {
        self.with_polls(|polls| polls.forget_except(kept));
        self.positions
            .borrow_mut()
            .extract_if(.., |partition, _| !kept.contains(partition))
            .collect()
    }

    /// Waits for a poll that has not been committed.
    pub async fn next_poll(&self) -> Offsets {
        loop {
            match self.with_polls(Polls::take_oldest).flatten() {
                Some(poll) => return poll,
                None => self.polled.notified().await,
            }
        }
    }

    fn with_polls<T>(&self, work: impl FnOnce(&mut Polls) -> T) -> Option<T> {
        self.polls.as_ref().map(|polls| work(&mut polls.borrow_mut()))
    }

    /// Keeps one fetch going to each broker that serves a partition held.
    pub async fn run(&self) {
        let mut leaders = self.context.leaders.subscribe();
        let (mut followed, mut fetches) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            for partition in self.positions.borrow().keys() {
                match self.source_of(*partition) {
                    Some(broker) if followed.insert(broker) => fetches.push(self.follow(broker)),
                    Some(_) => {}
                    None => self.context.doubt_leaders(),
                }
            }
            tokio::select! {
                Some(broker) = fetches.next() => drop(followed.remove(&broker)),
                _ = leaders.changed() => {}
                () = self.assigned.notified() => {}
            }
        }
    }

    fn source_of(&self, partition: usize) -> Option<i32> {
        let view = self.context.cluster.view();
        self.sources.borrow().of(partition, view.partition((self.member.topic, partition)))
    }

    /// Says whether one was.
    fn leave_followers(&self, is_over: impl Fn(usize, &Follower) -> bool) -> bool {
        let has_left = self.sources.borrow_mut().forget(is_over);
        if has_left {
            self.assigned.notify_one();
        }
        has_left
    }

    async fn follow(&self, broker: i32) -> i32 {
        if let Err(error) = self.fetch_while_serving(broker).await {
            if error.is::<Unsupported>() {
                self.context.fail(&error);
            }
            self.context.note(format!("fetch from broker {broker}: {error:#}"));
            self.context.doubt_leaders();
            self.leave_followers(|_, follower| follower.broker == broker);
            sleep(self.settings.network.reconnect_backoff).await;
        }
        broker
    }

    async fn fetch_while_serving(&self, broker: i32) -> Result<()> {
        let network = &self.settings.network;
        let connection =
            Connection::open(&self.context.cluster.address_of(broker)?, network).await?;
        let (version, mut session) = (connection.version::<FetchRequest>()?, Session::default());
        loop {
            while self.context.plan.is_paused() {
                sleep(PAUSE_POLL).await;
            }
            let now = clock::now();
            self.leave_followers(|_, follower| follower.until <= now);
            let wanted = self.wanted_from(broker);
            if wanted.is_empty() {
                return Ok(());
            }
            if !self.validate(&connection, &wanted).await? {
                self.context.doubt_leaders();
                sleep(network.retry_backoff).await;
                continue;
            }
            let request = self.request(&mut session, wanted, version);
            let reply = connection
                .call(&request, network.request_timeout + self.settings.fetch_max_wait)
                .await?;
            check(reply.error_code)?;
            if let delay_ms @ 1.. = reply.throttle_time_ms {
                let (now, delay) = (clock::now(), delay_ms as u64 * MILLISECOND);
                let muted = Observation::new(Cause::Quota, Some(broker), now, now + delay);
                self.context.plan.observe(muted.of_consumers());
            }
            session.answered(reply.session_id);
            for node in &reply.node_endpoints {
                self.context.cluster.learn_broker(node.node_id.0, &node.host, node.port);
            }
            let partitions = reply.responses.into_iter().flat_map(|topic| topic.partitions);
            if !self.take_in(broker, partitions.collect(), &session.asked).await {
                // Nothing came but errors, and asking again at once would bring the same.
                sleep(network.retry_backoff).await;
            }
        }
    }

    /// Like Java, it asks the leader of a new epoch where the last has ended, before it fetches.
    /// Only the round trip matters here, since the verification finds any loss.
    async fn validate(&self, connection: &Connection, wanted: &Wanted) -> Result<bool> {
        let ask = |(&partition, &(_, epoch)): (&usize, &(i64, i32))| {
            let last = *self.epochs.borrow_mut().entry(partition).or_insert(epoch);
            let asked = OffsetForLeaderPartition::default().with_partition(partition as i32);
            (last < epoch).then(|| asked.with_current_leader_epoch(epoch).with_leader_epoch(last))
        };
        let partitions: Vec<_> = wanted.iter().filter_map(ask).collect();
        if partitions.is_empty() {
            return Ok(true);
        }
        let (count, name) =
            (partitions.len(), self.context.cluster.view().topics[self.member.topic].name.clone());
        let topic = OffsetForLeaderTopic::default().with_topic(name).with_partitions(partitions);
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let reply = connection.call(&request, self.settings.network.request_timeout).await?;
        let answers = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let answered = answers.filter(|it| it.error_code == 0).map(|it| it.partition as usize);
        let validated: Vec<_> = answered.filter_map(|it| Some((it, wanted.get(&it)?.1))).collect();
        self.epochs.borrow_mut().extend(validated.iter().copied());
        Ok(validated.len() == count)
    }

    fn wanted_from(&self, broker: i32) -> Wanted {
        let view = self.context.cluster.view();
        let sources = self.sources.borrow();
        let served = |(&partition, &offset): (&usize, &i64)| {
            let view = view.partition((self.member.topic, partition));
            (sources.of(partition, view) == Some(broker))
                .then_some((partition, (offset, view.leader_epoch.unwrap_or(-1))))
        };
        self.positions.borrow().iter().filter_map(served).collect()
    }

    fn request(&self, session: &mut Session, wanted: Wanted, version: i16) -> FetchRequest {
        let (changed, forgotten) = session.ask(wanted);
        let topic = &self.context.cluster.view().topics[self.member.topic];
        let (name, id) = match version {
            FIRST_VERSION_WITH_TOPIC_IDS.. => (TopicName::default(), topic.id),
            _ => (topic.name.clone(), Uuid::nil()),
        };
        let partition = |(partition, (offset, epoch))| {
            FetchPartition::default()
                .with_partition(partition as i32)
                .with_current_leader_epoch(epoch)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(self.settings.partition_max_bytes)
        };
        let changed = FetchTopic::default()
            .with_topic(name.clone())
            .with_topic_id(id)
            .with_partitions(changed.into_iter().map(partition).collect());
        let forgotten =
            ForgottenTopic::default().with_topic(name).with_topic_id(id).with_partitions(forgotten);
        FetchRequest::default()
            .with_max_wait_ms(millis(self.settings.fetch_max_wait))
            .with_min_bytes(self.settings.fetch_min_bytes)
            .with_max_bytes(self.settings.fetch_max_bytes)
            .with_isolation_level(self.settings.read_committed.into())
            .with_rack_id(self.settings.rack.as_deref().map(text).unwrap_or_default())
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(Vec::from_iter(Some(changed).filter(|topic| !topic.partitions.is_empty())))
            .with_forgotten_topics_data(Vec::from_iter(
                Some(forgotten).filter(|topic| !topic.partitions.is_empty()),
            ))
    }

    /// Says whether the next fetch may follow at once.
    async fn take_in(&self, broker: i32, partitions: Vec<PartitionData>, asked: &Wanted) -> bool {
        let (mut refused, mut bytes, mut resumed) = (false, 0, clock::now());
        for data in &partitions {
            let partition = data.partition_index as usize;
            let Some(&(asked_offset, asked_epoch)) = asked.get(&partition) else { continue };
            if let Err(error) = check(data.error_code) {
                // A follower may just be behind, so its leader is asked first.
                refused |= self
                    .leave_followers(|it, from| (it, from.broker) == (partition, broker))
                    || !self.recover(partition, asked_epoch, data, error).await;
                continue;
            }
            if let broker @ 0.. = data.preferred_read_replica.0 {
                let until = clock::now() + nanos(self.settings.network.metadata_max_age);
                let follower = Follower { broker, leader_epoch: asked_epoch, until };
                self.sources.borrow_mut().choose(partition, follower);
                self.assigned.notify_one();
            }
            let mut aborted = Aborted::listed_in(data);
            let mut records = data.records.as_deref().unwrap_or_default();
            bytes += records.len() as u64;
            while let Some(batch) = Batch::take(&mut records) {
                if clock::now() > resumed + SLICE {
                    self.context.give_way().await;
                    resumed = clock::now();
                }
                // The partition may have been revoked, or given back at an earlier offset.
                let mut positions = self.positions.borrow_mut();
                let Some(position) =
                    positions.get_mut(&partition).filter(|position| **position >= asked_offset)
                else {
                    break;
                };
                if !aborted.includes(&batch)
                    && let Err(error) = self.read(partition, &batch, *position)
                {
                    self.context.note(format!("fetch: {error:#}"));
                }
                let read = batch.base_offset().max(*position)..batch.next_offset();
                *position = read.end.max(*position);
                self.ledger(partition).pass(read.end);
                self.with_polls(|polls| polls.add(partition, read));
            }
        }
        if bytes > 0 {
            self.context.traffic(clock::now()).brokers.entry(broker).or_default().fetched += bytes;
            self.with_polls(Polls::end_poll);
            self.polled.notify_one();
        }
        bytes > 0 || !refused
    }

    fn ledger(&self, partition: usize) -> MutexGuard<'_, Ledger> {
        let topic = &self.context.plan.topics[self.member.topic];
        topic.accounts[partition].ledger(self.member.subscription)
    }

    /// A record that cannot be read is passed over, and so comes out as lost.
    fn read(&self, partition: usize, batch: &Batch, position: i64) -> Result<()> {
        if self.settings.check_crcs && !batch.is_intact() {
            bail!("a batch has a wrong checksum");
        }
        let mut ledger = self.ledger(partition);
        let mut deliveries = Deliveries::begin(self.context);
        if let Some((since, coordinator)) = ledger.revoked.take() {
            let pause = Observation::new(Cause::Rebalance, coordinator, since, deliveries.now);
            self.context.plan.observe(pause.of_consumers());
        }
        let visited = batch.visit(&mut self.scratch.borrow_mut(), |offset, value| {
            if offset >= position {
                deliveries.add(value, |stamp| ledger.read(offset, stamp));
            }
        });
        deliveries.finish().and(visited)
    }

    /// Says whether the next fetch will differ.
    async fn recover(
        &self,
        partition: usize,
        asked_epoch: i32,
        data: &PartitionData,
        error: ResponseError,
    ) -> bool {
        self.context.note(format!("fetch: {error}"));
        self.context.doubt_leaders();
        if error == ResponseError::OffsetOutOfRange {
            return self.reset(partition).await.is_some();
        }
        let (leader, epoch) = (data.current_leader.leader_id.0, data.current_leader.leader_epoch);
        let place = (self.member.topic, partition);
        if self.context.cluster.learn_leader(place, leader, epoch) {
            self.context.leaders.send_replace(());
        }
        // Another client of this worker may have brought the news first.
        self.context.cluster.view().partition(place).leader_epoch.unwrap_or(-1) > asked_epoch
    }

    /// Follows `auto.offset.reset`.
    async fn reset(&self, partition: usize) -> Option<()> {
        let topic = self.member.topic;
        let offset = async |which| {
            self.context.cluster.offsets(topic, &[partition], which).await.ok()?.remove(&partition)
        };
        let start = offset(EARLIEST).await?;
        let next = if self.settings.reset_to_earliest { start } else { offset(LATEST).await? };
        if std::mem::replace(self.positions.borrow_mut().get_mut(&partition)?, next) < start {
            self.context.plan.topics[topic].accounts[partition].set_outrun();
        }
        Some(())
    }
}
