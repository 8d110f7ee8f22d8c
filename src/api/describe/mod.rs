//! APIs that only read the metadata image and the settings.

mod describe_cluster;
mod describe_configs;
mod directory;
mod metadata;

use kafka_protocol::messages::{DescribeClusterRequest, DescribeConfigsRequest};

use super::Api;

pub(super) const APIS: &[Api] =
    &[metadata::API, Api::of::<DescribeConfigsRequest>(), Api::of::<DescribeClusterRequest>()];
