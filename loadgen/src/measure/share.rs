//! What a share group was given of one partition, and what the broker has confirmed as accepted.

use std::collections::VecDeque;
use std::ops::Range;

use super::ranges::Ranges;
use crate::clock::Nanos;

/// A fetch that was under way for more confirmations than this gets the benefit of the doubt.
const MAX_TIMED_CONFIRMATIONS: usize = 1024;

#[derive(Debug, Default)]
pub struct ShareLedger {
    delivered: Ranges,
    accepted: Ranges,
    /// The latest additions to `accepted`, each with its time.
    confirmations: VecDeque<(Range<u64>, Nanos)>,
    /// The time of the last confirmation that has left that list.
    untimed_until: Nanos,
    /// Fetches without a reply. Each may have used up one delivery of any record.
    unanswered: u64,
    /// When the broker may last have locked a record.
    locked_at: Nanos,
    /// When the latest fetch was sent that was answered with nothing, and the lock's duration.
    empty_fetch: (Nanos, Nanos),
}

/// What has become of the records that a share group never got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The broker may still deliver them.
    Pending,
    /// They may have reached their delivery limit in replies that never arrived.
    Excusable,
    Dropped,
}

impl ShareLedger {
    /// Says whether this is the first delivery of `offset`.
    pub fn deliver(&mut self, offset: u64, now: Nanos) -> bool {
        self.locked_at = self.locked_at.max(now);
        let is_first = !self.delivered.contains(offset);
        if is_first {
            self.delivered.insert_closing_old_gaps(offset..offset + 1);
        }
        is_first
    }

    /// Only the first confirmation of an offset counts.
    pub fn confirm(&mut self, offsets: Range<u64>, now: Nanos) {
        for new in self.accepted.gaps_within(offsets) {
            self.accepted.insert_closing_old_gaps(new.clone());
            if self.confirmations.len() == MAX_TIMED_CONFIRMATIONS
                && let Some((_, at)) = self.confirmations.pop_front()
            {
                self.untimed_until = self.untimed_until.max(at);
            }
            self.confirmations.push_back((new, now));
        }
    }

    pub fn was_confirmed_before(&self, offset: u64, time: Nanos) -> bool {
        let timed = || self.confirmations.iter().rfind(|(offsets, _)| offsets.contains(&offset));
        self.accepted.contains(offset) && timed().map_or(self.untimed_until, |(_, at)| *at) < time
    }

    pub fn note_unanswered_fetch(&mut self, now: Nanos) {
        self.unanswered += 1;
        self.locked_at = self.locked_at.max(now);
    }

    pub fn note_empty_fetch(&mut self, sent: Nanos, lock_duration: Nanos) {
        self.empty_fetch = self.empty_fetch.max((sent, lock_duration));
    }

    /// As the broker gave it, and 0 before it has.
    pub fn lock_duration(&self) -> Nanos {
        self.empty_fetch.1
    }

    /// Whether an offset below `offset` was never delivered.
    pub fn lacks_any_below(&self, offset: u64) -> bool {
        !self.delivered.gaps_within(0..offset).is_empty()
    }

    /// No order is promised, so a record is gone only if the broker had nothing to give when every
    /// lock had run out. All records were in the log at `written_at`.
    pub fn absence(&self, written_at: Nanos, delivery_limit: u64) -> Absence {
        let (sent, lock_duration) = self.empty_fetch;
        if sent <= self.locked_at.max(written_at).saturating_add(lock_duration) {
            Absence::Pending
        } else if self.unanswered >= delivery_limit {
            Absence::Excusable
        } else {
            Absence::Dropped
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_confirmation_of_an_offset_gives_its_time() {
        let mut ledger = ShareLedger::default();
        ledger.confirm(2..4, 100);
        ledger.confirm(0..6, 200);
        let before =
            |time| Vec::from_iter((0..8).filter(|it| ledger.was_confirmed_before(*it, time)));
        assert_eq!([100, 150, 250].map(before), [vec![], vec![2, 3], vec![0, 1, 2, 3, 4, 5]]);
    }

    #[test]
    fn an_old_confirmation_still_counts_when_its_time_is_forgotten() {
        let mut ledger = ShareLedger::default();
        (0..5000).for_each(|offset| ledger.confirm(offset..offset + 1, 10 + offset));
        assert_eq!(ledger.confirmations.len(), MAX_TIMED_CONFIRMATIONS);
        assert!(ledger.was_confirmed_before(0, 5000) && !ledger.was_confirmed_before(20, 25));
    }

    #[test]
    fn a_record_is_dropped_only_when_every_lock_has_run_out() {
        let mut ledger = ShareLedger::default();
        assert_eq!(ledger.absence(0, 5), Absence::Pending);
        ledger.deliver(1, 100);
        ledger.note_empty_fetch(125, 30);
        assert_eq!(ledger.absence(90, 5), Absence::Pending);
        ledger.note_empty_fetch(135, 30);
        assert_eq!([90, 110].map(|it| ledger.absence(it, 5)), [Absence::Dropped, Absence::Pending]);
        ledger.note_unanswered_fetch(140);
        assert_eq!(ledger.absence(90, 5), Absence::Pending);
    }

    #[test]
    fn only_as_many_lost_replies_as_the_delivery_limit_excuse_a_drop() {
        let mut ledger = ShareLedger::default();
        (0..4).for_each(|now| ledger.note_unanswered_fetch(now));
        ledger.note_empty_fetch(1000, 30);
        assert_eq!([5, 4].map(|it| ledger.absence(0, it)), [Absence::Dropped, Absence::Excusable]);
    }
}
