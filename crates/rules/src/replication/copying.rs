//! Whether a follower appends a batch that its leader has sent.

use kring_wire::BatchHeader;
use kring_wire::ids::LogEnd;

/// Whether `batch` fits between a log's `end` and what comes `next` in the leader's log: the next
/// batch's epoch and first offset, or else the leader's epoch and where its next message begins.
///
/// No checksum covers a batch's offset or its epoch, and compaction leaves gaps. So only its
/// neighbours can show that a bit has flipped.
#[inline]
pub fn is_in_order(end: LogEnd, batch: &BatchHeader, next: LogEnd) -> bool {
    end.offset <= batch.base_offset
        && batch.next_offset() <= next.offset
        && (end.epoch..=next.epoch).contains(&batch.leader_epoch)
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;
    use kring_wire::ids::{LeaderEpoch, Offset};

    use super::*;

    /// For a batch of one record, after offset 10 in epoch 2 and before offset 20 in epoch 3.
    fn fits(offset: i64, epoch: i32) -> bool {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, None);
        let (base_offset, leader_epoch) = (Offset(offset), LeaderEpoch(epoch));
        let batch = BatchHeader { base_offset, leader_epoch, ..builder.finish().header };
        let at = |offset, epoch| LogEnd { epoch: LeaderEpoch(epoch), offset: Offset(offset) };
        is_in_order(at(10, 2), &batch, at(20, 3))
    }

    #[test]
    fn a_batch_must_fit_between_its_neighbours() {
        assert!(fits(10, 2) && fits(19, 3));
        assert_eq!([fits(9, 2), fits(20, 2), fits(10, 1), fits(10, 4)], [false; 4]);
    }
}
