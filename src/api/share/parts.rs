//! What ShareFetch and ShareAcknowledge have in common: the member, and its partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;
use kring_rules::groups::{Explained, MAX_GROUP_ID_BYTES};
use kring_rules::metadata::ResourceType::{Group, Topic};
use kring_rules::share::{Acknowledgement, Refusal};
use kring_wire::ids::PartitionId;

use crate::api::Context;
use crate::api::data::{LeaderHint, leader_hint};
use crate::shard::{SessionRequest, SharePart, Wish};

/// Kafka's limit, which is the length of a UUID.
const MAX_MEMBER_ID_CHARACTERS: usize = 36;

/// What a request says of each partition that it names.
pub type Acknowledgements = BTreeMap<PartitionId, Result<Vec<Acknowledgement>, Refusal>>;

pub fn invalid<T>(message: &str) -> Result<T, Explained> {
    Err(Explained(ResponseError::InvalidRequest, Some(message.to_owned())))
}

pub fn check_member_id(id: Option<&StrBytes>) -> Result<StrBytes, Explained> {
    match id.filter(|id| (1..=MAX_MEMBER_ID_CHARACTERS).contains(&id.chars().count())) {
        Some(id) => Ok(id.clone()),
        None => invalid("A member id has 1 to 36 characters."),
    }
}

/// The caller adds the changes to its partitions.
pub fn session_request(
    context: &Context,
    (group, member): (Option<&GroupId>, Option<&StrBytes>),
    epoch: i32,
) -> Result<SessionRequest, Explained> {
    let Some(GroupId(group)) = group.filter(|group| group.len() <= MAX_GROUP_ID_BYTES).cloned()
    else {
        return invalid("The group id is null, or too long.");
    };
    context.check(Group, &group)?;
    Ok(SessionRequest {
        group,
        member: check_member_id(member)?,
        epoch,
        added: Vec::new(),
        forgotten: Vec::new(),
    })
}

/// Puts the acknowledgements into the parts of the session, or beside them, and refuses the parts
/// that are unknown or forbidden.
pub fn prepare(context: &Context, parts: &mut Vec<SharePart>, acknowledgements: Acknowledgements) {
    let in_session = parts.len();
    for (id, read) in acknowledgements {
        let place =
            parts[..in_session].binary_search_by_key(&id, |part| part.id).unwrap_or_else(|_| {
                parts.push(SharePart::new(id, Wish::Nothing));
                parts.len() - 1
            });
        match read {
            Ok(read) => parts[place].acknowledgements = read,
            Err(refusal) => parts[place].acknowledged = Err(refusal),
        }
    }
    let view = context.shard.view();
    for part in parts {
        let topic = view.topic(part.id.topic);
        let state =
            topic.and_then(|it| context.check(Topic, &it.topic.name).and(it.state(part.id.index)));
        if let Err(error) = state {
            part.fail(error);
        }
    }
}

/// Where the client should go with this partition, if it came to the wrong broker.
pub fn hint_for(context: &Context, part: &SharePart) -> Option<LeaderHint> {
    let error = part.fetched.err().or(part.acknowledged.err().map(|refusal| refusal.0))?;
    leader_hint(&context.shard, &context.listener, part.id, error)
}

pub fn lock_timeout_ms(context: &Context, group: &str) -> i32 {
    context.shard.view().groups.get(group).share_record_lock_duration_ms
}

pub fn code_and_message(outcome: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    outcome.err().map_or((0, None), |Refusal(error, message)| {
        (error.code(), message.map(StrBytes::from_static_str))
    })
}

/// A partition that is named twice has one answer, which must not confirm only one of the two.
pub fn without_repeats(
    read: impl Iterator<Item = (PartitionId, Result<Vec<Acknowledgement>, Refusal>)>,
) -> Acknowledgements {
    let mut by_partition = Acknowledgements::new();
    let repeated = Refusal::new(ResponseError::InvalidRequest, "The partition is named twice.");
    for (id, read) in read {
        by_partition.entry(id).and_modify(|it| *it = Err(repeated)).or_insert(read);
    }
    by_partition
}
