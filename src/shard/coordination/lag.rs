//! How far behind the groups are that this broker coordinates. It is worked out when somebody asks.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, TopicName};
use kring_rules::groups::GroupCoordinator;
use kring_runtime as runtime;
use kring_runtime::hash::HashMap;
use kring_wire::ids::{BrokerId, PartitionId};

use super::Host;
use crate::shard::{OffsetQuery, Shard, Visibility};

const MAX_SUBSCRIPTIONS: usize = 5_000;
const MAX_OFFSETS: usize = 100_000;
const MAX_GROUP_BYTES: usize = 256;
const LEADER_TIMEOUT_MS: u64 = 1_000;
const LIST_OFFSETS_VERSION: i16 = 7;
const LATEST: i64 = -1;
const CONSUMER: i32 = -1;

#[derive(Debug)]
pub struct Lags {
    pub known: Vec<Lag>,
    /// Pairs of a group and a topic that are beyond a limit, or whose leaders have not all answered.
    pub omitted: usize,
}

#[derive(Debug, PartialEq)]
pub struct Lag {
    pub group: String,
    pub topic: String,
    /// From the committed offsets to the high watermarks.
    pub records: u64,
}

/// A group's committed offsets in one topic.
struct Subscription {
    group: String,
    topic: String,
    offsets: Vec<(PartitionId, i64)>,
}

#[derive(Default)]
struct Commits {
    subscriptions: Vec<Subscription>,
    offsets: usize,
    omitted: usize,
}

type Ends = HashMap<PartitionId, i64>;

impl Commits {
    fn add(
        &mut self,
        group: &str,
        topic: &str,
        offsets: impl ExactSizeIterator<Item = (PartitionId, i64)>,
    ) {
        if group.len() > MAX_GROUP_BYTES
            || self.subscriptions.len() == MAX_SUBSCRIPTIONS
            || self.offsets + offsets.len() > MAX_OFFSETS
        {
            self.omitted += 1;
            return;
        }
        self.offsets += offsets.len();
        // A negative offset says that the group has no position.
        let offsets = offsets.filter(|&(_, offset)| offset >= 0).collect();
        self.subscriptions.push(Subscription { group: group.into(), topic: topic.into(), offsets });
    }

    /// A sum that lacks a partition would pass for a group that has caught up, so it is omitted.
    fn behind(self, ends: &Ends) -> Lags {
        let count = self.subscriptions.len();
        let lag = |Subscription { group, topic, offsets }| {
            let records = offsets.iter().try_fold(0, |sum: u64, (id, offset)| {
                Some(sum.saturating_add(ends.get(id)?.saturating_sub(*offset).max(0) as u64))
            })?;
            Some(Lag { group, topic, records })
        };
        let mut known: Vec<_> = self.subscriptions.into_iter().filter_map(lag).collect();
        known.sort_unstable_by(|a, b| (&a.group, &a.topic).cmp(&(&b.group, &b.topic)));
        Lags { omitted: self.omitted + count - known.len(), known }
    }
}

pub async fn consumer_lags(shard: Rc<Shard>) -> Lags {
    let mut commits = Commits::default();
    for index in 0..shard.services.mailboxes.shards() {
        commits = shard.call(index, move |shard| ready(add_commits(shard, commits))).await;
    }
    let mut ids = BTreeSet::new();
    for subscription in &commits.subscriptions {
        ids.extend(subscription.offsets.iter().map(|&(id, _)| id));
        runtime::yield_if_needed().await;
    }
    commits.behind(&latest_offsets(&shard, ids).await)
}

/// The high watermarks, less those whose leaders do not answer.
pub async fn latest_offsets(shard: &Rc<Shard>, ids: BTreeSet<PartitionId>) -> Ends {
    let (image, mut by_leader) = (shard.image(), BTreeMap::<_, BTreeSet<_>>::new());
    for id in ids {
        if let Some(leader) = image.partition(id).and_then(|state| state.leader) {
            by_leader.entry(leader).or_default().insert(id);
        }
    }
    let ask = async |(leader, ids)| match leader == shard.broker() {
        true => own_ends(shard, ids).await,
        false => ends_at(shard, leader, ids).await,
    };
    join_all(by_leader.into_iter().map(ask)).await.into_iter().flatten().collect()
}

/// A coordinator that is still loading adds nothing.
fn add_commits(shard: &Shard, mut commits: Commits) -> Commits {
    for running in shard.partitions().iter().filter_map(|partition| partition.coordinator()) {
        let Ok(host) = (running as Rc<dyn Any>).downcast::<Host<GroupCoordinator>>() else {
            continue;
        };
        _ = host.step(|groups, _| {
            groups.commits().for_each(|(group, topic, offsets)| commits.add(group, topic, offsets));
        });
    }
    commits
}

async fn own_ends(shard: &Rc<Shard>, ids: BTreeSet<PartitionId>) -> Ends {
    let asked = ids.iter().map(|&id| Ok((id, ()))).collect();
    let found = shard.with_partitions(asked, |partition, ()| async move {
        partition.find_offset(OffsetQuery::Latest, Visibility::Committed, None).await
    });
    let found = found.await;
    ids.into_iter().zip(found).filter_map(|(id, end)| Some((id, end.ok()??.offset.0))).collect()
}

async fn ends_at(shard: &Shard, leader: BrokerId, ids: BTreeSet<PartitionId>) -> Ends {
    let (view, ids) = (shard.view(), Vec::from_iter(ids));
    let latest = |id: &PartitionId| {
        ListOffsetsPartition::default().with_partition_index(id.index).with_timestamp(LATEST)
    };
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
        let name = TopicName(view.topic(ids[0].topic).ok()?.topic.name.to_string().into());
        let partitions = ids.iter().map(latest).collect();
        Some(ListOffsetsTopic::default().with_name(name).with_partitions(partitions))
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_topics(topics.collect());
    let reply = shard.call_broker(leader, LIST_OFFSETS_VERSION, &request, LEADER_TIMEOUT_MS);
    let mut ends = Ends::default();
    for topic in reply.await.map(|reply| reply.topics).unwrap_or_default() {
        for answer in topic.partitions.iter().filter(|answer| answer.error_code == 0) {
            let id = view.partition_named(&topic.name, answer.partition_index);
            ends.extend(id.map(|id| (id, answer.offset)));
        }
    }
    ends
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::TopicId;
    use uuid::Uuid;

    use super::*;

    fn id(index: usize) -> PartitionId {
        PartitionId { topic: TopicId(Uuid::nil()), index: index as i32 }
    }

    fn add(commits: &mut Commits, group: &str, offsets: &[i64]) {
        commits.add(group, "t", offsets.iter().enumerate().map(|(index, &it)| (id(index), it)));
    }

    #[test]
    fn a_lag_is_the_sum_over_all_partitions_or_is_omitted() {
        let mut commits = Commits::default();
        add(&mut commits, "behind", &[3, 15]);
        add(&mut commits, "ahead", &[i64::MAX, -1]);
        add(&mut commits, "leaderless", &[3, 15, 0]);
        let lags = commits.behind(&[(id(0), 10), (id(1), 20)].into_iter().collect());
        let known: Vec<_> = lags.known.iter().map(|lag| (&*lag.group, lag.records)).collect();
        assert_eq!((known, lags.omitted), (vec![("ahead", 0), ("behind", 12)], 1));
    }

    #[test]
    fn what_is_beyond_a_limit_is_counted_and_not_kept() {
        let mut commits = Commits::default();
        add(&mut commits, &"g".repeat(MAX_GROUP_BYTES + 1), &[0]);
        add(&mut commits, "wide", &vec![0; MAX_OFFSETS + 1]);
        (0..MAX_SUBSCRIPTIONS + 3).for_each(|group| add(&mut commits, &group.to_string(), &[0]));
        let lags = commits.behind(&[(id(0), 1)].into_iter().collect());
        assert_eq!((lags.known.len(), lags.omitted), (MAX_SUBSCRIPTIONS, 5));
    }
}
