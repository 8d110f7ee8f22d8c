//! Producers outside transactions: an idempotent one that resends, and one with `acks=1` that does not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use kring_runtime::{control, simulation};

use super::client::{Client, Outcome, is_retriable, outcome};
use super::records::{Author, Batch, Identity};
use super::topics::{Partition, Topic};
use super::{milliseconds, one_in};

/// A broker remembers this many batches of a producer.
const MAX_IN_FLIGHT: usize = 5;
/// The first version that names topics by id, and so tells a topic from its successor.
const PRODUCE_VERSION: i16 = 13;

#[derive(Clone, Copy, PartialEq)]
pub enum Acks {
    Leader = 1,
    All = -1,
}

pub struct Producer {
    pub client: Client,
    acks: Acks,
    identity: Option<Identity>,
    queues: BTreeMap<Partition, Queue>,
}

#[derive(Default)]
struct Queue {
    next_sequence: i32,
    unacknowledged: VecDeque<Batch>,
}

pub async fn run(client: Client, acks: Acks) {
    let writing = client.shared.writing.clone();
    let mut producer = Producer::new(client, acks);
    let interval_ms = fastrand::u64(120..300);
    loop {
        control::sleep(milliseconds(50..interval_ms)).await;
        let _writing = writing.read().await;
        if producer.prepare().await.is_ok() {
            producer.enqueue_some();
            producer.send().await;
        }
    }
}

impl Producer {
    pub fn new(client: Client, acks: Acks) -> Self {
        Self { client, acks, identity: None, queues: BTreeMap::new() }
    }

    /// Writes a batch to the partition, or sends the one that is waiting again.
    pub async fn write(&mut self, partition: Partition) -> Outcome<()> {
        self.prepare().await?;
        if self.queues.get(&partition).is_none_or(|queue| queue.unacknowledged.is_empty()) {
            self.enqueue(partition);
        }
        let leader = self.client.leadership(partition)?.leader;
        self.send_to(leader, &[partition]).await
    }

    async fn prepare(&mut self) -> Outcome<()> {
        self.client.refresh().await;
        if self.acks == Acks::All && self.identity.is_none() {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let response = self.client.call_any(5, &request).await?;
            outcome(response.error_code)?;
            let (id, epoch) = (response.producer_id.0, response.producer_epoch);
            self.client.history().on_producer_id(id, None);
            self.identity = Some(Identity { id, epoch });
        }
        Ok(())
    }

    fn enqueue_some(&mut self) {
        let known = self.client.partitions.keys().copied();
        let chosen =
            known.filter(|it| one_in(if it.topic == Topic::Transactional { 12 } else { 3 }));
        let batches = if one_in(6) { fastrand::usize(2..=MAX_IN_FLIGHT) } else { 1 };
        for partition in chosen.collect::<Vec<_>>() {
            (0..batches).for_each(|_| self.enqueue(partition));
        }
    }

    fn enqueue(&mut self, partition: Partition) {
        let queue = self.queues.entry(partition).or_default();
        if queue.unacknowledged.len() < MAX_IN_FLIGHT {
            let author = Author {
                identity: self.identity,
                sequence: queue.next_sequence,
                transaction: None,
            };
            let batch = Batch::random(&mut self.client.history(), partition, author);
            queue.next_sequence += batch.records.len() as i32;
            queue.unacknowledged.push_back(batch);
        }
    }

    async fn send(&mut self) {
        let mut by_leader = BTreeMap::<i32, Vec<Partition>>::new();
        for (&partition, queue) in &self.queues {
            if !queue.unacknowledged.is_empty()
                && self.client.partitions.contains_key(&partition)
                && let Ok(leadership) = self.client.leadership(partition)
            {
                by_leader.entry(leadership.leader).or_default().push(partition);
            }
        }
        for (leader, partitions) in by_leader {
            // What has failed is sent again in the next round.
            let _ = self.send_to(leader, &partitions).await;
        }
        if self.acks == Acks::Leader {
            self.queues.clear();
        }
    }

    /// The nth request of the pipeline has the nth batch of each partition.
    async fn send_to(&mut self, leader: i32, partitions: &[Partition]) -> Outcome<()> {
        let queues = partitions.iter().filter_map(|partition| self.queues.get(partition));
        let requests = (0..MAX_IN_FLIGHT).map(|nth| {
            let batches = queues.clone().filter_map(|queue| queue.unacknowledged.get(nth));
            request(&self.client, batches).with_acks(self.acks as i16)
        });
        let requests: Vec<_> = requests.take_while(|it| !it.topic_data.is_empty()).collect();
        let responses = self.client.pipeline(leader, PRODUCE_VERSION, &requests).await;
        let mut result =
            if responses.len() < requests.len() { Err(NetworkException) } else { Ok(()) };
        // After one refusal, the answers for a partition's later batches say nothing new.
        let mut refused = BTreeSet::new();
        for response in &responses {
            for &partition in partitions {
                if !refused.contains(&partition)
                    && let Some(answer) = answer(response, partition)
                    && let Err(error) = self.on_answer(partition, answer)
                {
                    refused.insert(partition);
                    result = Err(error);
                }
            }
        }
        result
    }

    fn on_answer(&mut self, partition: Partition, answer: Outcome<i64>) -> Outcome<()> {
        let Some(queue) = self.queues.get_mut(&partition) else { return answer.map(drop) };
        match answer {
            Ok(base_offset) => {
                let batch = queue.unacknowledged.pop_front().expect("only a batch is answered");
                if self.acks == Acks::All {
                    self.client.history().on_acknowledged(partition, base_offset, &batch.records);
                }
            }
            Err(error) if is_retriable(error) => self.client.expire_metadata(),
            // The batches that wait may be in the log, so they are never sent under another id.
            Err(error) => {
                simulation::trace(format_args!("a producer starts anew: {partition}: {error}"));
                self.identity = None;
                self.queues.clear();
            }
        }
        answer.map(drop)
    }
}

/// With `acks=all`, and for any version. No two batches may be for one partition.
pub fn request<'a>(
    client: &Client,
    batches: impl IntoIterator<Item = &'a Batch>,
) -> ProduceRequest {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for Batch { partition, bytes, .. } in batches {
        let data = PartitionProduceData::default().with_index(partition.index);
        let partitions = topics.entry((partition.topic, partition.topic_id)).or_default();
        partitions.push(data.with_records(Some(bytes.clone())));
    }
    let topics = topics.into_iter().map(|((topic, id), partitions)| {
        let data = TopicProduceData::default().with_name(topic.wire_name()).with_topic_id(id);
        data.with_partition_data(partitions)
    });
    ProduceRequest::default()
        .with_acks(Acks::All as i16)
        .with_timeout_ms(client.broker_timeout_ms())
        .with_topic_data(topics.collect())
}

/// The base offset of the partition's batch, if the request had one.
pub fn answer(response: &ProduceResponse, partition: Partition) -> Option<Outcome<i64>> {
    let mut topics = response.responses.iter();
    let topic = topics
        .find(|it| it.topic_id == partition.topic_id || it.name == partition.topic.wire_name())?;
    let answer = topic.partition_responses.iter().find(|it| it.index == partition.index)?;
    Some(outcome(answer.error_code).map(|()| answer.base_offset))
}
