//! DescribeTransactions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionalId,
};
use kring_rules::metadata::ResourceType;
use kring_rules::transactions::Transaction;

use crate::api::{Context, Handler};

impl Handler for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> DescribeTransactionsResponse {
        let mut response = DescribeTransactionsResponse::default();
        // An id that is named twice is described once, which bounds the reply.
        let mut seen = BTreeSet::new();
        for id in self.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
            let mut described = match find(context, id.clone()).await {
                Ok(transaction) => describe(&transaction),
                Err(error) => TransactionState::default().with_error_code(error.code()),
            };
            described.topics.retain(|it| context.shows(ResourceType::Topic, &it.topic));
            response.transaction_states.push(described.with_transactional_id(id));
        }
        response
    }
}

async fn find(context: &Context, id: TransactionalId) -> Result<Transaction, ResponseError> {
    context.check(ResourceType::TransactionalId, &id)?;
    let index = context.coordinators().transaction_partition(&id)?;
    let found = context
        .coordinators()
        .inspect_transactions(index, move |all| all.transaction(&id).cloned());
    found.await?.ok_or(ResponseError::TransactionalIdNotFound)
}

fn describe(transaction: &Transaction) -> TransactionState {
    let topic = |name, indexes| TopicData::default().with_topic(name).with_partitions(indexes);
    TransactionState::default()
        .with_transaction_state(transaction.phase.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms.unwrap_or(-1))
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(transaction.partitions.to_wire(topic))
}
