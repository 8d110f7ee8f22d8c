//! A fetch's visit to one partition: it chooses records, finds them in the log, and acquires them.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_rules::share::{Arrival, Wanted};
use kring_runtime as runtime;
use kring_wire::BatchHeader;
use kring_wire::ids::Offset;

use super::partition::{GroupPartition, Terms};
use super::{ShareFetch, ShareMember, SharePart};
use crate::shard::fetch::Interest;
use crate::shard::{Partition, Shard, Timers};

/// What a fetch knows of a partition from one visit to the next.
pub(super) struct Visit {
    serial: u64,
    arrival: Arrival,
    pub interest: Option<Arc<Interest>>,
    /// It may have changed since the last visit.
    pub is_due: bool,
    /// What was available then.
    pub bytes: usize,
}

/// What is left of a fetch's limits, from one partition to the next.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub fetch: ShareFetch,
    pub has_records: bool,
    /// It only wants to know how much there is.
    pub is_measuring: bool,
}

impl Visit {
    pub fn new(group: &GroupPartition, arrival: Arrival) -> Self {
        Self { serial: group.serial, arrival, interest: None, is_due: true, bytes: 0 }
    }
}

impl Shard {
    /// A part has no visit afterwards if it has failed, or its group's partition is unloaded.
    pub(super) async fn visit(
        self: &Rc<Self>,
        member: &ShareMember,
        part: &mut SharePart,
        room: &mut Room,
    ) {
        let Some(mut visit) = part.visit.take_if(|visit| visit.is_due) else { return };
        (visit.is_due, visit.bytes) = (false, 0);
        let outcome = async {
            let partition = self.partition(part.id)?;
            partition.leading_epoch()?;
            let group =
                partition.share_groups.get(&member.group).filter(|it| it.serial == visit.serial);
            let Some(group) = group else { return Ok(None) };
            let mut taking =
                Taking { partition: &partition, group: &group, member, visit: &mut visit, room };
            taking.run(part).await.inspect_err(|_| group.wake_fetches()).map(Some)
        };
        match outcome.await {
            Ok(visited) => part.visit = visited.map(|()| visit),
            Err(error) => part.fetched = Err(error),
        }
    }
}

struct Taking<'a> {
    partition: &'a Rc<Partition>,
    group: &'a GroupPartition,
    member: &'a ShareMember,
    visit: &'a mut Visit,
    room: &'a mut Room,
}

impl Taking<'_> {
    async fn run(&mut self, part: &mut SharePart) -> Result<(), ResponseError> {
        let group = self.group;
        let _turn = group.acquiring.lock().await;
        while self.room.fetch.demand.max_records > 0 && !self.member.has_left() {
            let terms = group.terms(self.partition);
            let Some(wanted) = self.choose(&terms) else { return Ok(()) };
            let max_bytes = self.room.fetch.max_bytes;
            let batches = self.partition.headers(wanted.offsets.clone(), max_bytes).await?;
            if self.skip_what_is_absent(wanted.offsets.start, &batches, &terms).await? {
                runtime::yield_if_needed().await;
                continue;
            }
            let batches =
                &batches[..batches.partition_point(|it| it.next_offset() <= terms.visible_end)];
            self.visit.bytes = batches.iter().map(|batch| batch.size).sum();
            if batches.is_empty() || self.room.is_measuring {
                // No wait makes a reply larger that already leaves records out.
                if batches.last().is_some_and(|last| last.next_offset() < terms.visible_end) {
                    self.visit.bytes = self.room.fetch.min_bytes;
                }
                self.watch();
                return Ok(());
            }
            if self.visit.bytes <= max_bytes || !self.room.has_records {
                self.acquire(part, wanted, batches, &terms).await?;
            }
            break;
        }
        // The next fetch in line gets what is left.
        group.wake_fetches();
        if part.acquired.is_empty() {
            self.watch();
        }
        Ok(())
    }

    /// Without a choice, the fetch is in line.
    fn choose(&self, terms: &Terms) -> Option<Wanted> {
        let (arrival, log_start) = (self.visit.arrival, self.partition.log().start());
        let choice = self.group.change(|state| {
            state.follow_log_start(log_start);
            let wanted = state.wanted(self.room.fetch.demand, terms.visible_end, &terms.limits)?;
            if !state.may_deliver(arrival, wanted.offsets.start) {
                state.request_write(arrival);
                return None;
            }
            Some(wanted)
        });
        let choice = choice.flatten();
        if choice.is_none() || self.room.is_measuring {
            self.watch();
        }
        choice
    }

    fn watch(&self) {
        let line =
            if self.room.fetch.min_bytes > 1 { &self.group.choosy } else { &self.group.queue };
        self.visit.interest.iter().for_each(|interest| line.watch(interest));
    }

    /// Archives the offsets that have nothing for a member, and says whether there were any. A client
    /// that acquired only a marker might never acknowledge it, and so hold up its group.
    async fn skip_what_is_absent(
        &self,
        from: Offset,
        batches: &[BatchHeader],
        terms: &Terms,
    ) -> Result<bool, ResponseError> {
        let Some((first, last)) = batches.first().zip(batches.last()) else { return Ok(false) };
        let skip = |offsets| self.group.change(|state| state.skip(offsets)) == Some(true);
        let gap = from..first.base_offset.min(terms.visible_end);
        let mut has_skipped = !gap.is_empty() && skip(gap);

        let aborted = match terms.reads_committed {
            true => self.partition.log().producers().aborted_within(from, last.next_offset()),
            false => Vec::new(),
        };
        let is_aborted = |batch: &BatchHeader| {
            let mut of_producer = aborted.iter().filter(|it| it.producer == batch.producer_id);
            batch.is_transactional()
                && of_producer.any(|it| (it.first..it.marker).contains(&batch.base_offset))
        };
        for batch in batches.iter().take_while(|batch| batch.next_offset() <= terms.visible_end) {
            let offsets = batch.base_offset..batch.next_offset();
            if (batch.is_control() || batch.record_count == 0 || is_aborted(batch))
                && self.group.look(|state| state.has_available(offsets.clone())) == Some(true)
            {
                // No client gets to check this batch, and a flipped bit may be why it looks so.
                runtime::boxed(|| self.partition.check_batch(offsets.clone())).await?;
                has_skipped |= skip(offsets);
            }
        }
        Ok(has_skipped)
    }

    /// The records are found first, so that a failed read costs them no delivery.
    async fn acquire(
        &mut self,
        part: &mut SharePart,
        wanted: Wanted,
        batches: &[BatchHeader],
        terms: &Terms,
    ) -> Result<(), ResponseError> {
        let (mut ends, room) =
            (Vec::from_iter(batches.iter().map(BatchHeader::next_offset)), &mut self.room);
        let offsets = wanted.offsets.start..ends[ends.len() - 1];
        let records = match self
            .partition
            .read_for_share(self.group.epoch, offsets, self.visit.bytes)
            .await
        {
            // The log's start has moved, which wakes the fetches again.
            Err(ResponseError::OffsetOutOfRange) => return Ok(()),
            records => records?,
        };
        if self.member.has_left() || records.size == 0 {
            return Ok(());
        }
        ends.retain(|&end| end <= records.until);
        let holder = (&self.member.id, Timers::now_ms());
        let acquired =
            self.group.change(|state| state.acquire(holder, &wanted, &ends, &terms.limits));
        let Some(acquired) = acquired.filter(|acquired| !acquired.is_empty()) else {
            return Ok(());
        };
        self.group.wake_by(holder.1 + terms.limits.lock_ms);
        room.fetch.demand.max_records -=
            acquired.iter().map(|it| it.last_offset - it.first_offset + 1).sum::<i64>();
        room.fetch.max_bytes = room.fetch.max_bytes.saturating_sub(records.size);
        room.has_records = true;
        (part.records, part.acquired) = (records, acquired);
        Ok(())
    }
}
