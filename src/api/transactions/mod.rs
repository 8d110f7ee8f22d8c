//! The APIs of idempotent and transactional producers.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_producers;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod txn_offset_commit;
mod verification;
mod write_txn_markers;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeProducersRequest,
    DescribeTransactionsRequest, EndTxnRequest, InitProducerIdRequest, ListTransactionsRequest,
    TxnOffsetCommitRequest, WriteTxnMarkersRequest,
};
pub(super) use verification::verify_produce;

use super::Api;

pub(super) const APIS: &[Api] = &[
    Api::of::<InitProducerIdRequest>(),
    Api::of::<AddPartitionsToTxnRequest>(),
    Api::of::<AddOffsetsToTxnRequest>(),
    Api::of::<EndTxnRequest>(),
    Api::of::<WriteTxnMarkersRequest>(),
    Api::of::<TxnOffsetCommitRequest>(),
    Api::of::<DescribeProducersRequest>(),
    Api::of::<DescribeTransactionsRequest>(),
    Api::of::<ListTransactionsRequest>(),
];

/// Like [`super::code_of`], for a client that may be too old to know PRODUCER_FENCED.
fn code_for<T>(outcome: &Result<T, ResponseError>, knows_fenced: bool) -> i16 {
    match outcome {
        Err(ResponseError::ProducerFenced) if !knows_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        _ => super::code_of(outcome),
    }
}
