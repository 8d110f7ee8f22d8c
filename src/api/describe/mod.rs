//! APIs that only read the metadata image and the settings.

mod describe_cluster;
mod describe_configs;
mod describe_topic_partitions;
mod directory;
mod list_config_resources;
mod metadata;

use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeConfigsRequest, DescribeTopicPartitionsRequest,
    ListConfigResourcesRequest,
};

use super::Api;

pub(super) const APIS: &[Api] = &[
    metadata::API,
    Api::of::<DescribeConfigsRequest>(),
    Api::of::<DescribeClusterRequest>(),
    Api::of::<DescribeTopicPartitionsRequest>(),
    Api::of::<ListConfigResourcesRequest>(),
];
