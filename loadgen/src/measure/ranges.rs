//! A set of sequence numbers whose size follows its gaps, not its members.

use std::ops::Range;

use crate::clock::Nanos;

/// With more gaps than this a set stops growing, and the counts made from it are not exact.
const MAX_RUNS: usize = 1 << 16;

#[derive(Clone, Debug)]
struct Run {
    numbers: Range<u64>,
    /// When its first record was due, which dates the gap before it.
    due: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct Ranges {
    runs: Vec<Run>,
    overflowed: bool,
}

/// Numbers that one set has and another lacks.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap {
    pub count: u64,
    /// When the record after the gap was due; `None` if nothing follows.
    pub before: Option<Nanos>,
}

impl Ranges {
    pub fn end(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.numbers.end)
    }

    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn contains(&self, number: u64) -> bool {
        number < self.end() && self.runs[self.first_after(number)].numbers.contains(&number)
    }

    /// Adds numbers of which the set has none.
    pub fn insert(&mut self, numbers: Range<u64>, due: Nanos) {
        if let Some(last) = self.runs.last_mut().filter(|last| last.numbers.end == numbers.start) {
            last.numbers.end = numbers.end;
            return;
        }
        let next = self.first_after(numbers.start);
        let joins_previous = next > 0 && self.runs[next - 1].numbers.end == numbers.start;
        let joins_next = self.runs.get(next).is_some_and(|run| run.numbers.start == numbers.end);
        match (joins_previous, joins_next) {
            (true, true) => self.runs[next - 1].numbers.end = self.runs.remove(next).numbers.end,
            (true, false) => self.runs[next - 1].numbers.end = numbers.end,
            (false, true) => {
                self.runs[next] = Run { numbers: numbers.start..self.runs[next].numbers.end, due }
            }
            (false, false) if self.runs.len() < MAX_RUNS => {
                self.runs.insert(next, Run { numbers, due })
            }
            (false, false) => self.overflowed = true,
        }
    }

    /// Like `insert`, but at the limit the older half of the gaps count as filled. This is for
    /// offsets, among which every transaction leaves a gap.
    pub fn insert_closing_old_gaps(&mut self, numbers: Range<u64>) {
        self.insert(numbers, 0);
        if self.runs.len() == MAX_RUNS {
            self.runs[MAX_RUNS / 2].numbers.start = self.runs[0].numbers.start;
            self.runs.drain(..MAX_RUNS / 2);
        }
    }

    /// Those of `numbers` that the set lacks.
    pub fn gaps_within(&self, numbers: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut from) = (Vec::new(), numbers.start);
        let runs = self.runs[self.first_after(from)..].iter().map(|run| &run.numbers);
        for run in runs.take_while(|run| run.start < numbers.end) {
            gaps.extend((from < run.start).then_some(from..run.start));
            from = run.end;
        }
        gaps.extend((from < numbers.end).then_some(from..numbers.end));
        gaps
    }

    pub fn count_within(&self, other: &Self) -> u64 {
        let all: u64 = self.runs.iter().map(|run| run.numbers.end - run.numbers.start).sum();
        all - self.missing_from(other).iter().map(|gap| gap.count).sum::<u64>()
    }

    pub fn missing_from(&self, other: &Self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for Run { numbers, .. } in &self.runs {
            let mut from = numbers.start;
            while from < numbers.end {
                let next = other.runs.get(other.first_after(from));
                let until = next.map_or(numbers.end, |run| run.numbers.start.min(numbers.end));
                if until > from {
                    gaps.push(Gap { count: until - from, before: next.map(|run| run.due) });
                }
                from = next.map_or(numbers.end, |run| run.numbers.end);
            }
        }
        gaps
    }

    /// The index of the first run that ends above `number`.
    fn first_after(&self, number: u64) -> usize {
        self.runs.partition_point(|run| run.numbers.end <= number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn fill(random: &mut fastrand::Rng) -> (Ranges, BTreeSet<u64>) {
        let (mut ranges, mut plain) = (Ranges::default(), BTreeSet::new());
        for _ in 0..random.usize(..150) {
            let number = random.u64(..60);
            assert_eq!(ranges.contains(number), plain.contains(&number));
            if plain.insert(number) {
                ranges.insert(number..number + 1, 0);
            }
        }
        (ranges, plain)
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let ((ours, plain_ours), (theirs, plain_theirs)) =
                (fill(&mut random), fill(&mut random));
            let missing: u64 = ours.missing_from(&theirs).iter().map(|gap| gap.count).sum();
            assert_eq!(missing as usize, plain_ours.difference(&plain_theirs).count());
            let shared = plain_ours.intersection(&plain_theirs).count();
            assert_eq!(ours.count_within(&theirs) as usize, shared);
            let lacked = (10..50).filter(|number| !plain_ours.contains(number));
            assert!(ours.gaps_within(10..50).into_iter().flatten().eq(lacked));
        }
    }

    #[test]
    fn closing_old_gaps_keeps_every_member_and_the_recent_gaps() {
        let (mut ranges, count) = (Ranges::default(), 2 * MAX_RUNS as u64);
        (0..count).for_each(|index| ranges.insert_closing_old_gaps(2 * index..2 * index + 1));
        assert!((0..count).all(|index| ranges.contains(2 * index)) && !ranges.overflowed());
        assert!(ranges.contains(1) && !ranges.contains(2 * count - 20_001));
    }

    #[test]
    fn its_size_follows_the_gaps_up_to_a_limit() {
        let mut ranges = Ranges::default();
        (0..1000).rev().for_each(|number| ranges.insert(number..number + 1, 0));
        assert_eq!(ranges.runs.len(), 1);
        (0..MAX_RUNS as u64).for_each(|index| ranges.insert(2000 + 2 * index..2001 + 2 * index, 0));
        assert!(ranges.overflowed() && ranges.runs.len() == MAX_RUNS);
    }
}
