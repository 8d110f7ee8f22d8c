//! APIs that change the cluster. Any broker accepts them, and forwards them to the controller.

mod alter_partition_reassignments;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod elect_leaders;
mod forwarding;
mod incremental_alter_configs;
mod list_partition_reassignments;

use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreatePartitionsRequest, CreateTopicsRequest,
    DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest,
};

use super::Api;

pub(super) const APIS: &[Api] = &[
    Api::of::<CreateTopicsRequest>(),
    Api::of::<DeleteTopicsRequest>(),
    Api::of::<CreatePartitionsRequest>(),
    Api::of::<IncrementalAlterConfigsRequest>(),
    Api::of::<ElectLeadersRequest>(),
    Api::of::<AlterPartitionReassignmentsRequest>(),
    Api::of::<ListPartitionReassignmentsRequest>(),
];
