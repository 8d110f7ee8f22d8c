//! A value for each offset of a range, kept once for each run of equal neighbours.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use kring_wire::ids::Offset;

#[derive(Clone, Debug, PartialEq)]
pub struct Runs<T> {
    start: Offset,
    /// By the offset after the run.
    by_end: BTreeMap<Offset, T>,
}

impl<T: Clone + PartialEq> Runs<T> {
    pub fn empty_at(start: Offset) -> Self {
        Self { start, by_end: BTreeMap::new() }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.by_end.last_key_value().map_or(self.start, |(&end, _)| end)
    }

    pub fn count(&self) -> usize {
        self.by_end.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<Offset>, &T)> {
        self.within(self.start..self.end())
    }

    /// The runs at the edges are cut to fit.
    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, &T)> {
        let mut next = offsets.start.max(self.start);
        self.by_end.range((Excluded(next), Unbounded)).map_while(move |(&end, value)| {
            let first = std::mem::replace(&mut next, end);
            (first < offsets.end).then(|| (first..end.min(offsets.end), value))
        })
    }

    /// Gives `value` to the offsets from the end up to `until`, if there are any.
    pub fn extend_to(&mut self, until: Offset, value: T) {
        let end = self.end();
        if until > end {
            self.by_end.insert(until, value);
            self.join(end..end);
        }
    }

    /// Leaves out the offsets that have no value.
    pub fn update(&mut self, offsets: Range<Offset>, mut change: impl FnMut(&mut T)) {
        let (first, until) = (offsets.start.max(self.start), offsets.end.min(self.end()));
        if first < until {
            self.split_at(first);
            self.split_at(until);
            self.by_end.range_mut(first.next()..=until).for_each(|(_, value)| change(value));
            self.join(first..until);
        }
    }

    /// The start never goes back.
    pub fn forget_before(&mut self, start: Offset) {
        self.start = self.start.max(start);
        while let Some(run) = self.by_end.first_entry().filter(|run| *run.key() <= start) {
            run.remove();
        }
    }

    fn split_at(&mut self, offset: Offset) {
        if let Some((&end, value)) = self.by_end.range(offset..).next()
            && offset > self.start
            && offset < end
        {
            self.by_end.insert(offset, value.clone());
        }
    }

    /// Removes the needless borders in and around `offsets`.
    fn join(&mut self, offsets: Range<Offset>) {
        let runs = self.by_end.range(offsets.start..);
        let pairs = runs.clone().take_while(|(end, _)| **end <= offsets.end).zip(runs.skip(1));
        let needless = pairs.filter(|((_, one), (_, next))| one == next).map(|((&end, _), _)| end);
        for end in needless.collect::<smallvec::SmallVec<[_; 4]>>() {
            self.by_end.remove(&end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_a_value_for_each_offset() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut runs, mut start, mut values) = (Runs::empty_at(Offset(0)), 0, Vec::new());
            for _ in 0..60 {
                let (value, [first, until]) =
                    (random.u8(..3), [(); 2].map(|()| random.usize(..40)));
                let offsets = Offset(first as i64)..Offset(until as i64);
                match random.u8(..10) {
                    0 => {
                        runs.forget_before(Offset(first as i64 / 2));
                        start = start.max(first / 2);
                        values.resize(values.len().max(start), 0);
                    }
                    1..4 => {
                        runs.extend_to(offsets.end, value);
                        values.resize(values.len().max(until), value);
                    }
                    _ => {
                        runs.update(offsets, |old| *old = value);
                        values.iter_mut().take(until).skip(first).for_each(|old| *old = value);
                    }
                }
                let each =
                    runs.iter().flat_map(|(it, &value)| (it.start.0..it.end.0).map(move |_| value));
                assert_eq!(Vec::from_iter(each), values[start..], "seed {seed}");
                assert_eq!(runs.count(), values[start..].chunk_by(u8::eq).count(), "seed {seed}");
            }
        }
    }
}
