//! APIs that only read the metadata image and the settings.

mod describe_cluster;
mod describe_configs;
mod directory;
mod metadata;

use kafka_protocol::messages::{DescribeClusterRequest, DescribeConfigsRequest, MetadataRequest};

use super::Api;

pub(super) const APIS: &[Api] = &[
    Api::of::<MetadataRequest>(),
    Api::of::<DescribeConfigsRequest>(),
    Api::of::<DescribeClusterRequest>(),
];
