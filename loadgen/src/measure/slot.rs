//! A run is cut into slots of time. Everything reported is a sum of slots.
//!
//! A record's latency and fate belong to the slot in which it was due, however late it arrives.
//! Traffic belongs to the slot in which it happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::distribution::{Distribution, Samples};
use crate::clock::Nanos;

/// The index of everything before the measured time.
pub const WARMUP: i64 = -1;
/// The index of traffic after the measured time.
pub const AFTERMATH: i64 = i64::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The end of the warm-up.
    pub origin: Nanos,
    pub width: Nanos,
}

impl Grid {
    pub fn index(self, time: Nanos) -> i64 {
        time.checked_sub(self.origin).map_or(WARMUP, |since| (since / self.width) as i64)
    }

    pub fn end_of(self, index: i64) -> Nanos {
        self.origin + (index + 1) as u64 * self.width
    }
}

macro_rules! counts {
    ($($(#[$about:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counts {
            $($(#[$about])* pub $name: u64,)*
        }

        impl Counts {
            pub fn add(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}

counts! {
    offered,
    acked,
    failed,
    unsent,
    /// Records of the transactions that were aborted on purpose.
    aborted,
    /// Deliveries that the offered records call for: one for each subscription.
    wanted,
    delivered,
    lost,
    duplicated,
    reordered,
    redelivered,
    /// Deliveries to a share group whose acceptance the broker confirmed.
    accepted,
    /// Deliveries of such a record by a fetch that was sent after that.
    delivered_after_acceptance,
    /// Records of aborted transactions that reached a consumer under `read_committed`.
    aborted_delivered,
    /// A transaction belongs to the slot of its last record.
    committed_transactions,
    aborted_transactions,
    failed_transactions,
    /// Traffic: records acknowledged in this slot, whenever they were due.
    published,
    /// Traffic: deliveries that those records call for.
    owed,
    /// Traffic: records delivered in this slot.
    consumed,
    /// Traffic: produce requests sent in this slot.
    requests,
}

impl Counts {
    /// Only what verification found wrong or read again.
    pub fn findings(&self) -> Self {
        let Self { lost, duplicated, reordered, redelivered, aborted_delivered, .. } = *self;
        let delivered_after_acceptance = self.delivered_after_acceptance;
        Self {
            lost,
            duplicated,
            reordered,
            redelivered,
            aborted_delivered,
            delivered_after_acceptance,
            ..Self::default()
        }
    }
}

/// Bytes of record batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub produced: u64,
    pub fetched: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Slot<L = Distribution> {
    pub counts: Counts,
    /// From the due time to the acknowledgement.
    pub produce: L,
    /// From the due time to the delivery.
    pub end_to_end: L,
    /// From the due time to the send, of records that no full buffer held back.
    pub lateness: L,
    /// From the due time to the send, of all records.
    pub send_delay: L,
    pub produce_since_send: L,
    pub end_to_end_since_send: L,
    /// From a transaction's last record to the reply to its commit.
    #[serde(default)]
    pub commit: L,
    /// The longest that a partition with records waiting went without an acknowledgement.
    pub longest_gap_us: u64,
    pub brokers: BTreeMap<i32, Traffic>,
}

impl From<Slot<Samples>> for Slot {
    fn from(slot: Slot<Samples>) -> Self {
        Self {
            counts: slot.counts,
            produce: slot.produce.into(),
            end_to_end: slot.end_to_end.into(),
            lateness: slot.lateness.into(),
            send_delay: slot.send_delay.into(),
            produce_since_send: slot.produce_since_send.into(),
            end_to_end_since_send: slot.end_to_end_since_send.into(),
            commit: slot.commit.into(),
            longest_gap_us: slot.longest_gap_us,
            brokers: slot.brokers,
        }
    }
}

impl Slot {
    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.produce.add(&other.produce);
        self.end_to_end.add(&other.end_to_end);
        self.lateness.add(&other.lateness);
        self.send_delay.add(&other.send_delay);
        self.produce_since_send.add(&other.produce_since_send);
        self.end_to_end_since_send.add(&other.end_to_end_since_send);
        self.commit.add(&other.commit);
        self.longest_gap_us = self.longest_gap_us.max(other.longest_gap_us);
        for (broker, traffic) in &other.brokers {
            let sum = self.brokers.entry(*broker).or_default();
            sum.produced = sum.produced.saturating_add(traffic.produced);
            sum.fetched = sum.fetched.saturating_add(traffic.fetched);
        }
    }
}
