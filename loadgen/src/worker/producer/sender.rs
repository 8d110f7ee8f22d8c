//! Sends a producer's batches to their leaders and takes in the replies.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::queue::Answer;
use super::{Context, Producer, Stored};
use crate::clock::{self, MILLISECOND, NEVER, Nanos, nanos};
use crate::kafka::cluster::PartitionView;
use crate::kafka::connection::Connection;
use crate::kafka::{check, millis};
use crate::measure::observation::{Cause, Observation};

pub enum Link {
    Connecting,
    Down { until: Nanos },
    Open { connection: Connection, in_flight: Rc<Cell<usize>> },
}

/// The partition and name of each batch in a request.
type Manifest = Vec<(usize, u64)>;

pub async fn connect_to_leaders(context: &Context, topic: usize) -> Result<BTreeMap<i32, Link>> {
    let leaders: BTreeSet<i32> = context.cluster.view().topics[topic]
        .partitions
        .iter()
        .filter_map(|one| one.leader)
        .collect();
    let mut links = BTreeMap::new();
    for leader in leaders {
        links.insert(leader, connect(context, leader).await?);
    }
    Ok(links)
}

async fn connect(context: &Context, broker: i32) -> Result<Link> {
    let connection = Connection::open(
        &context.cluster.address_of(broker)?,
        &context.plan.clients.producer.network,
    )
    .await?;
    Ok(Link::Open { connection, in_flight: Rc::default() })
}

impl Producer {
    /// Sends all that is ready, and notes when more will be.
    pub(super) fn dispatch(&mut self, now: Nanos) {
        if now >= self.next_expiry {
            self.next_expiry = now + MILLISECOND;
            self.expire(now);
        }
        loop {
            self.next_dispatch = NEVER;
            let mut sent = false;
            for leader in self.ready_leaders(now) {
                sent |= self.can_send(leader, now) && self.send(leader, now);
            }
            if !sent {
                return self.advance_transaction();
            }
        }
    }

    fn expire(&mut self, now: Nanos) {
        let oldest = now.saturating_sub(nanos(self.plan.clients.producer.delivery_timeout));
        let mut expired = Vec::new();
        self.occupied.retain(|partition| {
            let queue = &mut self.queues[*partition];
            expired.extend(std::iter::from_fn(|| queue.expire(oldest)));
            queue.batches() > 0
        });
        for receipts in expired {
            self.context.note("produce: a batch passed delivery.timeout.ms".into());
            self.on_failed(&receipts, now);
        }
    }

    fn may_send(&self, partition: usize) -> bool {
        self.transactor.as_ref().is_none_or(|transactor| transactor.may_send(partition))
    }

    fn ready_leaders(&mut self, now: Nanos) -> Vec<i32> {
        let settings = &self.plan.clients.producer;
        let linger = if self.is_full() { 0 } else { nanos(settings.linger) };
        let view = self.context.cluster.view();
        let mut leaders = Vec::new();
        for &index in &self.occupied {
            if !self.may_send(index) {
                continue;
            }
            let (queue, partition) =
                (&self.queues[index], view.partition((self.seat.topic, index)));
            let Some(leader) = partition.leader else {
                self.context.doubt_leaders();
                self.next_dispatch = self.next_dispatch.min(now + 10 * MILLISECOND);
                continue;
            };
            match queue.ready_at(partition.leader_epoch, linger, settings) {
                Some(ready) if ready > now => self.next_dispatch = self.next_dispatch.min(ready),
                Some(_) if !leaders.contains(&leader) => leaders.push(leader),
                _ => {}
            }
        }
        leaders
    }

    /// Where this says no, a reply, a new connection or the alarm leads to the next dispatch.
    fn can_send(&mut self, broker: i32, now: Nanos) -> bool {
        match self.links.get(&broker) {
            Some(Link::Open { connection, in_flight }) if connection.is_open() => {
                return in_flight.get() < self.plan.clients.producer.max_in_flight;
            }
            Some(Link::Connecting) => {}
            Some(Link::Down { until }) if *until > now => {
                self.next_dispatch = self.next_dispatch.min(*until)
            }
            _ => {
                self.links.insert(broker, Link::Connecting);
                let context = self.context.clone();
                self.after(
                    async move { connect(&context, broker).await },
                    move |this, link, now| this.connected(broker, link, now),
                );
            }
        }
        false
    }

    fn connected(&mut self, broker: i32, link: Result<Link>, now: Nanos) {
        let link = link.unwrap_or_else(|error| {
            self.context.note(format!("produce: {error:#}"));
            self.context.doubt_leaders();
            let view = self.context.cluster.view();
            let is_led =
                |it: &&usize| view.partition((self.seat.topic, **it)).leader == Some(broker);
            self.lost_leaders.extend(self.occupied.iter().filter(is_led).map(|it| (*it, broker)));
            Link::Down {
                until: now
                    + nanos(self.plan.clients.producer.network.reconnect_backoff).max(MILLISECOND),
            }
        });
        self.links.insert(broker, link);
    }

    fn send(&mut self, broker: i32, now: Nanos) -> bool {
        let (request, manifest) = self.drain(broker, now);
        let Some(Link::Open { connection, in_flight }) =
            self.links.get(&broker).filter(|_| !manifest.is_empty())
        else {
            return false;
        };
        let patience = self.plan.clients.producer.network.request_timeout;
        let newest = self.transactor.as_ref().map_or(i16::MAX, |it| it.client.newest_produce());
        let reply = match request.acks {
            0 => connection
                .tell(&request, patience)
                .map(|written| written.map(|()| None))
                .left_future(),
            _ => connection
                .call_up_to(newest, &request, patience)
                .map(|reply| reply.map(Some))
                .right_future(),
        };
        self.context.traffic(now).counts.requests += 1;
        let in_flight = in_flight.clone();
        in_flight.update(|count| count + 1);
        self.after(reply, move |this, reply, now| {
            in_flight.update(|count| count - 1);
            this.answered(broker, &manifest, reply, now);
        });
        true
    }

    /// As in Java, a request takes one batch of every partition on its broker, lingering or not.
    fn drain(&mut self, broker: i32, now: Nanos) -> (ProduceRequest, Manifest) {
        let settings = &self.plan.clients.producer;
        let view = self.context.cluster.view();
        let topic = &view.topics[self.seat.topic];
        let (mut batches, mut manifest, mut bytes) = (Vec::new(), Vec::new(), 0);
        let first_drained = self.first_drained.entry(broker).or_default();
        let first = *first_drained;
        for &partition in self.occupied.range(first..).chain(self.occupied.range(..first)) {
            let queue = &mut self.queues[partition];
            let PartitionView { leader, leader_epoch, .. } = topic.partitions[partition];
            if leader != Some(broker)
                || self.transactor.as_ref().is_some_and(|it| !it.may_send(partition))
                || queue.ready_at(leader_epoch, 0, settings).is_none_or(|ready| ready > now)
            {
                continue;
            }
            let room = match bytes {
                0 => usize::MAX,
                _ => settings.max_request_bytes.saturating_sub(bytes),
            };
            // As in Java, the first batch that does not fit ends the request.
            let Some((name, batch)) = queue.take(leader_epoch, now, room, settings) else {
                *first_drained = partition;
                break;
            };
            bytes += batch.len();
            manifest.push((partition, name));
            batches.push(
                PartitionProduceData::default()
                    .with_index(partition as i32)
                    .with_records(Some(batch)),
            );
        }
        let request = ProduceRequest::default()
            .with_transactional_id(self.transactor.as_ref().map(|it| it.client.id.clone()))
            .with_acks(settings.acks)
            .with_timeout_ms(millis(settings.network.request_timeout))
            .with_topic_data(vec![
                TopicProduceData::default()
                    .with_name(topic.name.clone())
                    .with_partition_data(batches),
            ]);
        (request, manifest)
    }

    fn answered(
        &mut self,
        broker: i32,
        manifest: &Manifest,
        reply: Result<Option<ProduceResponse>>,
        now: Nanos,
    ) {
        if let Err(error) = &reply {
            self.context.note(format!("produce to broker {broker}: {error:#}"));
            self.context.doubt_leaders();
        }
        let unanswered = matches!(reply, Ok(None));
        for node in reply.iter().flatten().flat_map(|reply| &reply.node_endpoints) {
            self.context.cluster.learn_broker(node.node_id.0, &node.host, node.port);
        }
        if let Ok(Some(ProduceResponse { throttle_time_ms: delay_ms @ 1.., .. })) = reply {
            let end = now + delay_ms as u64 * MILLISECOND;
            self.plan.observe(Observation::new(Cause::Quota, Some(broker), now, end));
        }
        let topics = reply.ok().flatten().into_iter().flat_map(|reply| reply.responses);
        let mut replies: Vec<_> = topics.flat_map(|topic| topic.partition_responses).collect();
        replies.sort_unstable_by_key(|reply| reply.index);
        for &(partition, name) in manifest {
            let (answer, offsets) = match replies
                .binary_search_by_key(&(partition as i32), |reply| reply.index)
            {
                Ok(found) => {
                    let reply = &replies[found];
                    (self.interpret(partition, reply), (reply.log_start_offset, reply.base_offset))
                }
                Err(_) => (if unanswered { Answer::Stored } else { Answer::Unknown }, (-1, -1)),
            };
            if let Answer::Unknown | Answer::Refused(ResponseError::NotLeaderOrFollower) = answer {
                self.lost_leaders.entry(partition).or_insert(broker);
            }
            let settings = &self.plan.clients.producer;
            match (self.queues[partition].answer(name, &answer, now, settings), answer) {
                (Some(receipts), Answer::Stored) => {
                    let ((start_offset, base_offset), at) = (offsets, now);
                    self.on_stored(Stored {
                        broker,
                        partition,
                        receipts,
                        start_offset,
                        base_offset,
                        at,
                    })
                }
                (Some(receipts), _) => self.on_failed(&receipts, now),
                (None, _) => {}
            }
        }
    }

    fn interpret(&self, partition: usize, reply: &PartitionProduceResponse) -> Answer {
        let error = match check(reply.error_code) {
            Ok(()) | Err(ResponseError::DuplicateSequenceNumber) => return Answer::Stored,
            Err(error) => error,
        };
        self.context.note(format!("produce: {error}"));
        self.context.doubt_leaders();
        let (leader, epoch) = (reply.current_leader.leader_id.0, reply.current_leader.leader_epoch);
        if self.context.cluster.learn_leader((self.seat.topic, partition), leader, epoch) {
            self.context.leaders.send_replace(());
        }
        Answer::Refused(error)
    }

    /// A back-off ends early when any reply names a later leader epoch.
    pub(super) fn watch_leaders(&self) {
        let mut leaders = self.context.leaders.subscribe();
        self.after(async move { leaders.changed().await }, |this, _, _| this.watch_leaders());
    }

    /// Hands the outcome of `future` to `then`, and dispatches again.
    pub(super) fn after<T>(
        &self,
        future: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T, Nanos) + 'static,
    ) {
        let this = self.this.clone();
        tokio_uring::spawn(async move {
            let outcome = future.await;
            let Some(this) = this.upgrade() else { return };
            let (this, now) = (&mut *this.borrow_mut(), clock::now());
            then(this, outcome, now);
            // Records that waited for room need not also wait for the alarm.
            this.make_records(now);
            this.dispatch(now);
            this.context.alarm.ring_by(this.wake_at());
        });
    }
}
