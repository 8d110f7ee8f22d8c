//! What a member says of the records that it has acquired.

use std::ops::Range;

use kafka_protocol::ResponseError::{InvalidRecordState, InvalidRequest};
use kring_wire::ids::Offset;

use super::{Limits, SharePartition, count};
use crate::share::{Delivery, Refusal};

#[derive(Clone, Debug, PartialEq)]
pub struct Acknowledgement {
    offsets: Range<Offset>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// The offset has no record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

const NOT_ACQUIRED: Refusal =
    Refusal::new(InvalidRecordState, "The member holds no lock on an offset that it acknowledges.");

impl Acknowledgement {
    /// Reads one partition's batches: each with its first offset, its last, and a type for all of
    /// them or for each. Only a request that says that it renews may do so.
    pub fn read<'a>(
        batches: impl Iterator<Item = (i64, i64, &'a [i8])>,
        renews: bool,
    ) -> Result<Vec<Self>, Refusal> {
        let invalid = |message| Err(Refusal::new(InvalidRequest, message));
        let (mut read, mut former_last) = (Vec::new(), -1);
        for (first, last, types) in batches {
            if !(former_last.max(0)..=last).contains(&first) || last == i64::MAX {
                return invalid("The acknowledged offsets are not in ascending order.");
            }
            let (mut next, each) =
                (Offset(first), if types.len() == 1 { last - first + 1 } else { 1 });
            if types.len() as i64 * each != last - first + 1 {
                return invalid("A batch needs one acknowledgement type, or one for each offset.");
            }
            for equal in types.chunk_by(i8::eq) {
                let kind = match equal[0] {
                    0 => Kind::Gap,
                    1 => Kind::Accept,
                    2 => Kind::Release,
                    3 => Kind::Reject,
                    4 if renews => Kind::Renew,
                    _ => {
                        return invalid(
                            "An acknowledgement type is unknown, or not of this request.",
                        );
                    }
                };
                let end = next + equal.len() as i64 * each;
                read.push(Self { offsets: std::mem::replace(&mut next, end)..end, kind });
            }
            former_last = last;
        }
        Ok(read)
    }
}

impl SharePartition {
    /// All take effect or none. Those before the start are past changing, and succeed.
    pub fn acknowledge(
        &mut self,
        (member, now_ms): (&str, u64),
        acknowledgements: &[Acknowledgement],
        limits: &Limits,
    ) -> Result<(), Refusal> {
        let start = self.start();
        let current = || acknowledgements.iter().filter(|it| it.offsets.end > start);
        let mut next = Offset(0);
        for acknowledgement in current() {
            self.check(member, acknowledgement, limits)?;
            if acknowledgement.offsets.start
                < std::mem::replace(&mut next, acknowledgement.offsets.end)
            {
                return Err(NOT_ACQUIRED);
            }
        }
        for Acknowledgement { offsets, kind } in current() {
            let offsets = offsets.start.max(start)..offsets.end;
            match kind {
                Kind::Gap => self.finish(offsets, Delivery::Archived),
                Kind::Accept => {
                    self.tally.accepted += count(&offsets);
                    self.finish(offsets, Delivery::Acknowledged);
                }
                Kind::Reject => {
                    self.tally.rejected += count(&offsets);
                    self.finish(offsets, Delivery::Archived);
                }
                Kind::Release => {
                    self.tally.released += count(&offsets);
                    self.release(offsets, limits);
                }
                Kind::Renew => self.records.update(offsets, |record| {
                    record.lock.iter_mut().for_each(|lock| lock.until_ms = now_ms + limits.lock_ms);
                }),
            }
        }
        Ok(())
    }

    fn check(&self, member: &str, it: &Acknowledgement, limits: &Limits) -> Result<(), Refusal> {
        if it.offsets.end > self.records.end() {
            let error = if self.records.count() == 0 { InvalidRecordState } else { InvalidRequest };
            return Err(Refusal::new(error, "An acknowledged offset is past those acquired."));
        }
        let mut locks = self.records.within(it.offsets.clone()).map(|(_, record)| &record.lock);
        if !locks.all(|lock| lock.as_ref().is_some_and(|lock| *lock.member == *member)) {
            return Err(NOT_ACQUIRED);
        }
        if it.kind == Kind::Renew && !limits.may_renew {
            return Err(Refusal::new(InvalidRecordState, "The group does not allow renewals."));
        }
        Ok(())
    }

    fn finish(&mut self, offsets: Range<Offset>, delivery: Delivery) {
        self.records.update(offsets.clone(), |record| record.finish(delivery));
        self.note_change(offsets);
    }
}
