//! From the items of an admin request to commands for the controller, and back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId as WireBrokerId;
use kafka_protocol::protocol::StrBytes;
use kring_rules::link::{Command, Outcome, Refusal};
use kring_wire::ids::BrokerId;

use crate::api::Context;
use crate::api::access::message_of;

/// For a request that has no timeout, or one that is not positive.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);

pub fn time_limit(timeout_ms: Option<i32>) -> Duration {
    match timeout_ms.and_then(|millis| u64::try_from(millis).ok()) {
        None | Some(0) => DEFAULT_TIMEOUT,
        Some(millis) => Duration::from_millis(millis).min(LONGEST_TIMEOUT),
    }
}

/// Sends the items that were not refused already. The outcomes are in the order of all items.
pub async fn forward(
    context: &Context,
    items: Vec<Result<Command, Refusal>>,
    validate_only: bool,
    timeout_ms: Option<i32>,
) -> Vec<Outcome> {
    let time_limit = time_limit(timeout_ms);
    let mut commands = Vec::new();
    let refusals: Vec<_> =
        items.into_iter().map(|item| item.map(|command| commands.push(command)).err()).collect();
    let answers = context.shard.control().administer(commands, validate_only, time_limit);
    let mut answers = context.await_controller(answers).await.into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| answers.next())).collect()
}

/// Keeps the first item with each key, and says whether there were more.
pub fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let mut places = BTreeMap::new();
    let mut kept: Vec<(T, bool)> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(kept.len());
        match kept.get_mut(place) {
            Some((_, repeated)) => *repeated = true,
            None => kept.push((item, false)),
        }
    }
    kept
}

pub fn invalid_request(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

pub fn denied(error: ResponseError) -> Refusal {
    Refusal::new(error, message_of(error).unwrap_or_default().as_str())
}

/// The error code and message of a reply.
pub fn error_fields(outcome: &Outcome) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(refusal) => (refusal.code, Some(refusal.message.clone().into())),
    }
}

pub fn broker_ids(ids: &[WireBrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// For a name that is repeated in many commands. It is cut where it could name no topic anyway.
pub fn bounded_name(name: &str) -> Arc<str> {
    const LONGER_THAN_ANY_TOPIC_BYTES: usize = 256;
    name[..name.floor_char_boundary(LONGER_THAN_ANY_TOPIC_BYTES)].into()
}
