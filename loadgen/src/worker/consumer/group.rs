//! What both group protocols share: the coordinator, and handing partitions over.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::reader::Reader;
use super::{Context, Member};
use crate::input::clients::ConsumerSettings;
use crate::kafka::admin::is_passing;
use crate::kafka::connection::Connection;
use crate::kafka::{check, cluster, text};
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
    coordinator: RefCell<Option<Rc<Connection>>>,
    /// Held while the coordinator is looked for, so that commits share one search and keep their order.
    finding: Mutex<()>,
}

impl<'a> Group<'a> {
    pub fn new(context: &'a Context, member: Member, reader: &'a Reader<'a>) -> Self {
        let topic = &context.plan.topics[member.topic];
        Self {
            context,
            settings: &context.plan.clients.consumer,
            topic,
            member,
            reader,
            id: GroupId(text(&format!("{}-group-{}", topic.name.0, member.subscription))),
            member_id: RefCell::default(),
            generation: Cell::new(0),
            coordinator: RefCell::default(),
            finding: Mutex::new(()),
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
        self.coordinator.take();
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
        let turn = self.finding.lock().await;
        let known = self.coordinator.borrow().clone().filter(|connection| connection.is_open());
        let connection = match known {
            Some(connection) => connection,
            None => self.find_coordinator().await?,
        };
        drop(turn);
        connection.call(request, patience).await
    }

    async fn find_coordinator(&self) -> Result<Rc<Connection>> {
        let found = self
            .context
            .cluster
            .ask_any(&FindCoordinatorRequest::default().with_key(self.id.0.clone()))
            .await?;
        check(found.error_code)?;
        let connection = Rc::new(
            Connection::open(&cluster::address(&found.host, found.port), &self.settings.network)
                .await?,
        );
        self.coordinator.replace(Some(connection.clone()));
        Ok(connection)
    }

    /// Waits out an error that may pass, and gives back any other.
    pub(super) async fn endure(&self, error: Error) -> Result<()> {
        if !is_passing(&error) {
            return Err(error);
        }
        if let Some(ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable) =
            error.downcast_ref()
        {
            self.coordinator.take();
        }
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
        self.commit(self.reader.revoke_except(kept)).await;
    }

    /// Keeps the partitions that the topic has.
    pub(super) fn valid(&self, partitions: impl Iterator<Item = i32>) -> Vec<usize> {
        partitions
            .map(|partition| partition as usize)
            .filter(|partition| *partition < self.topic.shapes.len())
            .collect()
    }

    fn report(&self, holding: Option<Holding>) {
        self.topic.rosters[self.member.subscription].report(self.member.number, holding);
    }
}
