//! What both group protocols share: the coordinator, and handing partitions over.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Error, Result};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::sleep;

use super::reader::Reader;
use super::{Context, Member};
use crate::clock;
use crate::input::clients::ConsumerSettings;
use crate::kafka::admin::is_passing;
use crate::kafka::coordinator::{Coordinator, Kind};
use crate::kafka::{check, text};
use crate::plan::Topic;
use crate::plan::roster::Holding;

pub struct Group<'a> {
    pub(super) context: &'a Context,
    pub(super) settings: &'a ConsumerSettings,
    pub(super) topic: &'a Topic,
    pub(super) member: Member,
    pub(super) reader: &'a Reader<'a>,
    pub(super) id: GroupId,
    pub(super) member_id: RefCell<StrBytes>,
    /// The classic generation, or the member's epoch.
    pub(super) generation: Cell<i32>,
    /// Of a static member.
    pub(super) instance: Option<StrBytes>,
    coordinator: Coordinator,
}

impl<'a> Group<'a> {
    pub fn new(context: &'a Context, member: Member, reader: &'a Reader<'a>) -> Self {
        let topic = &context.plan.topics[member.topic];
        let settings = &context.plan.clients.consumer;
        let id = topic.group_id(member.subscription);
        let instance = |given| text(&format!("{given}-{}", member.instance));
        Self {
            context,
            settings,
            topic,
            member,
            reader,
            id: id.clone(),
            member_id: RefCell::default(),
            generation: Cell::new(0),
            instance: settings.instance.as_ref().map(instance),
            coordinator: Coordinator::of(Kind::Group, id.0),
        }
    }

    /// Returns only an error that trying again cannot cure.
    pub async fn take_part(&self) -> Error {
        if self.settings.classic {
            self.take_part_classically().await
        } else {
            self.take_part_incrementally().await
        }
    }

    pub async fn leave(&self) {
        // A join may still be parked on the old connection.
        self.coordinator.disconnect();
        self.release_except(&[]).await;
        let left = if self.settings.classic {
            self.leave_classically().await
        } else {
            self.leave_incrementally().await
        };
        if let Err(error) = left {
            self.context.note(format!("leaving a group: {error:#}"));
        }
    }

    pub(super) async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.call_within(request, self.settings.network.request_timeout).await
    }

    pub(super) async fn call_within<R: Request>(
        &self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Response> {
        let connection = self.coordinator.connect(&self.context.cluster, &self.settings.network);
        connection.await?.call(request, patience).await
    }

    /// Waits out an error that may pass, and gives back any other.
    pub(super) async fn endure(&self, error: Error) -> Result<()> {
        if !is_passing(&error) {
            return Err(error);
        }
        self.coordinator.learn_from(&error);
        sleep(self.settings.network.retry_backoff).await;
        Ok(())
    }

    /// Begins to read those of `partitions` that are new, from the group's offsets.
    pub(super) async fn acquire(&self, partitions: &[usize]) -> Result<()> {
        let held = self.reader.positions();
        let new: Vec<i32> = partitions
            .iter()
            .filter(|one| !held.contains_key(one))
            .map(|one| *one as i32)
            .collect();
        if !new.is_empty() {
            let topic = OffsetFetchRequestTopic::default()
                .with_name(self.topic.name.clone())
                .with_partition_indexes(new);
            let reply = self
                .call(
                    &OffsetFetchRequest::default()
                        .with_group_id(self.id.clone())
                        .with_topics(Some(vec![topic])),
                )
                .await?;
            check(reply.error_code)?;
            let answers = || reply.topics.iter().flat_map(|topic| &topic.partitions);
            answers().try_for_each(|answer| check(answer.error_code))?;
            // The topic was empty when the group began, so both reset policies mean offset 0.
            let positions = answers()
                .map(|answer| (answer.partition_index as usize, answer.committed_offset.max(0)));
            self.reader.assign(positions.filter(|(partition, _)| partitions.contains(partition)));
        }
        self.report(Some(Holding {
            generation: self.generation.get(),
            partitions: self.reader.positions().len(),
        }));
        Ok(())
    }

    pub(super) async fn release_except(&self, kept: &[usize]) {
        self.report(None);
        let (positions, revoked) =
            (self.reader.revoke_except(kept), (clock::now(), self.coordinator.broker()));
        for partition in positions.keys() {
            let mut ledger = self.topic.accounts[*partition].ledger(self.member.subscription);
            ledger.revoked.get_or_insert(revoked);
        }
        self.commit(positions).await;
    }

    /// Keeps the partitions that the topic has.
    pub(super) fn valid(&self, partitions: impl Iterator<Item = i32>) -> Vec<usize> {
        partitions
            .map(|partition| partition as usize)
            .filter(|partition| *partition < self.topic.shapes.len())
            .collect()
    }

    pub(super) fn report(&self, holding: Option<Holding>) {
        self.topic.rosters[self.member.subscription].report(self.member.number, holding);
    }
}
