//! Cuts a run of changes into writes that fit one ZooKeeper request.

use std::collections::BTreeSet;
use std::sync::Arc;

use kring_wire::ids::{BrokerId, TopicId};

use super::topic_name::MAX_NAME_BYTES;
use super::{
    BalancingChange, Change, Image, MAX_TENANT_NAME_BYTES, Overrides, PartitionState,
    SecurityChange,
};

/// ZooKeeper drops the connection on a request of 1 MiB.
pub const MAX_WRITE_BYTES: usize = 900_000;
/// The most that [`assignment_bytes`] may add up to over a topic, whose assignment is one node.
pub const MAX_ASSIGNMENT_BYTES: usize = 640_000;

/// Above the framing, ACL and fixed path of one operation under the longest chroot.
const OPERATION_BYTES: usize = 256;
/// Above the fixed part of any node's JSON.
const JSON_BYTES: usize = 256;
const ESCAPED_NAME_BYTES: usize = 3 * MAX_TENANT_NAME_BYTES;
/// Above two credentials with the longest salts, and three quotas with the most digits.
const USER_NODE_BYTES: usize = 4096;

/// Changes that are stored in one atomic write.
#[derive(Clone, Debug)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub before: Arc<Image>,
    /// Its sequence is one above that of `before`, and is stored with the changes.
    pub after: Arc<Image>,
}

impl Batch {
    /// Takes changes from the front while they fit `limit_bytes`, and at least one.
    pub fn cut(before: &Arc<Image>, changes: &[Change], limit_bytes: usize) -> Self {
        let mut after = Image::clone(before);
        after.version.sequence += 1;
        let mut reassigned = BTreeSet::new();
        let mut bytes = 0_usize;
        let mut taken = Vec::new();
        for change in changes {
            bytes += own_bytes(&after, change);
            if let Some(topic) = reassigned_topic(&after, change)
                && reassigned.insert(topic)
                && let Some(topic) = after.topics.get(&topic)
            {
                bytes += topic.partitions.iter().map(assignment_bytes).sum::<usize>();
            }
            if (bytes > limit_bytes || reuses_a_name(before, change)) && !taken.is_empty() {
                break;
            }
            after.apply(change);
            taken.push(change.clone());
        }
        Self { changes: taken, before: before.clone(), after: Arc::new(after) }
    }
}

/// An upper bound on one partition's share of its topic's assignment node.
pub fn assignment_bytes(state: &PartitionState) -> usize {
    [&state.replicas, &state.adding, &state.removing].into_iter().map(|ids| list_bytes(ids)).sum()
}

fn list_bytes(ids: &[BrokerId]) -> usize {
    const KEY_BYTES: usize = r#""99999":[],"#.len();
    let digits = |id: &BrokerId| id.0.checked_ilog10().unwrap_or(0) as usize + 1;
    match ids {
        [] => 0,
        ids => KEY_BYTES + ids.iter().map(|id| digits(id) + 1).sum::<usize>(),
    }
}

/// The nodes of the deleted topic must be gone before those of the new one are made.
fn reuses_a_name(before: &Image, change: &Change) -> bool {
    matches!(change, Change::CreateTopic { name, .. } if before.topic_named(name).is_some())
}

fn reassigned_topic(image: &Image, change: &Change) -> Option<TopicId> {
    match change {
        Change::AddPartitions { topic, .. } => Some(*topic),
        Change::Partition { id, state } => {
            (!image.partition(*id)?.has_assignment_of(state)).then_some(id.topic)
        }
        _ => None,
    }
}

fn own_bytes(image: &Image, change: &Change) -> usize {
    let nodes = |count: usize, name_bytes| count * (OPERATION_BYTES + name_bytes) + JSON_BYTES;
    let lists =
        |replicas: &[Vec<BrokerId>]| replicas.iter().map(|ids| list_bytes(ids)).sum::<usize>();
    match change {
        Change::Broker { broker, .. } => nodes(1, 0) + json_bytes(broker),
        Change::Unregister { .. } => nodes(1, 0),
        Change::Timeline(_) => nodes(1, 0) + json_bytes(&image.history),
        Change::CreateTopic { name, overrides, replicas, .. } => {
            nodes(4, name.len()) + settings_bytes(overrides) + lists(replicas)
        }
        Change::AddPartitions { replicas, .. } => nodes(1, MAX_NAME_BYTES) + lists(replicas),
        Change::Partition { id, state } => {
            let name_bytes = image.topics.get(&id.topic).map_or(0, |topic| topic.name.len());
            nodes(2, name_bytes) + 4 * assignment_bytes(state) + json_bytes(&state.losses)
        }
        Change::Overrides { overrides, .. } => nodes(2, MAX_NAME_BYTES) + settings_bytes(overrides),
        Change::Named(it) => nodes(1, ESCAPED_NAME_BYTES) + json_bytes(&it.overrides),
        Change::DeleteTopic { .. } | Change::ProducerIds { .. } => nodes(3, MAX_NAME_BYTES),
        Change::Balancing(BalancingChange::CutPages(kept)) => {
            nodes(image.balancing.pages.len().saturating_sub(*kept), 0)
        }
        Change::Balancing(change) => nodes(1, 0) + json_bytes(change),
        Change::Security(SecurityChange::Acls { pattern, entries }) => {
            nodes(1, 3 * pattern.name.len()) + json_bytes(entries)
        }
        // A user, its folder of clients, and a client, whose path has both names.
        Change::Security(_) => nodes(4, ESCAPED_NAME_BYTES) + USER_NODE_BYTES,
    }
}

/// Settings are written twice: for operators, and as the controller accepted them.
fn settings_bytes(overrides: &Overrides) -> usize {
    2 * json_bytes(overrides)
}

fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
