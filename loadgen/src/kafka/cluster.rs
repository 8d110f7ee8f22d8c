//! One thread's view of the cluster, and connections for the requests that carry no records.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::connection::Connection;
use crate::input::clients::Network;

/// The longest that one broker may take over a question that any other could answer as well.
const PATIENCE: Duration = Duration::from_secs(4);

/// A partition of the run: the index of its topic, and its own.
pub type Place = (usize, usize);

#[derive(Default)]
pub struct View {
    /// Addresses of the live brokers.
    pub brokers: BTreeMap<i32, String>,
    pub controller: i32,
    pub topics: Vec<TopicView>,
}

#[derive(Clone)]
pub struct TopicView {
    pub name: TopicName,
    pub id: Uuid,
    pub partitions: Vec<PartitionView>,
}

#[derive(Clone, Default)]
pub struct PartitionView {
    pub leader: Option<i32>,
    pub leader_epoch: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl View {
    pub fn partition(&self, (topic, partition): Place) -> &PartitionView {
        &self.topics[topic].partitions[partition]
    }

    pub fn partitions(&self) -> impl Iterator<Item = (Place, &PartitionView)> {
        self.topics.iter().enumerate().flat_map(|(topic, view)| {
            view.partitions
                .iter()
                .enumerate()
                .map(move |(partition, view)| ((topic, partition), view))
        })
    }

    fn update(&mut self, reply: MetadataResponse) {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        if !reply.brokers.is_empty() {
            self.brokers = reply
                .brokers
                .iter()
                .map(|one| (one.node_id.0, address(&one.host, one.port)))
                .collect();
        }
        self.controller = reply.controller_id.0;
        let answers: HashMap<_, _> =
            reply.topics.iter().map(|topic| (topic.name.as_ref(), topic)).collect();
        for topic in &mut self.topics {
            let Some(answer) =
                answers.get(&Some(&topic.name)).filter(|answer| answer.error_code == 0)
            else {
                continue;
            };
            topic.id = answer.topic_id;
            for fresh in &answer.partitions {
                let leader_epoch = Some(fresh.leader_epoch).filter(|epoch| *epoch >= 0);
                // A broker that lags must not turn the view back.
                let known = topic.partitions.get_mut(fresh.partition_index as usize);
                let Some(known) = known
                    .filter(|known| leader_epoch.is_none() || leader_epoch >= known.leader_epoch)
                else {
                    continue;
                };
                let leader = Some(fresh.leader_id.0).filter(|id| self.brokers.contains_key(id));
                *known = PartitionView {
                    leader,
                    leader_epoch,
                    replicas: ids(&fresh.replica_nodes),
                    in_sync: ids(&fresh.isr_nodes),
                };
            }
        }
    }
}

pub fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub struct Cluster {
    bootstrap: Vec<String>,
    network: Network,
    patience: Duration,
    view: RefCell<View>,
    connections: RefCell<HashMap<String, Rc<Connection>>>,
    /// Which of the known addresses is asked first. It moves on with every failure.
    turn: Cell<usize>,
}

impl Cluster {
    /// `topics` are the names and partition counts that the view follows.
    pub fn new(
        bootstrap: &[String],
        network: &Network,
        topics: impl Iterator<Item = (TopicName, usize)>,
    ) -> Self {
        let topic = |(name, count)| TopicView {
            name,
            id: Uuid::nil(),
            partitions: vec![PartitionView::default(); count],
        };
        let patience = PATIENCE.min(network.request_timeout);
        // A cold JVM can take seconds over a handshake.
        let connect_timeout =
            if network.security.tls.is_some() { network.connect_timeout } else { patience };
        Self {
            bootstrap: bootstrap.to_vec(),
            patience,
            network: Network { connect_timeout, ..network.clone() },
            view: RefCell::new(View { topics: topics.map(topic).collect(), ..View::default() }),
            connections: RefCell::default(),
            turn: Cell::new(0),
        }
    }

    pub fn view(&self) -> Ref<'_, View> {
        self.view.borrow()
    }

    pub fn address_of(&self, broker: i32) -> Result<String> {
        self.view()
            .brokers
            .get(&broker)
            .cloned()
            .with_context(|| format!("broker {broker} is not in the cluster"))
    }

    pub async fn refresh(&self) -> Result<()> {
        let named =
            |topic: &TopicView| MetadataRequestTopic::default().with_name(Some(topic.name.clone()));
        let topics = self.view().topics.iter().map(named).collect();
        let request = MetadataRequest::default()
            .with_topics(Some(topics))
            .with_allow_auto_topic_creation(false);
        let reply = self.ask_any(&request).await?;
        self.view.borrow_mut().update(reply);
        Ok(())
    }

    /// Fails unless every broker can be reached at the address that it advertises.
    pub async fn reach_all(&self) -> Result<()> {
        self.refresh().await?;
        let brokers = self.view().brokers.clone();
        for (broker, address) in brokers {
            let reached = Connection::open(&address, &self.network).await;
            reached.with_context(|| format!("broker {broker} advertises {address}"))?;
        }
        Ok(())
    }

    pub fn learn_broker(&self, id: i32, host: &str, port: i32) {
        self.view.borrow_mut().brokers.insert(id, address(host, port));
    }

    /// Takes the leader that an error reply names, and says whether that is news.
    pub fn learn_leader(&self, (topic, partition): Place, leader: i32, epoch: i32) -> bool {
        let view = &mut *self.view.borrow_mut();
        let known = &mut view.topics[topic].partitions[partition];
        let news = view.brokers.contains_key(&leader) && Some(epoch) > known.leader_epoch;
        if news {
            (known.leader, known.leader_epoch) = (Some(leader), Some(epoch));
        }
        news
    }

    /// Asks the known brokers in turn until one answers.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut addresses = self.bootstrap.clone();
        addresses.extend(
            self.view().brokers.values().filter(|one| !self.bootstrap.contains(one)).cloned(),
        );
        let mut outcome = Err(anyhow!("no broker is known"));
        for turn in (self.turn.get()..).take(addresses.len()) {
            outcome = self.ask_at(&addresses[turn % addresses.len()], request, self.patience).await;
            if outcome.is_ok() {
                break;
            }
            self.turn.set(turn + 1);
        }
        outcome
    }

    pub async fn ask<R: Request>(
        &self,
        broker: i32,
        request: &R,
        patience: Duration,
    ) -> Result<R::Response> {
        self.ask_at(&self.address_of(broker)?, request, patience).await
    }

    async fn ask_at<R: Request>(
        &self,
        address: &str,
        request: &R,
        patience: Duration,
    ) -> Result<R::Response> {
        let kept = self.connections.borrow().get(address).filter(|kept| kept.is_open()).cloned();
        let connection = match kept {
            Some(connection) => connection,
            None => Rc::new(Connection::open(address, &self.network).await?),
        };
        self.connections.borrow_mut().insert(address.to_owned(), connection.clone());
        connection.call(request, patience).await.with_context(|| format!("the broker at {address}"))
    }
}
