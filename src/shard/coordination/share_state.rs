//! The share coordinator on its shard, and the way to it from any shard of any broker.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    DeleteShareGroupStateRequest, InitializeShareGroupStateRequest,
    initialize_share_group_state_request,
};
use kring_rules::groups::Round;
use kring_rules::share::{self, Prune, Refusal, Settings, ShareCoordinator, StateCall, Step};
use kring_runtime as runtime;
use kring_wire::ids::{BrokerId, LeaderEpoch, PartitionId};
use tracing::warn;

use super::{Coordinators, Host, Hosted};
use crate::shard::{Shard, Timers, View};

/// Each in the place of its part.
pub type Results<R, E = ResponseError> = Vec<(PartitionId, Result<<R as StateCall>::Result, E>)>;
type Parts<R> = Vec<(PartitionId, <R as StateCall>::Part)>;

/// What a call may take beyond its write.
const CALL_MARGIN_MS: u64 = 1000;
/// Keeps a request far below the limit on a message's fields.
const MAX_PARTS_PER_CALL: usize = 1000;
const FIRST_BACKOFF_MS: u64 = 5;
const MAX_BACKOFF_MS: u64 = 200;

impl Hosted for ShareCoordinator {
    const TOPIC: &'static str = share::TOPIC;

    fn create(shard: &Shard, _index: i32, _epoch: LeaderEpoch) -> Self {
        Self::new(Settings::from(&*shard.config()), shard.image())
    }

    fn commit_timeout_ms(view: &View) -> i32 {
        view.config.share_coordinator_write_timeout_ms
    }

    fn on_view(&mut self, view: &View, step: &mut Step) {
        self.follow(Arc::clone(&view.image), step);
    }

    fn carry_out(host: &Rc<Host<Self>>, Prune(start): Prune) {
        let Ok(partition) = host.partition() else { return };
        // Followers take the new start from their stream, and the next pruning makes up for a failure.
        runtime::spawn_background(async move {
            if let Err(error) = partition.log().delete_before(start).await {
                warn!(partition = %partition.log().stored().name, "cannot prune: {error}");
            }
        });
    }
}

impl Coordinators<'_> {
    pub fn share_coordinator(
        self,
        group: &str,
        id: PartitionId,
    ) -> Result<BrokerId, ResponseError> {
        let place = self.place_of(share::TOPIC, &ShareCoordinator::key_of(group, id));
        place.and_then(|(_, leader)| leader).ok_or(ResponseError::CoordinatorNotAvailable)
    }

    /// For the coordinators of this broker.
    pub async fn serve_share_states<R: StateCall>(
        self,
        group: &Arc<str>,
        parts: Parts<R>,
    ) -> Results<R, Refusal> {
        let serve = async |(id, part): (PartitionId, R::Part)| {
            let key = (Arc::clone(group), id);
            let run = async move |host: Rc<Host<ShareCoordinator>>| {
                host.commit(|coordinator, step| R::run(coordinator, key, &part, step), ()).await
            };
            let outcome = match self.place_of(share::TOPIC, &ShareCoordinator::key_of(group, id)) {
                Some((index, _)) => self.with_host(index, run).await,
                None => Err(ResponseError::CoordinatorNotAvailable),
            };
            (id, outcome.unwrap_or_else(|error| Err(error.into())))
        };
        join_all(parts.into_iter().map(serve)).await
    }

    /// For parts that `broker` coordinates. A call that fails may have taken effect.
    pub async fn call_share_coordinator<R: StateCall>(
        self,
        broker: BrokerId,
        group: &Arc<str>,
        mut parts: Parts<R>,
    ) -> Results<R> {
        if broker == self.shard.broker() {
            let results = self.serve_share_states::<R>(group, parts).await.into_iter();
            return results.map(|(id, result)| (id, result.map_err(|refusal| refusal.0))).collect();
        }
        let timeout_ms =
            self.shard.config().share_coordinator_write_timeout_ms as u64 + CALL_MARGIN_MS;
        let mut results = Vec::new();
        while !parts.is_empty() {
            let some = Vec::from_iter(parts.drain(..parts.len().min(MAX_PARTS_PER_CALL)));
            let (ids, request) =
                (Vec::from_iter(some.iter().map(|(id, _)| *id)), R::from_parts(group, some));
            let response =
                self.shard.call_broker(broker, R::VERSIONS.max, &request, timeout_ms).await;
            let mut answers = response.map(R::results).unwrap_or_default().into_iter();
            results.extend(ids.into_iter().map(|id| {
                let answer = answers.next().filter(|(answered, _)| *answered == id);
                answer.unwrap_or((id, Err(ResponseError::CoordinatorNotAvailable)))
            }));
        }
        results
    }

    /// The same for parts of any brokers, whose results come in no order.
    pub async fn call_share_coordinators<R: StateCall>(
        self,
        group: &Arc<str>,
        parts: Parts<R>,
    ) -> Results<R> {
        let (mut by_broker, mut results) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (id, part) in parts {
            match self.share_coordinator(group, id) {
                Ok(broker) => by_broker.entry(broker).or_default().push((id, part)),
                Err(error) => results.push((id, Err(error))),
            }
        }
        let call = |(broker, parts)| self.call_share_coordinator::<R>(broker, group, parts);
        results.extend(join_all(by_broker.into_iter().map(call)).await.into_iter().flatten());
        results
    }

    /// The same, and again while a coordinator cannot be reached, for as long as a write may take.
    pub async fn insist<R: StateCall<Part: Clone>>(
        self,
        group: &Arc<str>,
        parts: Parts<R>,
    ) -> Results<R> {
        use ResponseError::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
        let timeout_ms = self.shard.config().share_coordinator_write_timeout_ms as u64;
        let (deadline_ms, mut backoff_ms) = (Timers::deadline_in(timeout_ms), FIRST_BACKOFF_MS);
        let (mut left, mut results) = (BTreeMap::from_iter(parts), Vec::new());
        while !left.is_empty() {
            let parts = left.iter().map(|(id, part)| (*id, part.clone())).collect();
            for (id, result) in self.call_share_coordinators::<R>(group, parts).await {
                let is_absent = matches!(
                    result,
                    Err(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress)
                );
                // A coordinator may have yet to learn of the partition.
                let is_early = matches!(result, Err(ResponseError::UnknownTopicOrPartition))
                    && self.shard.image().partition(id).is_some();
                if !(is_absent || is_early) || Timers::now_ms() >= deadline_ms {
                    left.remove(&id);
                    results
                        .push((id, if is_absent { Err(CoordinatorNotAvailable) } else { result }));
                }
            }
            if !left.is_empty() {
                self.shard.timers.sleep(backoff_ms).await;
                backoff_ms = (backoff_ms * 2).min(MAX_BACKOFF_MS);
            }
        }
        results
    }

    /// Leaves in `round` the calls that have succeeded, and gives the error of one that has not.
    pub(super) async fn run_round(self, round: &mut Round) -> Option<ResponseError> {
        if self.shard.image().topic_named(share::TOPIC).is_none() {
            _ = self.shard.control().create_automatically(share::TOPIC).await;
        }
        let initializations = round.initializations.iter().map(|(&id, &(epoch, start))| {
            let part = initialize_share_group_state_request::PartitionData::default();
            (id, part.with_state_epoch(epoch).with_start_offset(start.0))
        });
        let initialized = self
            .insist::<InitializeShareGroupStateRequest>(&round.group, initializations.collect())
            .await;
        let deletions = round
            .deletions
            .iter()
            .map(|(&id, &epoch)| (id, ShareCoordinator::deletion_up_to(epoch)));
        let deleted =
            self.insist::<DeleteShareGroupStateRequest>(&round.group, deletions.collect()).await;

        // A reset whose answer was lost has made the state. A reset that is fenced has failed.
        let is_made = |id: &PartitionId, error| {
            error == ResponseError::FencedStateEpoch && !round.resets.contains(id)
        };
        let initialized = initialized
            .into_iter()
            .map(|(id, it)| (id, it.err().filter(|&error| !is_made(&id, error))));
        let outcomes = initialized.chain(deleted.into_iter().map(|(id, it)| (id, it.err())));
        let failed: BTreeMap<_, _> =
            outcomes.filter_map(|(id, error)| Some((id, error?))).collect();
        round.initializations.retain(|id, _| !failed.contains_key(id));
        round.deletions.retain(|id, _| !failed.contains_key(id));
        failed.into_values().next()
    }
}
