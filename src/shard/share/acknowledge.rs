//! A request's first visit to its partitions: it applies the acknowledgements, and waits until they
//! are stored, and until the records that are there already may be delivered.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kring_rules::share::{Arrival, Demand, Refusal};

use super::acquire::Visit;
use super::partition::GroupPartition;
use super::{ShareMember, SharePart, Wish};
use crate::shard::{ByShard, Partition, Shard, Timers};

/// What a part still waits for.
struct Pending {
    group: Rc<GroupPartition>,
    arrival: Arrival,
    until_ms: u64,
}

impl Shard {
    pub async fn share_acknowledge(
        self: &Rc<Self>,
        member: &Arc<ShareMember>,
        parts: Vec<SharePart>,
    ) -> Vec<SharePart> {
        self.arrive(member, parts, 0).await.into_iter().flat_map(|(_, parts)| parts).collect()
    }

    /// Gives the parts back by shard. They stay there, since a partition that a group reads does not move.
    pub(super) async fn arrive(
        self: &Rc<Self>,
        member: &Arc<ShareMember>,
        parts: Vec<SharePart>,
        max_records: i64,
    ) -> Vec<(usize, Vec<SharePart>)> {
        self.await_migration(|id| parts.iter().any(|part| part.id == id)).await;
        let mut by_shard = ByShard::default();
        parts.into_iter().for_each(|part| by_shard.push(self.route(part.id), part));
        let visits = by_shard.into_iter().map(|(owner, parts)| {
            let member = Arc::clone(member);
            self.call(owner, move |shard| shard.arrive_here(member, parts, max_records))
        });
        join_all(visits).await
    }

    fn arrive_here(
        self: &Rc<Self>,
        member: Arc<ShareMember>,
        mut parts: Vec<SharePart>,
        mut max_records: i64,
    ) -> impl Future<Output = (usize, Vec<SharePart>)> + use<> {
        let begin = |part: &mut SharePart| self.begin(&member, part, &mut max_records);
        let (shard, pending) = (Rc::clone(self), Vec::from_iter(parts.iter_mut().map(begin)));
        async move {
            for (part, pending) in parts.iter_mut().zip(pending) {
                let Some(pending) = pending else { continue };
                // The state in memory may be from before a reset of the group's offsets.
                if pending.finish(part).await == Some(ResponseError::NotLeaderOrFollower)
                    && let Some(pending) = shard.begin(&member, part, &mut 0)
                    && let Some(error) = pending.finish(part).await
                {
                    part.fail(error);
                }
            }
            (shard.index, parts)
        }
    }

    fn begin(
        self: &Rc<Self>,
        member: &ShareMember,
        part: &mut SharePart,
        max_records: &mut i64,
    ) -> Option<Pending> {
        let found = self.partition(part.id).and_then(|partition| {
            let group = match part.wants_records() {
                true => GroupPartition::find_or_load(&partition, &member.group)?,
                false => partition
                    .share_groups
                    .get(&member.group)
                    .ok_or(ResponseError::UnknownTopicOrPartition)?,
            };
            Ok((partition, group))
        });
        let refuse = |&error: &ResponseError| {
            // Kafka's answer wherever a group has no locks, whatever the reason.
            part.refuse_acknowledgements(ResponseError::UnknownTopicOrPartition.into());
            part.fail(error);
        };
        let (partition, group) = found.inspect_err(refuse).ok()?;
        let arrival = group.arrive(&partition);
        part.visit = part.wants_records().then(|| Visit::new(&group, arrival));

        let until_ms = if self.apply(member, part, &partition, &group) {
            Timers::now_ms() + self.config().share_coordinator_write_timeout_ms as u64
        } else if part.wants_records() && needs_write(part, &partition, &group, max_records) {
            group.patience_ms()
        } else {
            return None;
        };
        // Now, so that the writes of all parts are under way together.
        group.change(|state| state.request_write(arrival));
        Some(Pending { group, arrival, until_ms })
    }

    /// Says whether there are acknowledgements to confirm.
    fn apply(
        &self,
        member: &ShareMember,
        part: &mut SharePart,
        partition: &Partition,
        group: &GroupPartition,
    ) -> bool {
        if part.acknowledgements.is_empty() && part.wish != Wish::Release {
            return false;
        }
        let limits = group.terms(partition).limits;
        let outcome = group.change(|state| {
            let outcome =
                state.acknowledge((&member.id, Timers::now_ms()), &part.acknowledgements, &limits);
            if part.wish == Wish::Release {
                state.release_all_of(&member.id, &limits);
            }
            outcome
        });
        group.wake_fetches();
        let is_lost = Refusal::new(
            ResponseError::InvalidRecordState,
            "The partition's locks have been lost.",
        );
        if let Err(refusal) = outcome.unwrap_or(Err(is_lost)) {
            part.refuse_acknowledgements(refusal);
        }
        !part.acknowledgements.is_empty()
    }
}

/// Only as many partitions are prepared as it takes to fill the reply.
fn needs_write(
    part: &SharePart,
    partition: &Partition,
    group: &GroupPartition,
    max_records: &mut i64,
) -> bool {
    let wanted =
        group.wanted(Demand { max_records: *max_records, ..Demand::ONE }, &group.terms(partition));
    *max_records -= wanted.as_ref().map_or(0, |wanted| wanted.count);
    wanted.is_some() || part.wish == Wish::FirstRecords || group.is_in_doubt()
}

impl Pending {
    /// Gives the error with which the group's partition has ended, if it has.
    async fn finish(self, part: &mut SharePart) -> Option<ResponseError> {
        let stored = self.group.store_since(self.arrival, self.until_ms).await;
        match stored {
            Ok(()) => part.acknowledgements.clear(),
            Err(error) => part.refuse_acknowledgements(error.into()),
        }
        let error = self.group.error().filter(|_| part.wants_records())?;
        if error != ResponseError::NotLeaderOrFollower {
            part.fail(error);
        }
        Some(error)
    }
}

impl SharePart {
    pub fn fail(&mut self, error: ResponseError) {
        self.refuse_acknowledgements(error.into());
        if self.wants_records() {
            self.fetched = Err(error);
        }
    }

    fn refuse_acknowledgements(&mut self, refusal: Refusal) {
        if !std::mem::take(&mut self.acknowledgements).is_empty() {
            self.acknowledged = Err(refusal);
        }
    }
}
