//! A member of a share group: it keeps its membership, and a share session with each leader.

mod acknowledgements;
mod fetch;
mod session;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{GroupId, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Context, Member};
use crate::input::clients::ConsumerSettings;
use crate::input::share::ShareSettings;
use crate::kafka::admin::is_passing;
use crate::kafka::coordinator::{Coordinator, Kind};
use crate::kafka::{explain, text};
use crate::plan::Topic;
use crate::plan::roster::Holding;

const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;

pub struct ShareConsumer<'a> {
    context: &'a Context,
    settings: &'a ConsumerSettings,
    share: &'a ShareSettings,
    topic: &'a Topic,
    member: Member,
    group_id: GroupId,
    member_id: StrBytes,
    epoch: Cell<i32>,
    coordinator: Coordinator,
    assignment: RefCell<BTreeSet<usize>>,
    assigned: Notify,
    is_leaving: Cell<bool>,
    scratch: RefCell<Vec<u8>>,
}

impl<'a> ShareConsumer<'a> {
    pub fn new(context: &'a Context, member: Member, share: &'a ShareSettings) -> Self {
        let topic = &context.plan.topics[member.topic];
        let group_id = topic.group_id(member.subscription);
        Self {
            context,
            settings: &context.plan.clients.consumer,
            share,
            topic,
            member,
            coordinator: Coordinator::of(Kind::Group, group_id.0.clone()),
            group_id,
            member_id: text(&java_text(Uuid::new_v4())),
            epoch: Cell::new(JOINING_EPOCH),
            assignment: RefCell::default(),
            assigned: Notify::new(),
            is_leaving: Cell::new(false),
            scratch: RefCell::default(),
        }
    }

    /// Consumes until the sender of `leave` is dropped.
    pub async fn run(&self, leave: oneshot::Receiver<()>) {
        let mut fetching = pin!(self.follow_leaders());
        tokio::select! {
            () = &mut fetching => {}
            error = self.take_part() => {
                self.context.fail(&error.context("a consumer lost its share group"))
            }
            _ = leave => {}
        }
        // As in Java, the fetches under way are awaited, and the sessions closed before it leaves.
        self.is_leaving.set(true);
        self.assign(BTreeSet::new());
        fetching.await;
        self.report(None);
        if let Err(error) = self.beat(self.heartbeat().with_member_epoch(LEAVING_EPOCH)).await {
            self.context.note(format!("leaving a share group: {error:#}"));
        }
    }

    /// Keeps a session with each leader of an assigned partition. Ends once it is leaving.
    async fn follow_leaders(&self) {
        let mut leaders = self.context.leaders.subscribe();
        let (mut followed, mut sessions) = (BTreeSet::new(), FuturesUnordered::new());
        while !(self.is_leaving.get() && sessions.is_empty()) {
            for partition in self.assignment.borrow().iter() {
                match self.leader_of(*partition) {
                    Some(broker) if followed.insert(broker) => sessions.push(self.follow(broker)),
                    Some(_) => {}
                    None => self.context.doubt_leaders(),
                }
            }
            tokio::select! {
                Some(broker) = sessions.next() => drop(followed.remove(&broker)),
                _ = leaders.changed() => {}
                () = self.assigned.notified() => {}
            }
        }
    }

    fn leader_of(&self, partition: usize) -> Option<i32> {
        self.context.cluster.view().partition((self.member.topic, partition)).leader
    }

    fn assign(&self, partitions: BTreeSet<usize>) {
        self.assignment.replace(partitions);
        self.assigned.notify_one();
    }

    /// Returns only an error that trying again cannot cure.
    async fn take_part(&self) -> Error {
        use ResponseError::{FencedMemberEpoch, UnknownMemberId, UnsupportedVersion};
        loop {
            let Err(error) = self.keep_beating().await;
            if let Some(FencedMemberEpoch | UnknownMemberId) = error.downcast_ref() {
                self.epoch.set(JOINING_EPOCH);
                self.assign(BTreeSet::new());
                self.report(None);
            } else if let Some(UnsupportedVersion) = error.downcast_ref() {
                return error.context("the cluster's feature share.version is off");
            } else if !is_passing(&error) {
                return error;
            }
            self.coordinator.learn_from(&error);
            sleep(self.settings.network.retry_backoff).await;
        }
    }

    async fn keep_beating(&self) -> Result<Infallible> {
        // Only the first after a failure says everything.
        let mut request = self
            .heartbeat()
            .with_rack_id(self.settings.rack.as_deref().map(text))
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]));
        loop {
            let reply = self.beat(request).await?;
            self.epoch.set(reply.member_epoch);
            if let Some(assignment) = reply.assignment {
                let all = assignment.topic_partitions.into_iter().flat_map(|it| it.partitions);
                let valid = all.map(|it| it as usize).filter(|it| *it < self.topic.shapes.len());
                self.assign(valid.collect());
            }
            let partitions = self.assignment.borrow().len();
            self.report(Some(Holding { generation: reply.member_epoch, partitions }));
            sleep(Duration::from_millis(reply.heartbeat_interval_ms.max(1) as u64)).await;
            request = self.heartbeat();
        }
    }

    fn heartbeat(&self) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group_id.clone())
            .with_member_id(self.member_id.clone())
            .with_member_epoch(self.epoch.get())
    }

    async fn beat(
        &self,
        request: ShareGroupHeartbeatRequest,
    ) -> Result<ShareGroupHeartbeatResponse> {
        let network = &self.settings.network;
        let connection = self.coordinator.connect(&self.context.cluster, network).await?;
        let reply = connection.call(&request, network.request_timeout).await?;
        explain(reply.error_code, &reply.error_message)?;
        Ok(reply)
    }

    fn report(&self, holding: Option<Holding>) {
        self.topic.rosters[self.member.subscription].report(self.member.number, holding);
    }
}

/// In URL-safe base 64, as Java writes the id of a member.
fn java_text(id: Uuid) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let digit = |place: u32| DIGITS[(id.as_u128() << (6 * place) >> 122) as usize] as char;
    (0..22).map(digit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_id_is_written_as_java_writes_it() {
        assert_eq!(java_text(Uuid::from_u128(1)), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!(java_text(Uuid::from_bytes(*b"kring-fault-test")), "a3JpbmctZmF1bHQtdGVzdA");
    }
}
