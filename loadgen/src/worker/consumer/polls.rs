//! Cuts what a consumer reads into the polls that Java would return, each of which is committed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// The next offset to read, by partition.
pub type Offsets = BTreeMap<usize, i64>;

pub struct Polls {
    max_records: i64,
    max_waiting: usize,
    open: Offsets,
    open_records: i64,
    /// The last also takes in every poll for which there is no room.
    waiting: VecDeque<Offsets>,
}

impl Polls {
    pub fn new(max_records: i64, max_waiting: usize) -> Self {
        let (open, open_records, waiting) = Default::default();
        Self { max_records, max_waiting, open, open_records, waiting }
    }

    pub fn add(&mut self, partition: usize, mut offsets: Range<i64>) {
        while !offsets.is_empty() {
            let is_backed_up = self.waiting.len() == self.max_waiting;
            let room = if is_backed_up { i64::MAX } else { self.max_records - self.open_records };
            let end = offsets.end.min(offsets.start.saturating_add(room));
            self.open.insert(partition, end);
            self.open_records = self.open_records.saturating_add(end - offsets.start);
            offsets.start = end;
            if self.open_records >= self.max_records {
                self.end_poll();
            }
        }
    }

    pub fn end_poll(&mut self) {
        let (poll, is_backed_up) =
            (std::mem::take(&mut self.open), self.waiting.len() == self.max_waiting);
        self.open_records = 0;
        match self.waiting.back_mut() {
            Some(last) if is_backed_up => last.extend(poll),
            _ if poll.is_empty() => {}
            _ => self.waiting.push_back(poll),
        }
    }

    pub fn take_oldest(&mut self) -> Option<Offsets> {
        self.waiting.pop_front()
    }

    /// A late commit of a revoked partition would turn its next owner back.
    pub fn forget_except(&mut self, kept: &[usize]) {
        for poll in self.waiting.iter_mut().chain([&mut self.open]) {
            poll.retain(|partition, _| kept.contains(partition));
        }
        self.waiting.retain(|poll| !poll.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(polls: &mut Polls) -> Vec<Vec<(usize, i64)>> {
        polls.end_poll();
        std::iter::from_fn(|| polls.take_oldest()).map(Vec::from_iter).collect()
    }

    #[test]
    fn a_poll_ends_at_its_limit_even_within_a_batch() {
        let mut polls = Polls::new(5, 9);
        polls.add(0, 10..13);
        polls.add(1, 0..8);
        assert_eq!(drain(&mut polls), [vec![(0, 13), (1, 2)], vec![(1, 7)], vec![(1, 8)]]);
    }

    #[test]
    fn polls_beyond_the_queue_join_its_last_and_revoked_partitions_leave_it() {
        let mut polls = Polls::new(1, 2);
        polls.add(0, 0..1);
        polls.add(1, 0..i64::MAX);
        polls.add(2, 0..3);
        polls.forget_except(&[1, 2]);
        assert_eq!(drain(&mut polls), [vec![(1, i64::MAX), (2, 3)]]);
    }
}
