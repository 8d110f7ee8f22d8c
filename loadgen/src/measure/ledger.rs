//! What one subscription has read of one partition.

use super::ranges::{Gap, Ranges};
use super::share::ShareLedger;
use super::stamp::Stamp;
use crate::clock::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Delivered,
    /// Delivered, but after a record that its producer sent later.
    Reordered,
    /// The same record at a second offset.
    Duplicated,
    /// The same offset read again, as after a rebalance.
    Redelivered,
    /// The same, to a share group, by a fetch that was sent after the broker had confirmed its
    /// acceptance.
    AfterAcceptance,
    /// Its transaction is aborted on purpose.
    Aborted,
    /// Not a record of this run.
    Foreign,
}

#[derive(Debug)]
pub struct Ledger {
    /// The sequences read, by producer.
    seen: Vec<Ranges>,
    next_offset: i64,
    /// When a member gave the partition up, and its coordinator, if none has read it since.
    pub revoked: Option<(Nanos, Option<i32>)>,
    share: Option<Box<ShareLedger>>,
}

impl Ledger {
    pub fn new(producers: usize) -> Self {
        Self {
            seen: vec![Ranges::default(); producers],
            next_offset: 0,
            revoked: None,
            share: None,
        }
    }

    pub fn share(&mut self) -> &mut ShareLedger {
        self.share.get_or_insert_default()
    }

    /// The offset after the highest one read.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Notes that all before `offset` is read, also markers and what was aborted.
    pub fn pass(&mut self, offset: i64) {
        self.next_offset = self.next_offset.max(offset);
    }

    pub fn overflowed(&self) -> bool {
        self.seen.iter().any(Ranges::overflowed)
    }

    pub fn read(&mut self, offset: i64, stamp: &Stamp) -> Reading {
        if stamp.producer == Stamp::TO_BE_ABORTED {
            return Reading::Aborted;
        }
        let Some(seen) = self.seen.get_mut(stamp.producer as usize) else {
            return Reading::Foreign;
        };
        let again = offset < self.next_offset;
        self.next_offset = self.next_offset.max(offset.saturating_add(1));
        if seen.contains(stamp.sequence) {
            return if again { Reading::Redelivered } else { Reading::Duplicated };
        }
        let overtaken = stamp.sequence < seen.end();
        seen.insert(stamp.sequence..stamp.sequence + 1, stamp.due);
        if overtaken { Reading::Reordered } else { Reading::Delivered }
    }

    /// Like `read`, for a share group, to which no order is promised. `is_first` says whether the
    /// offset is new to the group, and the fetch that brought it was sent at `fetched_at`.
    pub fn read_shared(
        &mut self,
        offset: u64,
        is_first: bool,
        stamp: &Stamp,
        fetched_at: Nanos,
    ) -> Reading {
        match self.read(offset as i64, stamp) {
            Reading::Reordered => Reading::Delivered,
            Reading::Duplicated | Reading::Redelivered if is_first => Reading::Duplicated,
            Reading::Duplicated | Reading::Redelivered => {
                let is_accepted = self.share().was_confirmed_before(offset, fetched_at);
                if is_accepted { Reading::AfterAcceptance } else { Reading::Redelivered }
            }
            other => other,
        }
    }

    pub fn count_read(&self, producer: usize, sequences: &Ranges) -> u64 {
        sequences.count_within(&self.seen[producer])
    }

    /// What was acknowledged, by producer, and has not been read.
    pub fn missing(&self, acked: &[Ranges]) -> Vec<Gap> {
        acked.iter().zip(&self.seen).flat_map(|(acked, seen)| acked.missing_from(seen)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Reading::*;
    use super::*;

    fn read(ledger: &mut Ledger, log: &[(i64, u64)]) -> Vec<Reading> {
        let stamp = |sequence| Stamp { producer: 0, sequence, due: sequence * 10, sent: 0 };
        log.iter().map(|&(offset, sequence)| ledger.read(offset, &stamp(sequence))).collect()
    }

    #[test]
    fn each_fault_is_told_from_the_others() {
        let readings =
            read(&mut Ledger::new(1), &[(0, 0), (1, 2), (2, 1), (3, 2), (2, 1), (3, 2), (4, 3)]);
        assert_eq!(
            readings,
            [Delivered, Delivered, Reordered, Duplicated, Redelivered, Redelivered, Delivered]
        );
    }

    #[test]
    fn a_share_group_may_read_in_any_order_and_again_until_an_acceptance_is_confirmed() {
        let mut ledger = Ledger::new(1);
        ledger.share().confirm(3..4, 100);
        let mut read = |(offset, sequence, fetched_at)| {
            let is_first = ledger.share().deliver(offset, fetched_at);
            let stamp = Stamp { producer: 0, sequence, due: 0, sent: 0 };
            ledger.read_shared(offset, is_first, &stamp, fetched_at)
        };
        let log = [(3, 2, 10), (0, 0, 20), (1, 0, 30), (3, 2, 99), (0, 0, 101), (3, 2, 101)];
        assert_eq!(
            log.map(&mut read),
            [Delivered, Delivered, Duplicated, Redelivered, Redelivered, AfterAcceptance]
        );
    }

    #[test]
    fn only_acknowledged_records_can_be_missing() {
        let (mut ledger, mut acked) = (Ledger::new(1), Ranges::default());
        read(&mut ledger, &[(0, 0), (1, 5)]);
        acked.insert(0..3, 0);
        acked.insert(5..9, 0);
        assert_eq!(
            ledger.missing(&[acked]),
            [Gap { count: 2, before: Some(50) }, Gap { count: 3, before: None }]
        );
    }
}
