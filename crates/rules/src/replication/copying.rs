//! Whether a follower appends a batch that its leader has sent.

use kring_wire::BatchHeader;
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyVerdict {
    Append,
    /// It follows a gap, and no batch after it shows that its offset is right.
    FetchAgain,
    OutOfOrder,
}

/// Judges `batch`, from an answer in `epoch` to a fetch at `asked`, for a log that has `end`.
///
/// No checksum covers the offset or the epoch, so the `next` batch vouches for them. One that
/// follows a gap is fetched again for that, unless it came first: then the leader has checked it.
#[inline]
pub fn judge_copy(
    batch: &BatchHeader,
    next: Option<&BatchHeader>,
    epoch: LeaderEpoch,
    asked: Offset,
    end: LogEnd,
) -> CopyVerdict {
    if batch.base_offset > end.offset && end.offset > asked && next.is_none() {
        return CopyVerdict::FetchAgain;
    }
    let is_contradicted = next.is_some_and(|next| {
        next.base_offset < batch.next_offset() || next.leader_epoch < batch.leader_epoch
    });
    let fits = batch.base_offset >= end.offset && (end.epoch..=epoch).contains(&batch.leader_epoch);
    if fits && !is_contradicted { CopyVerdict::Append } else { CopyVerdict::OutOfOrder }
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;

    use super::CopyVerdict::{Append, FetchAgain, OutOfOrder};
    use super::*;

    /// One record.
    fn batch(offset: i64, epoch: i32) -> BatchHeader {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, None);
        let (base_offset, leader_epoch) = (Offset(offset), LeaderEpoch(epoch));
        BatchHeader { base_offset, leader_epoch, ..builder.finish().header }
    }

    /// The leader is in epoch 3, and the log ends at offset 10 in epoch 2.
    fn judge(asked: i64, batch: BatchHeader, next: Option<BatchHeader>) -> CopyVerdict {
        let end = LogEnd { epoch: LeaderEpoch(2), offset: Offset(10) };
        judge_copy(&batch, next.as_ref(), LeaderEpoch(3), Offset(asked), end)
    }

    #[test]
    fn a_batch_must_fit_between_the_log_and_the_leaders_epoch() {
        assert_eq!(judge(10, batch(10, 3), None), Append);
        for misfit in [batch(9, 2), batch(10, 1), batch(10, 4)] {
            assert_eq!(judge(10, misfit, None), OutOfOrder);
        }
    }

    #[test]
    fn a_batch_that_the_next_contradicts_is_refused() {
        assert_eq!(judge(10, batch(50, 2), Some(batch(11, 2))), OutOfOrder);
        assert_eq!(judge(10, batch(10, 3), Some(batch(11, 2))), OutOfOrder);
    }

    #[test]
    fn a_last_batch_after_a_gap_is_fetched_again_unless_it_came_first() {
        assert_eq!(judge(5, batch(20, 2), None), FetchAgain);
        assert_eq!(judge(5, batch(20, 2), Some(batch(21, 2))), Append);
        assert_eq!(judge(10, batch(20, 2), None), Append);
    }
}
