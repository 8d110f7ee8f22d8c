//! The transaction coordinator on its shard, and the way to it from any other.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_rules::coordinator::Step;
use kring_rules::coordinator::partitioner::partition_for;
use kring_rules::transactions::{
    self, Addition, Markers, Producer, Refusal, Reply, Settings, TransactionCoordinator,
};
use kring_runtime as runtime;
use kring_wire::ids::{BrokerId, LeaderEpoch, ProducerId};

use super::{Coordinators, Host, Hosted, markers};
use crate::shard::Shard;

impl Hosted for TransactionCoordinator {
    const TOPIC: &'static str = transactions::TOPIC;

    fn create(shard: &Shard, _index: i32, epoch: LeaderEpoch) -> Self {
        let config = shard.config();
        let settings = Settings {
            max_timeout_ms: config.transaction_max_timeout_ms,
            id_expiration_ms: config.transactional_id_expiration_ms.into(),
            marker_wait_ms: config.add_partitions_to_txn_retry_backoff_max_ms as u64,
            max_id_bytes: config.max_transactional_id_bytes_per_partition as usize,
        };
        Self::new(settings, epoch)
    }

    fn carry_out(host: &Rc<Host<Self>>, order: Markers) {
        let host = Rc::clone(host);
        runtime::spawn(async move {
            if markers::deliver(host.shard(), &order, || host.is_current()).await {
                host.shard().counters.transactions[usize::from(order.committed)].add(1);
                // A coordinator that has gone meanwhile leaves the rest to its successor.
                _ = host
                    .step(|coordinator, step| drop(coordinator.on_markers_written(&order, step)));
            }
        });
    }
}

impl Coordinators<'_> {
    /// The partition of an internal topic that holds `key`, and its leader.
    pub fn place_of(self, topic: &str, key: &str) -> Option<(i32, Option<BrokerId>)> {
        let view = self.shard.view();
        let topic = &view.topic_named(topic).ok()?.topic;
        let index = partition_for(key, topic.partitions.len())?;
        Some((index, topic.partition(index)?.leader))
    }

    pub fn transaction_partition(self, transactional_id: &str) -> Result<i32, ResponseError> {
        if transactional_id.is_empty() {
            return Err(ResponseError::InvalidRequest);
        }
        let place = self.place_of(transactions::TOPIC, transactional_id);
        place.map(|(index, _)| index).ok_or(ResponseError::NotCoordinator)
    }

    /// Runs a step of the id's coordinator, and again with an unused producer id if it needs one.
    pub async fn change_transaction<F>(
        self,
        transactional_id: &str,
        run: F,
    ) -> Result<Producer, ResponseError>
    where
        F: FnOnce(
                &mut TransactionCoordinator,
                Option<ProducerId>,
                &mut Step<TransactionCoordinator>,
            ) -> Reply
            + Clone
            + Send
            + 'static,
    {
        let index = self.transaction_partition(transactional_id)?;
        let mut unused_id = None;
        loop {
            let run = run.clone();
            let reply = self.coordinate(index, move |coordinator, ticket, step| {
                let reply = run(coordinator, unused_id, step);
                step.reply(ticket, reply);
            });
            match reply.await? {
                Err(Refusal::NeedsProducerId) if unused_id.is_none() => {
                    unused_id = Some(self.shard.control().next_producer_id().await?);
                }
                reply => return reply.map_err(|refusal| refusal.error()),
            }
        }
    }

    pub async fn add_to_transaction(self, addition: Addition) -> Reply {
        let index = self.transaction_partition(&addition.transactional_id)?;
        let add = move |coordinator: &mut TransactionCoordinator, ticket, step: &mut _| {
            coordinator.add(ticket, addition, step);
        };
        self.coordinate(index, add).await?
    }

    /// What `look` finds in a coordinator, given once all of it is committed.
    pub async fn inspect_transactions<T: Send + 'static>(
        self,
        index: i32,
        look: impl FnOnce(&TransactionCoordinator) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        let inspect = async move |host: Rc<Host<TransactionCoordinator>>| {
            host.commit(|coordinator, _| look(coordinator), Ok(Producer::NONE)).await
        };
        self.with_host(index, inspect).await
    }
}
