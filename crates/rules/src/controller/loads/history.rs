//! Bytes by second on the controller's clock, summed into windows.
//!
//! A second stays open until every broker has reported past its end. So a window holds the same
//! seconds of all brokers, and a partition's bytes count once, whichever of them led it.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kring_wire::ids::{BrokerId, PartitionId};

/// A window moves on by one slice at a time, so it spans up to a fifth more than its length.
const SLICES_PER_WINDOW: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Series {
    Produced(PartitionId),
    Consumed(PartitionId),
    ConsumedFromFollowers(PartitionId),
    Listener(BrokerId, u16),
}

type Sums = HashMap<Series, f64>;

pub(super) struct History {
    /// Shortest first.
    windows: Vec<Window>,
    first_open: u64,
    open: VecDeque<Sums>,
}

pub(super) struct Window {
    pub length_seconds: u64,
    /// Oldest first, each with its number of seconds.
    slices: VecDeque<(u64, Sums)>,
}

impl History {
    pub fn new(mut lengths_seconds: Vec<u64>) -> Self {
        lengths_seconds.sort_unstable();
        lengths_seconds.dedup();
        let window = |length_seconds| Window { length_seconds, slices: VecDeque::new() };
        let windows = lengths_seconds.into_iter().map(window).collect();
        Self { windows, first_open: 0, open: VecDeque::new() }
    }

    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    pub fn shortest(&self) -> &Window {
        &self.windows[0]
    }

    pub fn longest(&self) -> &Window {
        &self.windows[self.windows.len() - 1]
    }

    /// Where all windows end.
    pub fn end(&self) -> f64 {
        self.first_open as f64
    }

    /// Forgets everything before the first whole second after `now`.
    pub fn restart(&mut self, now: f64) {
        self.windows.iter_mut().for_each(|window| window.slices.clear());
        self.open.clear();
        self.first_open = now.ceil() as u64;
    }

    /// Spreads the amounts evenly over `span`. What falls into a closed second is dropped.
    pub fn add(&mut self, span: Range<f64>, amounts: &[(Series, u64)]) {
        for second in self.first_open.max(span.start as u64)..span.end.ceil() as u64 {
            let overlap = span.end.min((second + 1) as f64) - span.start.max(second as f64);
            let share = overlap / (span.end - span.start);
            let place = (second - self.first_open) as usize;
            self.open.resize_with(self.open.len().max(place + 1), Sums::default);
            for &(series, bytes) in amounts {
                *self.open[place].entry(series).or_default() += share * bytes as f64;
            }
        }
    }

    pub fn close_until(&mut self, time: f64) {
        while self.end() + 1.0 <= time {
            let sums = self.open.pop_front().unwrap_or_default();
            self.windows.iter_mut().for_each(|window| window.push_second(&sums));
            self.first_open += 1;
        }
    }
}

impl Window {
    pub fn covered_seconds(&self) -> u64 {
        self.slices.iter().map(|(seconds, _)| seconds).sum()
    }

    pub fn bytes(&self, series: Series) -> f64 {
        self.slices.iter().filter_map(|(_, sums)| sums.get(&series)).fold(0.0, |sum, it| sum + it)
    }

    /// Those that have had traffic.
    pub fn partitions(&self) -> HashSet<PartitionId> {
        let partition = |series: &Series| match *series {
            Series::Produced(id) | Series::Consumed(id) | Series::ConsumedFromFollowers(id) => {
                Some(id)
            }
            Series::Listener(..) => None,
        };
        self.slices.iter().flat_map(|(_, sums)| sums.keys()).filter_map(partition).collect()
    }

    fn push_second(&mut self, sums: &Sums) {
        let slice_seconds = self.length_seconds.div_ceil(SLICES_PER_WINDOW);
        if self.slices.back().is_none_or(|(seconds, _)| *seconds == slice_seconds) {
            self.slices.push_back((0, Sums::default()));
        }
        let (seconds, slice) = self.slices.back_mut().expect("one was found or added");
        *seconds += 1;
        for (&series, bytes) in sums {
            *slice.entry(series).or_default() += bytes;
        }
        let spare_seconds = self.covered_seconds().saturating_sub(self.length_seconds);
        self.slices.pop_front_if(|(seconds, _)| *seconds <= spare_seconds);
    }
}
