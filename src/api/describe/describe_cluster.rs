//! DescribeCluster.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kring_rules::metadata::{CLUSTER_NAME, ResourceType};

use super::directory::{Directory, wire_id, wire_text};
use crate::api::{Context, Handler};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> DescribeClusterResponse {
        match self.endpoint_type {
            BROKERS => {
                let image = context.shard.image();
                let is_asked = self.include_cluster_authorized_operations;
                let operations = context.operations(is_asked, ResourceType::Cluster, CLUSTER_NAME);
                describe(&self, Directory { image: &image, listener: &context.listener })
                    .with_cluster_authorized_operations(operations)
            }
            CONTROLLERS => refusal(
                ResponseError::MismatchedEndpointType,
                "The request was sent to an endpoint of type BROKER, but we wanted an endpoint \
                 of type CONTROLLER",
            ),
            other => refusal(
                ResponseError::UnsupportedEndpointType,
                &format!("Unsupported endpoint type {other}"),
            ),
        }
    }
}

fn describe(request: &DescribeClusterRequest, directory: Directory) -> DescribeClusterResponse {
    let shown =
        directory.registered().filter(|(_, it, _)| !it.fenced || request.include_fenced_brokers);
    let brokers = shown.map(|(id, broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(wire_id(id))
            .with_host(wire_text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(wire_text))
            .with_is_fenced(broker.fenced)
    });
    DescribeClusterResponse::default()
        .with_cluster_id(directory.image.cluster_id.to_string().into())
        .with_controller_id(wire_id(directory.controller()))
        .with_brokers(brokers.collect())
}

fn refusal(error: ResponseError, message: &str) -> DescribeClusterResponse {
    DescribeClusterResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(wire_text(message)))
}
