//! What a broker says about itself.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeConfigsRequest, MetadataRequest};

use super::admin::BROKER_RESOURCE;
use super::cluster::Cluster;
use super::{check, explain, text};
use crate::input::properties::is_secret;

const TIMEOUT: Duration = Duration::from_secs(30);
const DYNAMIC_BROKER_SOURCE: i8 = 2;

impl Cluster {
    /// The level at which the cluster runs a feature, such as `transaction.version`.
    pub async fn feature_level(&self, name: &str) -> Result<Option<i16>> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(text(env!("CARGO_PKG_NAME")))
            .with_client_software_version(text(env!("CARGO_PKG_VERSION")));
        let reply = self.ask_any(&request).await?;
        check(reply.error_code)?;
        let feature = reply.finalized_features.iter().find(|it| it.name.as_str() == name);
        Ok(feature.map(|it| it.max_version_level))
    }

    /// All that have a value and are no secret.
    pub async fn broker_settings(&self, broker: i32) -> Result<BTreeMap<String, String>> {
        let all = self.describe_broker(broker, None).await?.into_iter();
        let public = all.filter(|it| !it.is_sensitive && !is_secret(&it.name));
        Ok(public.filter_map(|it| Some((it.name.to_string(), it.value?.to_string()))).collect())
    }

    /// The value of `key` that was set at run time for this one broker.
    pub async fn broker_setting(&self, broker: i32, key: &str) -> Result<Option<String>> {
        let mut settings = self.describe_broker(broker, Some(key)).await?.into_iter();
        let own = settings
            .find(|one| one.name.as_str() == key && one.config_source == DYNAMIC_BROKER_SOURCE);
        Ok(own.and_then(|one| one.value).map(|value| value.to_string()))
    }

    /// Whether it is in the ISR of every partition of which it has a replica, in anybody's topics.
    pub async fn is_in_sync_everywhere(&self, broker: i32) -> Result<bool> {
        let topics = self.ask_any(&MetadataRequest::default().with_topics(None)).await?.topics;
        let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let id = broker.into();
        Ok(partitions.all(|it| it.isr_nodes.contains(&id) || !it.replica_nodes.contains(&id)))
    }

    async fn describe_broker(
        &self,
        broker: i32,
        only_key: Option<&str>,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(BROKER_RESOURCE)
            .with_resource_name(text(&broker.to_string()))
            .with_configuration_keys(only_key.map(|key| vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let results = self.ask(broker, &request, TIMEOUT).await?.results;
        results.iter().try_for_each(|one| explain(one.error_code, &one.error_message))?;
        Ok(results.into_iter().flat_map(|one| one.configs).collect())
    }
}
