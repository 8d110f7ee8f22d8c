//! The APIs that read and write partitions.

mod alter_replica_log_dirs;
mod delete_records;
mod describe_log_dirs;
mod fetch;
mod leader_hint;
mod list_offsets;
mod offset_for_leader_epoch;
mod produce;

use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, DeleteRecordsRequest, DescribeLogDirsRequest, ListOffsetsRequest,
    OffsetForLeaderEpochRequest,
};
pub(super) use leader_hint::{LeaderHint, leader_hint};
pub use produce::PendingProduce;

use super::Api;

pub(super) const APIS: &[Api] = &[
    produce::API,
    fetch::API,
    Api::of::<ListOffsetsRequest>(),
    Api::of::<DeleteRecordsRequest>(),
    Api::of::<OffsetForLeaderEpochRequest>(),
    Api::of::<DescribeLogDirsRequest>(),
    Api::of::<AlterReplicaLogDirsRequest>(),
];
