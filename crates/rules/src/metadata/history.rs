//! Which writes a store has had. A count of them would not do: a store that is restored from a
//! backup reaches the same count again by other writes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The oldest are forgotten beyond this.
const MAX_TIMELINES: usize = 1000;

/// The writes of one controller's term. They follow write number `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub id: Uuid,
    pub after: u64,
}

/// Oldest first. The writes of format version 1 come before them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Arc<[Timeline]>);

/// One write, as no other history has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    pub sequence: u64,
    /// Nil for a write of format version 1.
    pub timeline: Uuid,
}

impl History {
    pub fn push(&mut self, timeline: Timeline) {
        let kept = &self.0[self.0.len().saturating_sub(MAX_TIMELINES - 1)..];
        self.0 = kept.iter().copied().chain([timeline]).collect();
    }

    /// The last write of a store that has had `sequence` of them.
    pub fn revision(&self, sequence: u64) -> Revision {
        Revision { sequence, timeline: self.0.last().map_or(Uuid::nil(), |last| last.id) }
    }

    /// Whether a store that has had `sequence` writes has had this one.
    pub fn contains(&self, sequence: u64, revision: Revision) -> bool {
        let place = self.0.iter().position(|timeline| timeline.id == revision.timeline);
        let may_be_earlier = revision.timeline.is_nil() || self.0.len() == MAX_TIMELINES;
        let Some(next) = place.map(|place| place + 1).or(may_be_earlier.then_some(0)) else {
            return false;
        };
        revision.sequence <= self.0.get(next).map_or(sequence, |next| next.after)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.sequence, self.timeline)
    }
}

impl FromStr for Revision {
    type Err = Box<dyn std::error::Error + Send + Sync>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (sequence, timeline) = text.split_once(' ').unzip();
        Ok(Self {
            sequence: sequence.unwrap_or(text).parse()?,
            timeline: timeline.map_or(Ok(Uuid::nil()), Uuid::parse_str)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(history: &mut History, after: u64) {
        history.push(Timeline { id: Uuid::new_v4(), after });
    }

    #[test]
    fn a_restored_store_never_catches_up_with_the_writes_that_it_lacks() {
        let mut history = History::default();
        let first_format = history.revision(3);
        begin(&mut history, 3);
        let (mut restored, kept, lost) =
            (history.clone(), history.revision(5), history.revision(6));
        begin(&mut history, 6);
        let later = history.revision(7);

        begin(&mut restored, 5);
        let known = [first_format, kept, lost, later];
        assert_eq!(known.map(|it| history.contains(7, it)), [true; 4]);
        assert_eq!(known.map(|it| restored.contains(1000, it)), [true, true, false, false]);
    }

    #[test]
    fn a_broker_that_was_away_for_longer_than_the_history_is_let_in() {
        let mut history = History::default();
        begin(&mut history, 0);
        let early = history.revision(1);
        (1..1500).for_each(|after| begin(&mut history, after));
        assert_eq!(history.0.len(), MAX_TIMELINES);
        assert!(history.contains(1500, early));
        assert!(!history.contains(1500, Revision { sequence: 1400, ..early }));
    }
}
