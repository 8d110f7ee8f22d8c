//! Which records a fetch gets.

use std::ops::Range;

use kafka_protocol::messages::share_fetch_response::AcquiredRecords;
use kring_wire::ids::Offset;

use super::{Limits, Lock, Member, Record, SharePartition, count};

/// The most offsets that a fetch gets beyond those it wanted, to finish their batch.
const MAX_EXCESS: i64 = 1 << 16;

/// What a fetch asks of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub max_records: i64,
    /// New records are listed in ranges of at least this many.
    pub batch_size: i64,
    /// `max_records` holds even in the middle of a batch.
    pub is_exact: bool,
}

/// Begins and ends with offsets that are available.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub offsets: Range<Offset>,
    /// How many of them are.
    pub count: i64,
    /// The rest of the last one's batch may not come with them.
    is_exact: bool,
    batch_size: i64,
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
        Some(if is_last_try {
            1
        } else {
            ((record.batch.end - record.batch.start) >> (excess + 1).min(63)).max(1)
        })
    }
}

impl Demand {
    pub const ONE: Self = Self { max_records: 1, batch_size: 1, is_exact: true };
}

impl SharePartition {
    /// The first offsets below `visible_end` that may be acquired.
    pub fn wanted(&self, demand: Demand, visible_end: Offset, limits: &Limits) -> Option<Wanted> {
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
            if found >= demand.max_records || found > 0 && company.is_some() {
                break;
            }
            let comes_whole = record.deliveries > 0 && !demand.is_exact;
            let room = if comes_whole { i64::MAX } else { demand.max_records - found };
            let more = (offsets.end - offsets.start).min(room).min(company.unwrap_or(i64::MAX));
            let is_exact = demand.is_exact || company.is_some();
            let batch_size = if is_exact { i64::MAX } else { demand.batch_size };
            let offsets = first..offsets.start + more;
            wanted = Some(Wanted { offsets, count: found + more, is_exact, batch_size });
            if company.is_some() {
                break;
            }
        }
        wanted
    }

    /// Locks what is `wanted` and still available, of the producers' batches that end at `batch_ends`.
    pub fn acquire(
        &mut self,
        (member, now_ms): (&Member, u64),
        wanted: &Wanted,
        batch_ends: &[Offset],
        limits: &Limits,
    ) -> Acquired {
        let Some(&read_end) = batch_ends.last() else { return Vec::new() };
        let read_end = read_end.min(wanted.offsets.end + MAX_EXCESS);
        let until = if wanted.is_exact { read_end.min(wanted.offsets.end) } else { read_end };
        let end = self.records.end();
        if until > end && end - self.start() < limits.max_in_flight {
            self.admit(read_end, batch_ends, wanted.batch_size);
        }

        let available =
            self.records.within(wanted.offsets.start..until).filter(|it| it.1.is_available());
        let may_come = |(place, (_, record)): &(usize, (_, &Record))| {
            *place == 0 || limits.company_of(record).is_none()
        };
        let taken = available.enumerate().take_while(may_come);
        let taken = Vec::from_iter(
            taken.map(|(_, (offsets, it))| (offsets, it.deliveries.saturating_add(1))),
        );

        let lock = Lock { member: Member::clone(member), until_ms: now_ms + limits.lock_ms };
        let acquire = |(offsets, deliveries): (Range<Offset>, i16)| {
            self.tally.acquired += count(&offsets);
            self.records.update(offsets.clone(), |record| {
                (record.deliveries, record.lock) = (deliveries, Some(lock.clone()));
                if record.batch.is_empty() {
                    record.batch = offsets.clone();
                }
            });
            AcquiredRecords::default()
                .with_first_offset(offsets.start.0)
                .with_last_offset(offsets.end.0 - 1)
                .with_delivery_count(deliveries)
        };
        taken.into_iter().map(acquire).collect()
    }

    /// Takes new records in, as ranges of at least `batch_size` that end where a batch does.
    fn admit(&mut self, until: Offset, batch_ends: &[Offset], batch_size: i64) {
        for end in batch_ends.iter().copied().filter(|&end| end < until).chain([until]) {
            let first = self.records.end();
            if end - first >= batch_size || end == until {
                self.records.extend_to(end, Record { batch: first..end, ..Record::NEW });
            }
        }
    }
}
