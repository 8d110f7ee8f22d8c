//! APIs that change the cluster. Any broker accepts them, and forwards them to the controller.

mod alter_configs;
mod alter_partition_reassignments;
mod broker_settings;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod elect_leaders;
pub(super) mod forwarding;
mod incremental_alter_configs;
mod list_partition_reassignments;
mod loggers;
mod settings;
mod unregister_broker;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterPartitionReassignmentsRequest, CreatePartitionsRequest,
    CreateTopicsRequest, DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest, UnregisterBrokerRequest,
};

use super::Api;

pub(super) const APIS: &[Api] = &[
    Api::of::<CreateTopicsRequest>(),
    Api::of::<DeleteTopicsRequest>(),
    Api::of::<CreatePartitionsRequest>(),
    Api::of::<AlterConfigsRequest>(),
    Api::of::<IncrementalAlterConfigsRequest>(),
    Api::of::<ElectLeadersRequest>(),
    Api::of::<AlterPartitionReassignmentsRequest>(),
    Api::of::<ListPartitionReassignmentsRequest>(),
    Api::of::<UnregisterBrokerRequest>(),
];
