//! What a consumer owes the broker for the records that one fetch has acquired in one partition.

use std::ops::Range;

use kafka_protocol::messages::share_fetch_response::AcquiredRecords;

use crate::clock::Nanos;
use crate::measure::slot::Grid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// The offset has no record, as that of a transaction's marker.
    Gap = 0,
    Accept = 1,
}

#[derive(Debug, Default)]
pub struct Acknowledgements {
    /// Ascending and disjoint.
    acquired: Vec<Range<i64>>,
    /// The same, and within `acquired`.
    accepted: Vec<Range<i64>>,
    /// How many accepted records fell due in the slot of each of these times.
    dues: Vec<(Nanos, u64)>,
}

impl Acknowledgements {
    pub fn for_acquired(listed: &[AcquiredRecords]) -> Self {
        let mut ranges = Vec::from_iter(
            listed.iter().map(|it| it.first_offset.max(0)..it.last_offset.saturating_add(1)),
        );
        ranges.sort_unstable_by_key(|range| range.start);
        let mut acquired = Vec::with_capacity(ranges.len());
        ranges.into_iter().filter(|it| !it.is_empty()).for_each(|it| join(&mut acquired, it));
        Self { acquired, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.acquired.is_empty()
    }

    pub fn has_acquired_any_of(&self, offsets: Range<i64>) -> bool {
        let next = self.acquired.partition_point(|range| range.end <= offsets.start);
        self.acquired.get(next).is_some_and(|range| range.start < offsets.end)
    }

    /// Says whether the record is this consumer's: a reply holds whole batches, also where others
    /// have acquired a part.
    pub fn accept(&mut self, offset: i64) -> bool {
        let offsets = offset..offset.saturating_add(1);
        let is_own = self.accepted.last().is_none_or(|last| last.end <= offset)
            && self.has_acquired_any_of(offsets.clone());
        if is_own {
            join(&mut self.accepted, offsets);
        }
        is_own
    }

    pub fn count(&mut self, due: Nanos, grid: Grid) {
        match self.dues.last_mut() {
            Some((last, count)) if grid.index(*last) == grid.index(due) => *count += 1,
            _ => self.dues.push((due, 1)),
        }
    }

    pub fn accepted(&self) -> &[Range<i64>] {
        &self.accepted
    }

    pub fn dues(&self) -> &[(Nanos, u64)] {
        &self.dues
    }

    /// Covers all that was acquired, in ascending order.
    pub fn batches(&self) -> Vec<(Range<i64>, Type)> {
        let (mut batches, mut accepted) = (Vec::new(), self.accepted.iter().peekable());
        for acquired in &self.acquired {
            let mut from = acquired.start;
            while let Some(range) = accepted.next_if(|range| range.start < acquired.end) {
                batches.extend([(from..range.start, Type::Gap), (range.clone(), Type::Accept)]);
                from = range.end;
            }
            batches.push((from..acquired.end, Type::Gap));
        }
        batches.retain(|(offsets, _)| !offsets.is_empty());
        batches
    }
}

/// `next` starts no earlier than any of `ranges`.
fn join(ranges: &mut Vec<Range<i64>>, next: Range<i64>) {
    match ranges.last_mut() {
        Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
        _ => ranges.push(next),
    }
}

#[cfg(test)]
mod tests {
    use super::Type::{Accept, Gap};
    use super::*;

    fn acquired(ranges: &[(i64, i64)]) -> Acknowledgements {
        let listed = ranges.iter().map(|(first, last)| {
            AcquiredRecords::default().with_first_offset(*first).with_last_offset(*last)
        });
        Acknowledgements::for_acquired(&Vec::from_iter(listed))
    }

    #[test]
    fn only_acquired_records_are_accepted_and_the_other_acquired_offsets_are_gaps() {
        let mut owed = acquired(&[(2, 3), (4, 7), (10, 12)]);
        let own = [0, 1, 2, 3, 4, 6, 8, 9, 11, 13].into_iter().filter(|it| owed.accept(*it));
        assert!(own.eq([2, 3, 4, 6, 11]));
        let first = [(2..5, Accept), (5..6, Gap), (6..7, Accept), (7..8, Gap)];
        let second = [(10..11, Gap), (11..12, Accept), (12..13, Gap)];
        assert_eq!(owed.batches(), [&first[..], &second].concat());
    }

    #[test]
    fn senseless_ranges_and_repeated_offsets_give_valid_batches() {
        let mut owed = acquired(&[(5, i64::MAX), (9, 3), (-4, 1), (6, 7)]);
        assert_eq!([6, 6, 1, i64::MAX].map(|it| owed.accept(it)), [true, false, false, false]);
        assert_eq!(owed.batches(), [(0..2, Gap), (5..6, Gap), (6..7, Accept), (7..i64::MAX, Gap)]);
    }
}
