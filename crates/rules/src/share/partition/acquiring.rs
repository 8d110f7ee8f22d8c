//! Which records a fetch gets.

use std::ops::Range;

use kafka_protocol::messages::share_fetch_response::AcquiredRecords;
use kring_wire::ids::Offset;

use super::{Limits, Lock, Member, Record, SharePartition, count};

/// The most offsets that a fetch gets beyond those it wanted, to finish their batch.
const MAX_EXCESS: i64 = 1 << 16;

/// Begins and ends with offsets that are available.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub offsets: Range<Offset>,
    /// How many of them are.
    pub count: i64,
    /// The rest of the last one's batch may not come with them.
    pub is_exact: bool,
}

pub type Acquired = Vec<AcquiredRecords>;

impl Limits {
    /// A record that has failed this often may be what crashes its consumers. So it is delivered in
    /// ever smaller company, and its neighbours do not reach the delivery limit with it.
    fn isolation_from(&self) -> i16 {
        ((self.max_deliveries + 1) / 2).max(2)
    }

    /// How many such records may be delivered together, if that is limited.
    fn company_of(&self, record: &Record) -> Option<i64> {
        let excess = u32::try_from(record.deliveries - self.isolation_from()).ok()?;
        let is_last_try = record.deliveries >= self.max_deliveries - 1;
        Some(if is_last_try { 1 } else { (record.batch_size >> (excess + 1).min(63)).max(1) })
    }
}

impl Wanted {
    /// What to acquire of batches that end at `until`.
    pub fn up_to(&self, until: Offset) -> Range<Offset> {
        let excess = if self.is_exact { 0 } else { MAX_EXCESS };
        self.offsets.start..until.min(self.offsets.end + excess)
    }
}

impl SharePartition {
    /// The first `max_records` offsets below `visible_end` that may be acquired.
    pub fn wanted(&self, max_records: i64, visible_end: Offset, limits: &Limits) -> Option<Wanted> {
        let (start, end) = (self.start(), self.records.end());
        let window_end = Offset(start.0.saturating_add(limits.max_in_flight));
        let new = Record::NEW;
        let released = self.records.within(start..visible_end).filter(|(_, it)| it.is_available());
        let new = Some((end..window_end.min(visible_end), &new)).filter(|(it, _)| !it.is_empty());

        let mut wanted: Option<Wanted> = None;
        for (offsets, record) in released.chain(new) {
            let (first, found) =
                wanted.as_ref().map_or((offsets.start, 0), |it| (it.offsets.start, it.count));
            let company = limits.company_of(record);
            if found >= max_records || found > 0 && company.is_some() {
                break;
            }
            let more = (offsets.end - offsets.start).min(max_records - found);
            let more = company.map_or(more, |company| company.min(more));
            let (offsets, is_exact) = (first..offsets.start + more, company.is_some());
            wanted = Some(Wanted { offsets, count: found + more, is_exact });
            if is_exact {
                break;
            }
        }
        wanted
    }

    /// Locks what is available of `offsets`. New records are listed in ranges of at least
    /// `batch_size`, which end at `batch_ends`, the ends of their producers' batches.
    pub fn acquire(
        &mut self,
        (member, now_ms): (&Member, u64),
        offsets: Range<Offset>,
        (batch_size, batch_ends): (i64, impl Iterator<Item = Offset>),
        limits: &Limits,
    ) -> Acquired {
        let mut taken: Vec<(Range<Offset>, i16)> = Vec::new();
        let mut has_room = self.records.end() - self.start() < limits.max_in_flight;
        for (run, record) in self.records.within(offsets.clone()).filter(|it| it.1.is_available()) {
            if !taken.is_empty() && limits.company_of(record).is_some() {
                has_room = false;
                break;
            }
            taken.push((run, record.deliveries.saturating_add(1)));
        }
        let mut first = self.records.end();
        for end in batch_ends.filter(|&end| end < offsets.end).chain([offsets.end]) {
            if has_room && end > first && (end - first >= batch_size || end == offsets.end) {
                taken.push((std::mem::replace(&mut first, end)..end, 1));
            }
        }

        let lock = Lock { member: Member::clone(member), until_ms: now_ms + limits.lock_ms };
        let acquire = |(offsets, deliveries): (Range<Offset>, i16)| {
            self.tally.acquired += count(&offsets);
            self.records.extend_to(offsets.end, Record::NEW);
            self.records.update(offsets.clone(), |record| {
                if record.deliveries == 0 {
                    record.batch_size = offsets.end - offsets.start;
                }
                (record.deliveries, record.lock) = (deliveries, Some(lock.clone()));
            });
            AcquiredRecords::default()
                .with_first_offset(offsets.start.0)
                .with_last_offset(offsets.end.0 - 1)
                .with_delivery_count(deliveries)
        };
        taken.into_iter().map(acquire).collect()
    }
}
