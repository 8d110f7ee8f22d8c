//! Where each leader epoch starts in a log, by which replicas find where they diverge.

use serde::{Deserialize, Serialize};

use crate::ids::{LeaderEpoch, Offset};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epochs {
    /// Each epoch that has batches, with its first offset. Both rise.
    starts: Vec<(LeaderEpoch, Offset)>,
}

impl Epochs {
    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch > self.last() {
            self.starts.push((epoch, offset));
        }
    }

    pub fn last(&self) -> LeaderEpoch {
        self.starts.last().map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// The epoch in which the record at `offset` was written.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let later = self.starts.partition_point(|&(_, start)| start <= offset);
        self.starts[..later].last().map(|&(epoch, _)| epoch)
    }

    /// The highest epoch up to `epoch` that has batches, and the offset at which later epochs
    /// start. Where there is no such epoch, it answers with `epoch` itself, as Kafka does.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let later = self.starts.partition_point(|&(known, _)| known <= epoch);
        let found = self.starts[..later].last().map_or(epoch, |&(known, _)| known);
        (found, self.starts.get(later).map_or(log_end, |&(_, start)| start))
    }

    /// Forgets the epochs that end at or before `start`.
    pub fn forget_before(&mut self, start: Offset) {
        let later = self.starts.partition_point(|&(_, first)| first <= start);
        self.starts.drain(..later.saturating_sub(1));
        if let Some((_, first)) = self.starts.first_mut() {
            *first = start.max(*first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_batches_starts() {
        let mut epochs = Epochs::default();
        epochs.observe(LeaderEpoch(2), Offset(10));
        epochs.observe(LeaderEpoch(2), Offset(15));
        epochs.observe(LeaderEpoch(5), Offset(20));
        let end_of = |epochs: &Epochs, epoch| {
            let (epoch, end) = epochs.end_of(LeaderEpoch(epoch), Offset(30));
            (epoch.0, end.0)
        };
        assert_eq!(
            [1, 2, 4, 5].map(|it| end_of(&epochs, it)),
            [(1, 10), (2, 20), (2, 20), (5, 30)]
        );

        epochs.forget_before(Offset(25));
        assert_eq!(end_of(&epochs, 2), (2, 25));
        assert_eq!(epochs.at(Offset(24)), None);
        assert_eq!(epochs.at(Offset(25)), Some(LeaderEpoch(5)));
    }
}
