//! ListConfigResources. A group or a subscription is listed while it has a setting of its own.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use kring_rules::metadata::NamedKind;

use super::directory::Directory;
use crate::api::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::{Context, Handler};

const KINDS: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

impl Handler for ListConfigResourcesRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ListConfigResourcesResponse {
        let wanted: &[i8] = match (context.version, &self.resource_types[..]) {
            (0, _) => &[CLIENT_METRICS],
            (_, []) => &KINDS,
            (_, kinds) => kinds,
        };
        let mut response = ListConfigResourcesResponse::default();
        if !wanted.iter().all(|kind| KINDS.contains(kind)) {
            return response.with_error_code(ResponseError::UnsupportedVersion.code());
        }
        let image = context.shard.image();
        for (kind, named) in [(GROUP, NamedKind::Group), (CLIENT_METRICS, NamedKind::ClientMetrics)]
        {
            let names = image.named(named).keys().filter(|_| wanted.contains(&kind));
            response.config_resources.extend(names.map(|name| resource(kind, name)));
        }
        for kind in [BROKER, BROKER_LOGGER].into_iter().filter(|kind| wanted.contains(kind)) {
            let brokers = Directory { image: &image, listener: &context.listener }.registered();
            response.config_resources.extend(brokers.map(|(id, ..)| resource(kind, id)));
        }
        if wanted.contains(&TOPIC) {
            let topics = image.topic_ids.keys();
            response.config_resources.extend(topics.map(|name| resource(TOPIC, name)));
        }
        response
    }
}

fn resource(kind: i8, name: impl ToString) -> ConfigResource {
    ConfigResource::default().with_resource_type(kind).with_resource_name(name.to_string().into())
}
