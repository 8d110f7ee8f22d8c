//! DescribeCluster.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kring_rules::metadata::{CLUSTER_NAME, Endpoint, Operation, ResourceType};
use kring_wire::ids::BrokerId;

use super::directory::{Directory, wire_id, wire_text};
use crate::api::access::message_of;
use crate::api::{Context, Handler, quorum};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> DescribeClusterResponse {
        let response = match (self.endpoint_type, context.shard.is_controller) {
            (BROKERS, false) => describe(
                &self,
                Directory { image: &context.shard.image(), listener: &context.listener },
            ),
            (CONTROLLERS, true) => match describe_controllers(context).await {
                Ok(response) => response,
                Err(error) => return refusal(error, &message_of(error).unwrap_or_default()),
            },
            (BROKERS, true) => return mismatch("CONTROLLER", "BROKER"),
            (CONTROLLERS, false) => return mismatch("BROKER", "CONTROLLER"),
            (other, _) => {
                let message = format!("Unsupported endpoint type {other}");
                return refusal(ResponseError::UnsupportedEndpointType, &message);
            }
        };
        let is_asked = self.include_cluster_authorized_operations;
        response
            .with_cluster_id(context.shard.image().cluster_id.to_string().into())
            .with_cluster_authorized_operations(context.operations(
                is_asked,
                ResourceType::Cluster,
                CLUSTER_NAME,
            ))
    }
}

async fn describe_controllers(context: &Context) -> Result<DescribeClusterResponse, ResponseError> {
    context.require(Operation::Alter, ResourceType::Cluster, CLUSTER_NAME)?;
    let status = quorum::status(context).await?;
    let controllers = status.voters.iter().chain(&status.observers).filter_map(|node| {
        let endpoint = node.endpoints.iter().find(|it| it.listener == *context.listener)?;
        Some(entry(node.id, endpoint))
    });
    Ok(DescribeClusterResponse::default()
        .with_endpoint_type(CONTROLLERS)
        .with_controller_id(wire_id(status.leader))
        .with_brokers(controllers.collect()))
}

fn entry(id: BrokerId, endpoint: &Endpoint) -> DescribeClusterBroker {
    DescribeClusterBroker::default()
        .with_broker_id(wire_id(id))
        .with_host(wire_text(&endpoint.host))
        .with_port(endpoint.port.into())
        .with_rack(None)
}

fn describe(request: &DescribeClusterRequest, directory: Directory) -> DescribeClusterResponse {
    let shown =
        directory.registered().filter(|(_, it, _)| !it.fenced || request.include_fenced_brokers);
    let brokers = shown.map(|(id, broker, endpoint)| {
        entry(id, endpoint)
            .with_rack(broker.rack.as_deref().map(wire_text))
            .with_is_fenced(broker.fenced)
    });
    DescribeClusterResponse::default()
        .with_controller_id(wire_id(directory.controller()))
        .with_brokers(brokers.collect())
}

fn mismatch(own: &str, wanted: &str) -> DescribeClusterResponse {
    let message = format!(
        "The request was sent to an endpoint of type {own}, but we wanted an endpoint of type {wanted}"
    );
    refusal(ResponseError::MismatchedEndpointType, &message)
}

fn refusal(error: ResponseError, message: &str) -> DescribeClusterResponse {
    DescribeClusterResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(wire_text(message)))
}
