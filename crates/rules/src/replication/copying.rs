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
/// follows a gap is fetched again for that, unless it came first.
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
