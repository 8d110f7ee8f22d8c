//! ApiVersions, which is derived from the tables of handlers.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;
use kring_wire::{GROUP_VERSION, TRANSACTION_VERSION, encode_response};

use super::{Api, Context, Fault, Handler};
use crate::shard::Shard;

/// Of the name and of the version of a client's software, which are ASCII.
const KEPT_LABEL_BYTES: usize = 128;
/// Tools take a cluster's release from its level, and 33 is Kafka's 4.4-IV2.
const METADATA_VERSION: &str = "metadata.version";
/// Kafka's 3.3-IV3, where its range starts. Every other feature's starts at 0.
const LOWEST_METADATA_VERSION: i16 = 7;

/// Each feature with the level that is served, and the API without which it is not.
pub(super) const FEATURES: [(&str, i16, ApiKey); 5] = [
    (GROUP_VERSION.0, GROUP_VERSION.1, ApiKey::ConsumerGroupHeartbeat),
    ("kraft.version", 1, ApiKey::AddRaftVoter),
    (METADATA_VERSION, 33, ApiKey::ApiVersions),
    ("share.version", 1, ApiKey::ShareGroupHeartbeat),
    (TRANSACTION_VERSION.0, TRANSACTION_VERSION.1, ApiKey::EndTxn),
];

impl Handler for ApiVersionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, context: &Context) -> ApiVersionsResponse {
        let software = [&self.client_software_name, &self.client_software_version];
        if context.version >= 3 && !software.iter().all(|text| is_software_label(text)) {
            return ApiVersionsResponse::default()
                .with_error_code(ResponseError::InvalidRequest.code());
        }
        let mut response = ApiVersionsResponse::default().with_api_keys(advertised(&context.shard));
        if context.version < 3 {
            return response;
        }
        let kept = |label: &StrBytes| label[..label.len().min(KEPT_LABEL_BYTES)].into();
        context.caller.software.get_or_init(|| software.map(kept));
        response.finalized_features_epoch = 0;
        // A controller speaks for the cluster.
        let is_served = |key: ApiKey| {
            context.shard.is_controller
                || Api::served_by(&context.shard).any(|api| api.key == key as i16)
        };
        for (name, level, _) in FEATURES.iter().filter(|it| is_served(it.2)) {
            // Before version 4, clients cannot read a range that starts at 0.
            let lowest = if *name == METADATA_VERSION { LOWEST_METADATA_VERSION } else { 0 };
            if context.version >= 4 || lowest > 0 {
                let supported = SupportedFeatureKey::default().with_name((*name).into());
                response
                    .supported_features
                    .push(supported.with_min_version(lowest).with_max_version(*level));
            }
            let finalized = FinalizedFeatureKey::default().with_name((*name).into());
            response
                .finalized_features
                .push(finalized.with_min_version_level(*level).with_max_version_level(*level));
        }
        response
    }
}

/// A version that is too new is answered in version 0, which tells the client what to ask in.
pub(super) fn refuse_version(shard: &Shard, correlation_id: i32) -> Result<Bytes, Fault> {
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(advertised(shard));
    shard.requests.count_error(ApiKey::ApiVersions as i16, response.error_code);
    Ok(encode_response(correlation_id, 0, &response)?)
}

fn advertised(shard: &Shard) -> Vec<ApiVersion> {
    let entry = |api: &Api| {
        // As in Kafka: librdkafka stops compressing unless Produce is advertised from version 0.
        let lowest = if api.key == ApiKey::Produce as i16 { 0 } else { *api.versions.start() };
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(lowest)
            .with_max_version(*api.versions.end())
    };
    let mut entries: Vec<_> = Api::served_by(shard).map(entry).collect();
    entries.sort_by_key(|entry| entry.api_key);
    entries
}

fn is_software_label(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|character| is_alphanumeric(character) || ".-".contains(character))
}
