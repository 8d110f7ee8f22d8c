//! The group coordinator on its shard, and the way to it from any other.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use kring_rules::coordinator::Ticket;
use kring_rules::coordinator::partitioner::partition_for;
use kring_rules::groups::{self, Answer, GroupCoordinator, Outcome, Rebalance, Settings, Step};
use kring_rules::metadata::Image;
use kring_wire::ids::LeaderEpoch;

use super::{Coordinators, Host, Hosted};
use crate::shard::Shard;

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = groups::TOPIC;

    fn create(shard: &Shard, _index: i32, _epoch: LeaderEpoch) -> Self {
        Self::new(Settings::from(&*shard.config()), shard.image(), fastrand::u64(..))
    }

    fn on_image(&mut self, image: &Arc<Image>, step: &mut Step) {
        self.follow(Arc::clone(image), step);
    }

    fn carry_out(host: &Rc<Host<Self>>, rebalance: Rebalance) {
        host.shard().counters.rebalances[rebalance as usize].add(1);
    }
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
            if self.with_group(group, move |groups, step| groups.delete(&doomed, step)).await? {
                return Ok(());
            }
        }
    }

    /// Like [`Self::with_group`], for a request that a later step may answer.
    pub async fn wait_in_group<T, F>(self, group: &str, run: F) -> Outcome<T>
    where
        T: TryFrom<Answer, Error = ResponseError>,
        F: FnOnce(&mut GroupCoordinator, Ticket, &mut Step) + Send + 'static,
    {
        let partitions =
            self.shard.view().image.topic_named(groups::TOPIC).map(|it| it.partitions.len());
        let index = partitions.and_then(|count| partition_for(group, count));
        self.coordinate(index.ok_or(ResponseError::NotCoordinator)?, run).await??.try_into()
    }
}
