//! Fetches from one leader, and accepts every record with the next request, as Java does.

use std::collections::BTreeSet;
use std::sync::MutexGuard;

use anyhow::{Error, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use tokio::time::sleep;
use uuid::Uuid;

use super::super::deliveries::Deliveries;
use super::super::reader::{PAUSE_POLL, SLICE};
use super::ShareConsumer;
use super::acknowledgements::Acknowledgements;
use super::session::{Owed, Session};
use crate::clock::{self, MILLISECOND, Nanos};
use crate::kafka::batch::Batch;
use crate::kafka::connection::{Connection, Unsupported};
use crate::kafka::{check, millis};
use crate::measure::ledger::Ledger;
use crate::measure::observation::{Cause, Observation};

const FIRST_VERSION_WITH_ACQUIRE_MODE: i16 = 2;

impl ShareConsumer<'_> {
    /// A session ends with its connection, and the broker releases what it had acquired.
    pub(super) async fn follow(&self, broker: i32) -> i32 {
        use ResponseError::{GroupAuthorizationFailed, UnsupportedVersion};
        if let Err(error) = self.fetch_while_leading(broker).await {
            let is_refused =
                matches!(error.downcast_ref(), Some(GroupAuthorizationFailed | UnsupportedVersion));
            if is_refused || error.is::<Unsupported>() {
                self.context.fail(&error);
            }
            self.context.note(format!("share fetch from broker {broker}: {error:#}"));
            self.context.doubt_leaders();
            sleep(self.settings.network.reconnect_backoff).await;
        }
        broker
    }

    async fn fetch_while_leading(&self, broker: i32) -> Result<()> {
        let (connection, network) = (self.connect(broker).await?, &self.settings.network);
        let (mut session, mut owed) = (Session::default(), Owed::new());
        loop {
            let is_led = |partition: &usize| self.leader_of(*partition) == Some(broker);
            let wanted =
                BTreeSet::from_iter(self.assignment.borrow().iter().copied().filter(is_led));
            // Locks must not be held through a pause.
            if wanted.is_empty() || self.context.plan.is_paused() {
                self.close(&connection, session, owed).await?;
                while self.context.plan.is_paused() && !self.is_leaving.get() {
                    sleep(PAUSE_POLL).await;
                }
                return Ok(());
            }
            let request = self.complete(session.fetch(self.topic_id(), wanted, &owed));
            let (sent, patience) =
                (clock::now(), network.request_timeout + self.settings.fetch_max_wait);
            let reply = connection.call(&request, patience).await.inspect_err(|_| {
                for partition in session.partitions.iter().chain(owed.keys()) {
                    self.ledger(*partition).share().note_unanswered_fetch(clock::now());
                }
            })?;
            check(reply.error_code)?;
            self.learn_from(broker, &reply);
            let answers = || reply.responses.iter().flat_map(|topic| &topic.partitions);
            self.settle(owed, answers().map(|it| (it.partition_index, it.acknowledge_error_code)));
            owed = self.take_in(broker, answers(), sent).await;
            self.note_empty(&session, &reply, sent);
            let is_stuck = |it: &PartitionData| {
                it.error_code != 0 && self.known(it.partition_index).is_some_and(|it| is_led(&it))
            };
            if owed.is_empty() && answers().any(is_stuck) {
                // Nothing came but errors, and asking again at once would bring the same.
                sleep(network.retry_backoff).await;
            }
        }
    }

    async fn connect(&self, broker: i32) -> Result<Connection> {
        let address = self.context.cluster.address_of(broker)?;
        let connection = Connection::open(&address, &self.settings.network).await?;
        let version = connection.version::<ShareFetchRequest>()?;
        if self.share.is_record_limit && version < FIRST_VERSION_WITH_ACQUIRE_MODE {
            let reason = format!("broker {broker} does not serve share.acquire.mode=record_limit");
            return Err(Error::new(ResponseError::UnsupportedVersion).context(reason));
        }
        Ok(connection)
    }

    fn complete(&self, request: ShareFetchRequest) -> ShareFetchRequest {
        request
            .with_group_id(Some(self.group_id.clone()))
            .with_member_id(Some(self.member_id.clone()))
            .with_max_wait_ms(millis(self.settings.fetch_max_wait))
            .with_min_bytes(self.settings.fetch_min_bytes)
            .with_max_bytes(self.settings.fetch_max_bytes)
            .with_max_records(self.share.max_records)
            .with_batch_size(self.share.max_records)
            .with_share_acquire_mode(self.share.is_record_limit.into())
    }

    async fn close(&self, connection: &Connection, session: Session, owed: Owed) -> Result<()> {
        if !session.is_open() {
            return Ok(());
        }
        let request = session
            .close(self.topic_id(), &owed)
            .with_group_id(Some(self.group_id.clone()))
            .with_member_id(Some(self.member_id.clone()));
        let reply = connection.call(&request, self.settings.network.request_timeout).await?;
        check(reply.error_code)?;
        let answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
        self.settle(owed, answers.map(|it| (it.partition_index, it.error_code)));
        Ok(())
    }

    /// Takes the throttle, the errors and the new leaders that a reply names.
    fn learn_from(&self, broker: i32, reply: &ShareFetchResponse) {
        let Self { context, member, .. } = *self;
        if let delay_ms @ 1.. = reply.throttle_time_ms {
            let (now, delay) = (clock::now(), delay_ms as u64 * MILLISECOND);
            let muted = Observation::new(Cause::Quota, Some(broker), now, now + delay);
            context.plan.observe(muted.of_consumers());
        }
        for node in &reply.node_endpoints {
            context.cluster.learn_broker(node.node_id.0, &node.host, node.port);
        }
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            let (Err(error), Some(partition)) =
                (check(data.error_code), self.known(data.partition_index))
            else {
                continue;
            };
            context.note(format!("share fetch: {error}"));
            context.doubt_leaders();
            let (leader, epoch) = (data.current_leader.leader_id, data.current_leader.leader_epoch);
            if context.cluster.learn_leader((member.topic, partition), leader, epoch) {
                context.leaders.send_replace(());
            }
        }
    }

    /// Enters the acceptances that are confirmed. `answers` are partitions with their error codes.
    fn settle(&self, mut sent: Owed, answers: impl Iterator<Item = (i32, i16)>) {
        for (partition, code) in answers.map(|(index, code)| (index as usize, code)) {
            let Some(sent) = sent.remove(&partition) else { continue };
            if let Err(error) = check(code) {
                self.context.note(format!("acknowledgement: {error}"));
                continue;
            }
            let (mut ledger, now) = (self.ledger(partition), clock::now());
            for offsets in sent.accepted() {
                ledger.share().confirm(offsets.start as u64..offsets.end as u64, now);
            }
            for (due, count) in sent.dues() {
                self.context.slot(*due).counts.accepted += count;
            }
        }
        if !sent.is_empty() {
            self.context.note("acknowledgement: the reply has no answer to it".into());
        }
    }

    /// Delivers the acquired records of a fetch that was sent at `sent`.
    async fn take_in(
        &self,
        broker: i32,
        answers: impl Iterator<Item = &PartitionData>,
        sent: Nanos,
    ) -> Owed {
        let (mut all, mut bytes, mut resumed) = (Owed::new(), 0, clock::now());
        for data in answers.filter(|data| data.error_code == 0) {
            let mut owed = Acknowledgements::for_acquired(&data.acquired_records);
            let Some(partition) = self.known(data.partition_index).filter(|_| !owed.is_empty())
            else {
                continue;
            };
            let mut records = data.records.as_deref().unwrap_or_default();
            bytes += records.len() as u64;
            while let Some(batch) = Batch::take(&mut records) {
                if clock::now() > resumed + SLICE {
                    self.context.give_way().await;
                    resumed = clock::now();
                }
                if owed.has_acquired_any_of(batch.base_offset()..batch.next_offset())
                    && let Err(error) = self.read(partition, &batch, sent, &mut owed)
                {
                    self.context.note(format!("share fetch: {error:#}"));
                }
            }
            all.insert(partition, owed);
        }
        if bytes > 0 {
            self.context.traffic(clock::now()).brokers.entry(broker).or_default().fetched += bytes;
        }
        all
    }

    /// A record that cannot be read is acknowledged as a gap, and so comes out as lost.
    fn read(
        &self,
        partition: usize,
        batch: &Batch,
        sent: Nanos,
        owed: &mut Acknowledgements,
    ) -> Result<()> {
        ensure!(!self.settings.check_crcs || batch.is_intact(), "a batch has a wrong checksum");
        let mut ledger = self.ledger(partition);
        let mut deliveries = Deliveries::begin(self.context);
        let (now, grid) = (deliveries.now, self.context.grid());
        let visited = batch.visit(&mut self.scratch.borrow_mut(), |offset, value| {
            if !owed.accept(offset) {
                return;
            }
            let is_first = ledger.share().deliver(offset as u64, now);
            let judge = |stamp: &_| ledger.read_shared(offset as u64, is_first, stamp, sent);
            if let Some(due) = deliveries.add(value, judge) {
                owed.count(due, grid);
            }
        });
        deliveries.finish().and(visited)
    }

    /// Only what a broker lacks after the load tells of loss, so until then this costs nothing.
    fn note_empty(&self, session: &Session, reply: &ShareFetchResponse, sent: Nanos) {
        let mut answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
        if sent >= self.context.plan.end()
            && answers.all(|it| it.error_code == 0 && it.acquired_records.is_empty())
        {
            let lock_duration = reply.acquisition_lock_timeout_ms.max(0) as u64 * MILLISECOND;
            for partition in &session.partitions {
                self.ledger(*partition).share().note_empty_fetch(sent, lock_duration);
            }
        }
    }

    /// The partition that a reply names, if the topic has it.
    fn known(&self, index: i32) -> Option<usize> {
        Some(index as usize).filter(|partition| *partition < self.topic.shapes.len())
    }

    fn topic_id(&self) -> Uuid {
        self.context.cluster.view().topics[self.member.topic].id
    }

    fn ledger(&self, partition: usize) -> MutexGuard<'_, Ledger> {
        self.topic.accounts[partition].ledger(self.member.subscription)
    }
}
