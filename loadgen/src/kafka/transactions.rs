//! A transactional producer's requests to its coordinator.
//!
//! Like Java, it follows the cluster's `transaction.version`. From 2 on (KIP-890), a produce adds
//! its partitions by itself, and each transaction has an epoch of its own.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TopicName, TransactionalId,
};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep};

use super::admin::is_passing;
use super::batch::Identity;
use super::cluster::Cluster;
use super::coordinator::{Coordinator, Kind};
use super::{check, millis, text};
use crate::input::clients::Network;

const LAST_CLASSIC_PRODUCE: i16 = 11;
const LAST_CLASSIC_END: i16 = 4;
/// Java's, while the transaction before is still ending.
const CONCURRENT_BACKOFF: Duration = Duration::from_millis(20);
/// How long a request is tried again.
const PATIENCE: Duration = Duration::from_secs(120);

/// The request has certainly had no effect.
#[derive(Debug)]
pub struct Refused;

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("refused")
    }
}

pub struct TransactionClient {
    pub id: TransactionalId,
    pub has_epoch_per_transaction: bool,
    pub coordinator: Coordinator,
    timeout: Duration,
    network: Network,
}

impl TransactionClient {
    pub async fn new(
        cluster: &Cluster,
        id: &str,
        timeout: Duration,
        network: &Network,
    ) -> Result<Self> {
        let level = cluster.persist(async || cluster.feature_level("transaction.version").await);
        Ok(Self {
            id: TransactionalId(text(id)),
            has_epoch_per_transaction: level.await? >= Some(2),
            coordinator: Coordinator::of(Kind::Transaction, text(id)),
            timeout,
            network: network.clone(),
        })
    }

    pub fn newest_produce(&self) -> i16 {
        if self.has_epoch_per_transaction { i16::MAX } else { LAST_CLASSIC_PRODUCE }
    }

    /// Also aborts a transaction that is open.
    pub async fn initialize(&self, cluster: &Cluster) -> Result<Identity> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(millis(self.timeout));
        let reply = self.ask(cluster, &request, i16::MAX, |reply| reply.error_code).await?;
        Ok(identity(reply.producer_id.0, reply.producer_epoch))
    }

    pub async fn add_partitions(
        &self,
        cluster: &Cluster,
        producer: Identity,
        topic: TopicName,
        partitions: Vec<i32>,
    ) -> Result<()> {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic).with_partitions(partitions);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(producer.producer_id.into())
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let added = self.ask(cluster, &request, i16::MAX, |reply| {
            let topics = reply.results_by_topic_v3_and_below.iter();
            let codes =
                topics.flat_map(|it| &it.results_by_partition).map(|it| it.partition_error_code);
            // The others share the fate of the one that has a fault of its own.
            let not_attempted = ResponseError::OperationNotAttempted.code();
            codes.filter(|code| *code != 0).min_by_key(|code| *code == not_attempted).unwrap_or(0)
        });
        added.await.map(drop)
    }

    /// Gives the identity for the next transaction.
    pub async fn end(
        &self,
        cluster: &Cluster,
        producer: Identity,
        commits: bool,
    ) -> Result<Identity> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(producer.producer_id.into())
            .with_producer_epoch(producer.epoch)
            .with_committed(commits);
        let newest = if self.has_epoch_per_transaction { i16::MAX } else { LAST_CLASSIC_END };
        let reply = self.ask(cluster, &request, newest, |reply| reply.error_code).await?;
        Ok(match reply.producer_id.0 {
            id @ 0.. => identity(id, reply.producer_epoch),
            _ => producer,
        })
    }

    async fn ask<R: Request>(
        &self,
        cluster: &Cluster,
        request: &R,
        newest: i16,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let attempt = async || -> Result<R::Response> {
            let connection = self.coordinator.connect(cluster, &self.network).await?;
            let reply =
                connection.call_up_to(newest, request, self.network.request_timeout).await?;
            check(code_of(&reply))?;
            Ok(reply)
        };
        let (deadline, mut is_first) = (Instant::now() + PATIENCE, true);
        loop {
            let error = match attempt().await {
                Err(error) if is_passing(&error) && Instant::now() < deadline => error,
                Err(error) if is_first && is_refusal(&error) => return Err(error.context(Refused)),
                outcome => return outcome,
            };
            is_first = false;
            self.coordinator.learn_from(&error);
            sleep(match error.downcast_ref() {
                Some(ResponseError::ConcurrentTransactions) => CONCURRENT_BACKOFF,
                _ => self.network.retry_backoff,
            })
            .await;
        }
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    use ResponseError::{InvalidProducerEpoch, InvalidTxnState, ProducerFenced};
    matches!(error.downcast_ref(), Some(InvalidProducerEpoch | InvalidTxnState | ProducerFenced))
}

fn identity(producer_id: i64, epoch: i16) -> Identity {
    Identity { producer_id, epoch, sequence: 0, is_transactional: true }
}
