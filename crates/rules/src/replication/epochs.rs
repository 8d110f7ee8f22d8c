//! Fencing (KIP-320) and truncation (KIP-101, KIP-279) by leader epoch.

use std::cmp::Ordering;

use kafka_protocol::ResponseError;
use kring_wire::Epochs;
use kring_wire::ids::{LeaderEpoch, Offset};

/// An epoch that a log has, and the offset at which later epochs start.
pub type EpochEnd = (LeaderEpoch, Offset);

/// A request is served only in the epoch that it names, if it names one.
pub fn check_leader_epoch(
    named: Option<LeaderEpoch>,
    current: LeaderEpoch,
) -> Result<(), ResponseError> {
    match named.map_or(Ordering::Equal, |named| named.cmp(&current)) {
        Ordering::Less => Err(ResponseError::FencedLeaderEpoch),
        Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        Ordering::Equal => Ok(()),
    }
}

/// Where `asked` ends in the log of a replica whose leader is in `current`.
pub fn end_of_epoch(
    epochs: &Epochs,
    log_end: Offset,
    current: LeaderEpoch,
    asked: LeaderEpoch,
) -> Option<EpochEnd> {
    match asked.cmp(&current) {
        Ordering::Less => Some(epochs.end_of(asked, log_end)),
        Ordering::Equal => Some((current, log_end)),
        Ordering::Greater => None,
    }
}

/// Whether a reader at `offset`, whose last batch has `last_epoch`, holds something that the
/// leader does not. `leader_end` is where that epoch ends in the leader's log.
pub fn divergence(
    leader_end: EpochEnd,
    last_epoch: LeaderEpoch,
    offset: Offset,
) -> Option<EpochEnd> {
    (leader_end.0 < last_epoch || leader_end.1 < offset).then_some(leader_end)
}

/// Where a follower cuts its log. If it lacks the leader's epoch, the next fetch diverges again.
pub fn truncation_point(epochs: &Epochs, log_end: Offset, diverging: EpochEnd) -> Offset {
    let (epoch, leader_end) = diverging;
    epochs.end_of(epoch, log_end).1.min(leader_end)
}

/// Whether a follower must keep its log although its leader's agrees with it only up to `agreed`.
/// A leader may lack committed records only after an unclean election, as in `unclean_epoch`.
pub fn is_ahead_of_leader(
    agreed: Offset,
    committed: Offset,
    last_epoch: LeaderEpoch,
    unclean_epoch: LeaderEpoch,
) -> bool {
    agreed < committed && last_epoch >= unclean_epoch
}
