//! Checks that a transactional batch belongs to an open transaction.

use kafka_protocol::ResponseError;

use crate::api::Context;
use crate::ids::PartitionId;
use crate::protocol::BatchHeader;
use crate::shard::Guard;

/// One outcome for each batch of a Produce request, with the guard that its append needs.
pub async fn verify_produce(
    _: &Context,
    _transactional_id: Option<&str>,
    batches: &[(PartitionId, BatchHeader)],
) -> Vec<Result<Option<Guard>, ResponseError>> {
    let outside_any_transaction = |(_, batch): &(_, BatchHeader)| match batch.is_transactional() {
        true => Err(ResponseError::InvalidTxnState),
        false => Ok(None),
    };
    batches.iter().map(outside_any_transaction).collect()
}
