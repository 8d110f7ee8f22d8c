//! What every client has: connections, metadata, coordinators, and a timeout on each call.

use std::cell::RefMut;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use kring::link::Frames;
use kring_client::{MAX_REPLY_BYTES, Stream};
use kring_runtime::{clock, control};
use kring_wire::{decode_response, encode_request};

use super::history::History;
use super::topics::{Partition, Topic};
use super::{Shared, milliseconds, one_in};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// For connecting and for metadata, which a broker that is well does at once.
const BRIEF_TIMEOUT: Duration = Duration::from_millis(400);
const METADATA_MAX_AGE: Duration = Duration::from_secs(2);

/// As in Java's client, a request without an answer fails with [`NetworkException`].
pub type Outcome<T> = Result<T, ResponseError>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coordinator {
    Group(&'static str),
    Transaction(&'static str),
}

#[derive(Clone, PartialEq)]
pub struct Leadership {
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    pub is_isr_full: bool,
}

pub struct Client {
    pub shared: Rc<Shared>,
    /// A partition's leader epoch never falls here, so the client does not return to a deposed leader.
    pub partitions: BTreeMap<Partition, Leadership>,
    /// How many calls have gone without an answer.
    pub unanswered: usize,
    timeout: Duration,
    connections: BTreeMap<i32, Frames>,
    coordinators: BTreeMap<Coordinator, i32>,
    metadata_expiry: Option<Instant>,
}

impl Client {
    pub fn new(shared: &Rc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            partitions: BTreeMap::new(),
            unanswered: 0,
            timeout: DEFAULT_TIMEOUT,
            connections: BTreeMap::new(),
            coordinators: BTreeMap::new(),
            metadata_expiry: None,
        }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn history(&self) -> RefMut<'_, History> {
        self.shared.history.borrow_mut()
    }

    /// How long a broker may take over a request, so that its answer still comes in time.
    pub fn broker_timeout_ms(&self) -> i32 {
        self.timeout.as_millis() as i32 * 3 / 4
    }

    pub fn brokers(&self) -> Vec<i32> {
        self.shared.site.brokers.iter().map(|broker| broker.id).collect()
    }

    /// Mostly one that has answered, but not always, because that one may be cut off from the rest.
    pub fn any_broker(&self) -> i32 {
        let connected = fastrand::choice(self.connections.keys().copied()).filter(|_| !one_in(4));
        connected.or_else(|| fastrand::choice(self.brokers())).expect("a cluster has brokers")
    }

    pub fn partitions_of(&self, topic: Topic) -> Vec<Partition> {
        self.partitions.keys().copied().filter(|partition| partition.topic == topic).collect()
    }

    pub fn any_partition_of(&self, topic: Topic) -> Outcome<Partition> {
        fastrand::choice(self.partitions_of(topic)).ok_or(UnknownTopicOrPartition)
    }

    pub fn leadership(&mut self, partition: Partition) -> Outcome<Leadership> {
        let known = self.partitions.get(&partition).filter(|it| it.leader >= 0).cloned();
        known.ok_or(LeaderNotAvailable).inspect_err(|_| self.expire_metadata())
    }

    pub async fn call<R: Request>(
        &mut self,
        broker: i32,
        version: i16,
        request: &R,
    ) -> Outcome<R::Response> {
        self.pipeline(broker, version, slice::from_ref(request)).await.pop().ok_or(NetworkException)
    }

    pub async fn call_any<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Outcome<R::Response> {
        self.call(self.any_broker(), version, request).await
    }

    /// Sends all requests before it reads a response, and returns those that come in time.
    pub async fn pipeline<R: Request>(
        &mut self,
        broker: i32,
        version: i16,
        requests: &[R],
    ) -> Vec<R::Response> {
        let mut responses = Vec::new();
        let Some(mut stream) = self.connection(broker).await else {
            self.expire_metadata();
            return responses;
        };
        let exchange = exchange(&mut stream, version, requests, &mut responses);
        if let Ok(Ok(())) = control::timeout(self.timeout, exchange).await {
            self.connections.insert(broker, stream);
        } else {
            self.unanswered += 1;
            self.expire_metadata();
        }
        responses
    }

    async fn connection(&mut self, broker: i32) -> Option<Frames> {
        if let Some(stream) = self.connections.remove(&broker) {
            return Some(stream);
        }
        let address = self.shared.site.brokers.iter().find(|it| it.id == broker)?.address;
        let stream = control::timeout(BRIEF_TIMEOUT, control::connect(address)).await.ok()?.ok()?;
        Some(Frames::new(stream))
    }

    /// Calls the coordinator that answered last, or looks for it if that one failed.
    pub async fn coordinate<R: Request>(
        &mut self,
        coordinator: Coordinator,
        version: i16,
        request: &R,
        error_code: impl Fn(&R::Response) -> i16,
    ) -> Outcome<R::Response> {
        let broker = self.find(coordinator).await?;
        let response = self.call(broker, version, request).await;
        let response = response.and_then(|it| outcome(error_code(&it)).map(|()| it));
        if let Err(NetworkException | NotCoordinator | CoordinatorNotAvailable | RequestTimedOut) =
            response
        {
            self.coordinators.remove(&coordinator);
        }
        response
    }

    pub async fn find(&mut self, coordinator: Coordinator) -> Outcome<i32> {
        if let Some(&broker) = self.coordinators.get(&coordinator) {
            return Ok(broker);
        }
        let (key_type, key) = match coordinator {
            Coordinator::Group(group) => (0, group),
            Coordinator::Transaction(transactional_id) => (1, transactional_id),
        };
        let request =
            FindCoordinatorRequest::default().with_key_type(key_type).with_key(key.into());
        let response = briefly(self.call_any(3, &request)).await?;
        outcome(response.error_code)?;
        self.coordinators.insert(coordinator, response.node_id.0);
        Ok(response.node_id.0)
    }

    /// Of all topics, as this broker knows them.
    pub async fn metadata(&mut self, broker: i32) -> Outcome<MetadataResponse> {
        let request = MetadataRequest::default().with_topics(None);
        let response = briefly(self.call(broker, 12, &request)).await?;
        self.learn(&response);
        self.metadata_expiry = Some(clock::now() + METADATA_MAX_AGE);
        Ok(response)
    }

    /// Asks a broker for metadata if what the client has is old, or has led to an error.
    pub async fn refresh(&mut self) {
        if self.metadata_expiry.is_none_or(|expiry| expiry <= clock::now()) {
            // Without new metadata the old is tried again.
            let _ = self.metadata(self.any_broker()).await;
        }
    }

    pub fn expire_metadata(&mut self) {
        self.metadata_expiry = None;
    }

    /// The outcome of a request to a leader, whose failure casts doubt on the metadata.
    pub fn leader_outcome(&mut self, error_code: i16) -> Outcome<()> {
        outcome(error_code).inspect_err(|_| self.expire_metadata())
    }

    fn learn(&mut self, metadata: &MetadataResponse) {
        let is_listed = |id| metadata.topics.iter().any(|topic| topic.topic_id == id);
        self.partitions.retain(|it, _| it.topic != Topic::Scratch || is_listed(it.topic_id));
        for listed in &metadata.topics {
            let Some(topic) = listed.name.as_ref().and_then(|it| Topic::named(it)) else {
                continue;
            };
            for state in &listed.partitions {
                let partition =
                    Partition { topic, topic_id: listed.topic_id, index: state.partition_index };
                let news = Leadership {
                    leader: state.leader_id.0,
                    epoch: state.leader_epoch,
                    replicas: state.replica_nodes.iter().map(|broker| broker.0).collect(),
                    is_isr_full: state.isr_nodes.len() == state.replica_nodes.len(),
                };
                if self.partitions.get(&partition).is_none_or(|known| known.epoch <= news.epoch) {
                    self.partitions.insert(partition, news);
                }
            }
        }
    }
}

async fn exchange<R: Request>(
    stream: &mut Frames,
    version: i16,
    requests: &[R],
    responses: &mut Vec<R::Response>,
) -> std::io::Result<()> {
    for (correlation_id, request) in (0..).zip(requests) {
        let frame = encode_request(correlation_id, version, "simulator", request);
        stream.send(frame.expect("a request fits its version")).await?;
    }
    for correlation_id in 0..requests.len() as i32 {
        let frame = stream.receive(MAX_REPLY_BYTES).await?;
        // A broker that dies in the middle of a response leaves it short.
        let (header, response) = decode_response(frame, version).map_err(std::io::Error::other)?;
        assert_eq!(header.correlation_id, correlation_id, "responses come in order");
        responses.push(response);
    }
    Ok(())
}

async fn briefly<T>(call: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    control::timeout(BRIEF_TIMEOUT, call).await.unwrap_or(Err(NetworkException))
}

pub fn outcome(error_code: i16) -> Outcome<()> {
    error_code.err().map_or(Ok(()), Err)
}

pub fn is_retriable(error: ResponseError) -> bool {
    error.is_retriable() || error == ConcurrentTransactions
}

pub async fn back_off() {
    control::sleep(milliseconds(50..100)).await;
}

/// Repeats `attempt` until it succeeds, fails for good, or fails after the deadline.
pub async fn retry<T>(
    deadline: Instant,
    mut attempt: impl AsyncFnMut() -> Outcome<T>,
) -> Outcome<T> {
    loop {
        match attempt().await {
            Err(error) if is_retriable(error) && clock::now() < deadline => back_off().await,
            outcome => return outcome,
        }
    }
}
