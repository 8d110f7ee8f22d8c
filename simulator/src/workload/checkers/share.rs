//! What a share group is delivered.

use std::collections::BTreeMap;

use super::survival::FinalLog;
use crate::fail;
use crate::workload::history::RecordId;
use crate::workload::share::Terms;
use crate::workload::topics::Partition;

#[derive(Default)]
pub struct ShareHistory {
    /// Absent if the seed has no share group.
    pub terms: Option<Terms>,
    /// How many fetches have been sent.
    fetches: usize,
    /// Each may have acquired any record, and so used up a delivery that nobody saw.
    unanswered: BTreeMap<Partition, usize>,
    offsets: BTreeMap<(Partition, i64), Deliveries>,
}

#[derive(Clone, Copy, Default)]
struct Deliveries {
    highest_count: usize,
    /// A member has accepted or rejected it, answered or not.
    is_acknowledged: bool,
    /// How many fetches had been sent when that was first confirmed.
    confirmed_after: Option<usize>,
}

impl ShareHistory {
    pub fn new(terms: Option<Terms>) -> Self {
        Self { terms, ..Self::default() }
    }

    /// Gives the fetch's number.
    pub fn on_fetch(
        &mut self,
        partitions: &[Partition],
        finished: impl Iterator<Item = (Partition, i64)>,
    ) -> usize {
        partitions.iter().for_each(|&it| *self.unanswered.entry(it).or_default() += 1);
        finished.for_each(|offset| self.offsets.entry(offset).or_default().is_acknowledged = true);
        self.fetches += 1;
        self.fetches
    }

    pub fn on_answer(&mut self, partitions: &[Partition]) {
        partitions.iter().for_each(|&it| *self.unanswered.entry(it).or_default() -= 1);
    }

    pub fn on_confirmed(&mut self, partition: Partition, offset: i64) {
        self.offsets
            .entry((partition, offset))
            .or_default()
            .confirmed_after
            .get_or_insert(self.fetches);
    }

    pub fn on_delivery(&mut self, partition: Partition, offset: i64, count: usize) {
        let highest = &mut self.offsets.entry((partition, offset)).or_default().highest_count;
        *highest = count.max(*highest);
    }

    /// No fetch that is sent after a record's acceptance was confirmed gets that record.
    pub fn confirmed_records_stay_done(&self, partition: Partition, offset: i64, fetch: usize) {
        let confirmed = self.offsets.get(&(partition, offset)).and_then(|it| it.confirmed_after);
        if confirmed.is_some_and(|fetches| fetches < fetch) {
            fail(
                "confirmation",
                format_args!("{offset} of {partition} was confirmed, and is delivered again"),
            );
        }
    }

    /// Once the group is through a log, each record was acknowledged or has reached its limit.
    /// The group may have read another replica, or read later, and so missed what a log may drop.
    pub fn nothing_dropped(
        &self,
        terms: &Terms,
        log: &FinalLog,
        is_aborted: impl Fn(RecordId) -> bool,
        may_be_gone: impl Fn(i64, RecordId) -> bool,
    ) {
        let partition = log.partition;
        let first = self.offsets.range((partition, 0)..=(partition, i64::MAX)).next();
        let start =
            if terms.starts_at_earliest { 0 } else { first.map_or(i64::MAX, |(it, _)| it.1) };
        let unseen = self.unanswered.get(&partition).copied().unwrap_or(0);
        for (&offset, id) in log
            .records
            .range(start..)
            .filter(|&(_, &id)| !(terms.reads_committed && is_aborted(id)))
        {
            let Deliveries { highest_count: seen, is_acknowledged, .. } =
                self.offsets.get(&(partition, offset)).copied().unwrap_or_default();
            if !is_acknowledged && seen + unseen < terms.delivery_limit && !may_be_gone(offset, *id)
            {
                fail(
                    "delivery",
                    format_args!(
                        "{id} at {offset} of {partition} is dropped after {seen} deliveries"
                    ),
                );
            }
        }
    }
}
