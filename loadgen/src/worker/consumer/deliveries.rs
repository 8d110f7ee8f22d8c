//! Counts and times the records of one batch as they are delivered.

use anyhow::{Result, ensure};

use super::Context;
use crate::clock::{self, Nanos};
use crate::measure::ledger::Reading;
use crate::measure::stamp::Stamp;

pub struct Deliveries<'a> {
    context: &'a Context,
    pub now: Nanos,
    first_deliveries: u64,
    has_foreign: bool,
}

impl<'a> Deliveries<'a> {
    pub fn begin(context: &'a Context) -> Self {
        Self { context, now: clock::now(), first_deliveries: 0, has_foreign: false }
    }

    /// `judge` enters the record in its ledger. Gives the due time of a record that is verified.
    pub fn add(&mut self, value: &[u8], judge: impl FnOnce(&Stamp) -> Reading) -> Option<Nanos> {
        // A probe has no value.
        if value.is_empty() {
            return None;
        }
        let Some(stamp) = Stamp::read(value).filter(|stamp| stamp.sent <= self.now) else {
            self.has_foreign = true;
            return None;
        };
        let (reading, plan) = (judge(&stamp), &self.context.plan);
        if reading == Reading::Foreign {
            self.has_foreign = true;
            return None;
        }
        let mut slot = self.context.slot(stamp.due);
        match reading {
            Reading::Aborted | Reading::Foreign => {
                slot.counts.aborted_delivered += u64::from(plan.clients.consumer.read_committed);
                return None;
            }
            Reading::Duplicated => slot.counts.duplicated += 1,
            Reading::Redelivered => slot.counts.redelivered += 1,
            Reading::AfterAcceptance => slot.counts.delivered_after_acceptance += 1,
            Reading::Delivered | Reading::Reordered => {
                slot.counts.delivered += 1;
                slot.counts.reordered += u64::from(reading == Reading::Reordered);
                if plan.has_due_times() {
                    slot.end_to_end.record(self.now - stamp.due);
                }
                slot.end_to_end_since_send.record(self.now - stamp.sent);
                self.first_deliveries += 1;
            }
        }
        Some(stamp.due)
    }

    pub fn finish(self) -> Result<()> {
        self.context.traffic(self.now).counts.consumed += self.first_deliveries;
        ensure!(!self.has_foreign, "a batch holds records that this run did not write");
        Ok(())
    }
}
