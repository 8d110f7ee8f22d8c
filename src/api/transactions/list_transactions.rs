//! ListTransactions: the transactional ids that this broker coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use kafka_protocol::protocol::StrBytes;
use kring_config::pattern;
use kring_rules::metadata::ResourceType;
use kring_rules::transactions::{Phase, Transaction, TransactionCoordinator};
use kring_wire::ids::ProducerId;

use crate::api::{Context, Handler, code_of};
use crate::shard::wall_clock_ms;

/// Kafka passes through these states too quickly to list them, but knows their names.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Parsing a pattern can take a thousand times its length in memory.
const MAX_PATTERN_BYTES: usize = 4096;

type Found = (Arc<str>, ProducerId, Phase);

struct Filter {
    phases: Vec<Phase>,
    /// Empty for any.
    producers: BTreeSet<i64>,
    started_before_ms: Option<i64>,
}

impl Handler for ListTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> ListTransactionsResponse {
        let outcome = list(&self, context).await;
        let is_known = |name: &str| {
            FLEETING_STATES.contains(&name) || Phase::ALL.iter().any(|phase| phase.name() == name)
        };
        let unknown = self.state_filters.into_iter().filter(|name| !is_known(name));
        ListTransactionsResponse::default()
            .with_error_code(code_of(&outcome))
            .with_unknown_state_filters(unknown.collect())
            .with_transaction_states(outcome.unwrap_or_default())
    }
}

async fn list(
    request: &ListTransactionsRequest,
    context: &Context,
) -> Result<Vec<TransactionState>, ResponseError> {
    let (shard, filter) = (&context.shard, Arc::new(Filter::of(request)));
    let lists =
        shard.coordinators().coordinated::<TransactionCoordinator>().into_iter().map(|index| {
            let filter = Arc::clone(&filter);
            shard
                .coordinators()
                .inspect_transactions(index, move |coordinator| filter.select(coordinator))
        });
    let mut found = Vec::new();
    for list in join_all(lists).await {
        match list {
            // The partition has just moved, and its new leader lists it.
            Err(ResponseError::NotCoordinator) => {}
            list => found.append(&mut list?),
        }
    }
    found.retain(|(id, ..)| context.shows(ResourceType::TransactionalId, id));
    let pattern = request.transactional_id_pattern.clone().filter(|pattern| !pattern.is_empty());
    // A client's pattern can take long to compile and to match.
    shard.compute(move || matching(found, pattern)).await
}

fn matching(
    mut found: Vec<Found>,
    pattern: Option<StrBytes>,
) -> Result<Vec<TransactionState>, ResponseError> {
    if let Some(pattern) = pattern {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(ResponseError::InvalidRegularExpression);
        }
        let regex = pattern::compile(&pattern).or(Err(ResponseError::InvalidRegularExpression))?;
        found.retain(|(id, ..)| regex.is_match(id.as_bytes()));
    }
    let listed = |(id, producer, phase): Found| {
        TransactionState::default()
            .with_transactional_id(StrBytes::from(id.to_string()).into())
            .with_producer_id(producer.0.into())
            .with_transaction_state(phase.name().into())
    };
    Ok(found.into_iter().map(listed).collect())
}

impl Filter {
    fn of(request: &ListTransactionsRequest) -> Self {
        let names = &request.state_filters;
        let is_wanted =
            |phase: &Phase| names.is_empty() || names.iter().any(|name| name == phase.name());
        let age_ms = request.duration_filter;
        Self {
            phases: Phase::ALL.into_iter().filter(is_wanted).collect(),
            producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
            started_before_ms: (age_ms >= 0).then(|| wall_clock_ms() - age_ms),
        }
    }

    fn admits(&self, transaction: &Transaction) -> bool {
        // As in Kafka, an id that never began a transaction counts as older than any.
        let started_ms = transaction.started_ms.unwrap_or(-1);
        self.phases.contains(&transaction.phase)
            && (self.producers.is_empty() || self.producers.contains(&transaction.producer.id.0))
            && self.started_before_ms.is_none_or(|before_ms| started_ms < before_ms)
    }

    fn select(&self, coordinator: &TransactionCoordinator) -> Vec<Found> {
        let admitted =
            coordinator.transactions().filter(|(_, transaction)| self.admits(transaction));
        admitted.map(|(id, state)| (id.clone(), state.producer.id, state.phase)).collect()
    }
}
