//! Kafka's APIs, one file each. The tables of handlers decide what is served and what is advertised.

mod access;
mod admin;
mod api_versions;
mod context;
mod data;
mod describe;
mod error_codes;
mod groups;
mod quorum;
#[cfg(test)]
mod reference;
mod reply;
mod resource;
mod sasl;
mod security;
mod share;
mod telemetry;
mod throttle;
mod transactions;

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
pub use context::{Caller, Context};
pub use data::PendingProduce;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kring_config::Store;
use kring_wire::{DecodeError, EncodeError, RequestHead, decode_request, encode_response};
pub use reply::Reply;

use self::access::Ruled;
use self::error_codes::ErrorCodes;
use self::throttle::Throttled;
use crate::shard::Shard;

const TABLES: &[&[Api]] = &[
    data::APIS,
    sasl::APIS,
    &[Api::of::<ApiVersionsRequest>()],
    describe::APIS,
    admin::APIS,
    groups::APIS,
    share::APIS,
    transactions::APIS,
    security::APIS,
    telemetry::APIS,
    quorum::APIS,
];

/// What a controller listener serves: all that needs no partition and no coordinator, as in Kafka.
const ON_CONTROLLERS: &[ApiKey] = {
    use ApiKey::*;
    &[
        AddRaftVoter,
        AlterClientQuotas,
        AlterConfigs,
        AlterPartitionReassignments,
        AlterUserScramCredentials,
        ApiVersions,
        CreateAcls,
        CreatePartitions,
        CreateTopics,
        DeleteAcls,
        DeleteTopics,
        DescribeAcls,
        DescribeCluster,
        DescribeConfigs,
        DescribeQuorum,
        DescribeUserScramCredentials,
        ElectLeaders,
        IncrementalAlterConfigs,
        ListPartitionReassignments,
        RemoveRaftVoter,
        SaslAuthenticate,
        SaslHandshake,
        UnregisterBroker,
    ]
};

/// A request that is answered by closing its connection, as Kafka does.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("a node's call is malformed, is not allowed here, or came during a stop")]
    UnansweredCall,
    #[error("API key {0} is not served")]
    UnknownApi(i16),
    #[error("version {version} of API key {key} is not served")]
    UnsupportedVersion { key: i16, version: i16 },
    #[error("a malformed request: {0}")]
    Malformed(#[from] DecodeError),
    #[error("a topic's name is longer than {0} bytes")]
    NameTooLong(usize),
    #[error("a reply cannot be encoded: {0}")]
    Unencodable(#[from] EncodeError),
    #[error("a produce with acks=0 failed: {0}")]
    Unacknowledged(ResponseError),
}

/// An API whose reply is an ordinary message. It runs on the connection's shard, one at a time.
trait Handler: Ruled<Response: Throttled + ErrorCodes> {
    const VERSIONS: RangeInclusive<i16>;

    async fn handle(self, context: &Context) -> Self::Response;
}

type Start = fn(Call) -> LocalBoxFuture<'static, Result<Bytes, Fault>>;

struct Api {
    key: i16,
    versions: RangeInclusive<i16>,
    /// Absent for Produce and the fetches, which a connection calls by themselves.
    start: Option<Start>,
}

/// A request before it is decoded.
pub struct Call {
    pub shard: Rc<Shard>,
    pub caller: Rc<Caller>,
    pub head: RequestHead,
    pub frame: Bytes,
}

impl Api {
    const fn of<R: Handler>() -> Self {
        Self {
            key: R::KEY,
            versions: <R as Handler>::VERSIONS,
            start: Some(|call| Box::pin(answer::<R>(call))),
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        TABLES.iter().copied().flatten()
    }

    fn served_by(shard: &Shard) -> impl Iterator<Item = &'static Self> {
        let has_quorum = shard.view().config.store() == Store::Quorum;
        Self::all().filter(move |api| match shard.is_controller {
            true => ON_CONTROLLERS.iter().any(|&key| key as i16 == api.key),
            false => has_quorum || quorum::APIS.iter().all(|it| it.key != api.key),
        })
    }
}

impl Call {
    /// For any request but a produce or a fetch.
    pub async fn answer(self) -> Result<Bytes, Fault> {
        let RequestHead { api_key: key, version, correlation_id } = self.head;
        let api = Api::served_by(&self.shard).find(|api| api.key == key);
        let (api, start) =
            api.and_then(|api| Some((api, api.start?))).ok_or(Fault::UnknownApi(key))?;
        if key != ApiKey::ApiVersions as i16 {
            self.admit(api).await?;
        } else if !api.versions.contains(&version) {
            return api_versions::refuse_version(&self.shard, correlation_id);
        }
        start(self).await
    }

    async fn admit(&self, api: &Api) -> Result<(), Fault> {
        let RequestHead { api_key: key, version, .. } = self.head;
        if self.shard.is_controller && api.start.is_none() {
            return Err(Fault::UnknownApi(key));
        }
        if !api.versions.contains(&version) {
            return Err(Fault::UnsupportedVersion { key, version });
        }
        self.shard.ready().await;
        Ok(())
    }

    fn decode<R: Ruled>(self) -> Result<(R, Context), Fault> {
        let (header, request) = decode_request::<R>(self.frame, self.head.version)?;
        let client_id = header.client_id.unwrap_or_default();
        let context = Context::new(self.shard, self.caller, self.head, client_id, R::RULE);
        Ok((request, context))
    }
}

async fn answer<R: Handler>(call: Call) -> Result<Bytes, Fault> {
    let (request, context) = call.decode::<R>()?;
    respond(request, &context).await
}

async fn respond<R: Handler>(request: R, context: &Context) -> Result<Bytes, Fault> {
    let mut response = match request.refusal(context) {
        Some(refusal) => refusal,
        None => request.handle(context).await,
    };
    response.visit_codes(|code| context.shard.requests.count_error(R::KEY, code));
    context.throttle(&mut response);
    Ok(encode_response(context.correlation_id, context.version, &response)?)
}

/// Kafka's error code for an outcome, which is 0 for success.
fn code_of<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

fn is_internal(topic: &str) -> bool {
    use kring_rules::{groups, share, transactions};
    [groups::TOPIC, share::TOPIC, transactions::TOPIC].contains(&topic)
}
