//! The latest times in which something was slow, for telling what a request has waited for.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Twenty time slices.
pub(super) const SHORTEST: Duration = Duration::from_millis(10);
const KEPT: usize = 32;

/// Oldest first, and apart from each other.
pub(super) struct Episodes(VecDeque<Range<Instant>>);

impl Episodes {
    pub const fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Each ends no earlier than the one before.
    pub fn add(&mut self, mut episode: Range<Instant>) {
        while let Some(last) = self.0.pop_back_if(|last| last.end >= episode.start) {
            episode.start = episode.start.min(last.start);
        }
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(episode);
    }

    pub fn time_since(&self, start: Instant) -> Duration {
        self.0.iter().map(|it| it.end.saturating_duration_since(it.start.max(start))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_and_only_from_the_start_on() {
        let (origin, mut episodes) = (Instant::now(), Episodes::new());
        let at = |seconds| origin + Duration::from_secs(seconds);
        for (from, to) in [(0, 2), (4, 5), (6, 7), (3, 8), (10, 11)] {
            episodes.add(at(from)..at(to));
        }
        assert_eq!([0, 1, 7, 12].map(|it| episodes.time_since(at(it)).as_secs()), [8, 7, 2, 0]);
    }
}
