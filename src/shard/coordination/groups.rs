//! The group coordinator on its shard, and the way to it from any other.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use kring_rules::coordinator::Ticket;
use kring_rules::coordinator::partitioner::partition_for;
use kring_rules::groups::{
    self, Answer, Effect, Explained, GroupCoordinator, Outcome, Round, Settings, Step,
};
use kring_runtime as runtime;
use kring_wire::ids::LeaderEpoch;

use super::{Coordinators, Host, Hosted};
use crate::shard::{Shard, View};

const ROUND_BACKOFF_MS: u64 = 500;

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = groups::TOPIC;

    fn create(shard: &Shard, _index: i32, _epoch: LeaderEpoch) -> Self {
        let view = shard.view();
        let settings = Settings::new(&view.config, Arc::clone(&view.groups));
        Self::new(settings, shard.image(), fastrand::u64(..))
    }

    fn on_view(&mut self, view: &View, step: &mut Step) {
        self.configure_groups(Arc::clone(&view.groups));
        self.follow(Arc::clone(&view.image), step);
    }

    fn carry_out(host: &Rc<Host<Self>>, effect: Effect) {
        match effect {
            Effect::Rebalanced(kind) => host.shard().counters.rebalances[kind as usize].add(1),
            Effect::Call(round) => runtime::spawn(run_round(Rc::clone(host), round)),
        }
    }
}

async fn run_round(host: Rc<Host<GroupCoordinator>>, mut round: Round) {
    let failure = host.shard().coordinators().run_round(&mut round).await;
    if failure.is_some() {
        host.shard().timers.sleep(ROUND_BACKOFF_MS).await;
    }
    // A coordinator that has gone meanwhile leaves the rest to its successor.
    _ = host.step(|groups, step| groups.end_round(&round, failure, step));
}

impl Coordinators<'_> {
    /// Runs a step of the group's coordinator, and gives its result once that is committed.
    pub async fn with_group<T, F>(self, group: &str, run: F) -> Outcome<T>
    where
        T: Into<Answer> + TryFrom<Answer, Error = ResponseError>,
        F: FnOnce(&mut GroupCoordinator, &mut Step) -> Outcome<T> + Send + 'static,
    {
        let reply_at_once = move |groups: &mut GroupCoordinator, ticket, step: &mut Step| {
            let outcome = run(groups, step);
            step.reply(ticket, outcome.map(Into::into));
        };
        self.wait_in_group(group, reply_at_once).await
    }

    /// Each step is committed before the next, so no batch and no stall grows with the group.
    pub async fn delete_group(self, group: &StrBytes) -> Outcome<()> {
        loop {
            let doomed = group.clone();
            let deleted =
                self.change_group(group, move |groups, step| Ok(groups.delete(&doomed, step)?));
            if deleted.await.map_err(|refusal| refusal.0)? {
                return Ok(());
            }
        }
    }

    /// Runs a step, and unless that fails, waits until the share coordinators have done their part.
    pub async fn change_group<T, F>(self, group: &str, run: F) -> Result<T, Explained>
    where
        T: Send + 'static,
        F: FnOnce(&mut GroupCoordinator, &mut Step) -> Result<T, Explained> + Send + 'static,
    {
        let id = group.to_owned();
        let change = async move |host: Rc<Host<GroupCoordinator>>| {
            let mut result = Err(ResponseError::NotCoordinator.into());
            let done = host.ask(|groups, ticket, step| {
                result = run(groups, step);
                match result {
                    Ok(_) => groups.await_states(&id, ticket, step),
                    Err(_) => step.reply(ticket, Ok(().into())),
                }
            });
            done.await?.map(|_| result)
        };
        self.with_host(self.group_partition(group)?, change).await?
    }

    /// Like [`Self::with_group`], for a result that is no [`Answer`].
    pub async fn in_group<T, F>(self, group: &str, run: F) -> Outcome<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut GroupCoordinator, &mut Step) -> T + Send + 'static,
    {
        let commit =
            async move |host: Rc<Host<GroupCoordinator>>| host.commit(run, Ok(().into())).await;
        self.with_host(self.group_partition(group)?, commit).await
    }

    /// Like [`Self::with_group`], for a request that a later step may answer.
    pub async fn wait_in_group<T, F>(self, group: &str, run: F) -> Outcome<T>
    where
        T: TryFrom<Answer, Error = ResponseError>,
        F: FnOnce(&mut GroupCoordinator, Ticket, &mut Step) + Send + 'static,
    {
        self.coordinate(self.group_partition(group)?, run).await??.try_into()
    }

    fn group_partition(self, group: &str) -> Outcome<i32> {
        let partitions =
            self.shard.view().image.topic_named(groups::TOPIC).map(|it| it.partitions.len());
        partitions
            .and_then(|count| partition_for(group, count))
            .ok_or(ResponseError::NotCoordinator)
    }
}
