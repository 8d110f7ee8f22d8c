//! Tells the batches of aborted transactions in a fetch reply, which `read_committed` leaves out.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_response::PartitionData;

use crate::kafka::batch::Batch;

pub struct Aborted {
    /// The first offset and the producer of each that has not begun yet, the earliest last.
    ahead: Vec<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborted {
    pub fn listed_in(data: &PartitionData) -> Self {
        let listed = data.aborted_transactions.iter().flatten();
        let mut ahead: Vec<_> = listed.map(|it| (it.first_offset, it.producer_id.0)).collect();
        ahead.sort_unstable_by_key(|it| Reverse(*it));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Takes each batch of the reply, in order.
    pub fn includes(&mut self, batch: &Batch) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < batch.next_offset())
        {
            self.open.insert(producer);
        }
        match batch.is_marker() {
            true => self.open.remove(&batch.producer_id()),
            false => self.open.contains(&batch.producer_id()),
        }
    }
}
