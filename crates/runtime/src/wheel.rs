//! A hierarchical timing wheel over millisecond ticks, with constant-time insert and cancel.
//!
//! Read a tick as digits in base 64. A timer sits on the level of the highest digit in which its
//! deadline differs from the wheel's time, in the slot named by that digit. So every timer of a
//! level is due before any of the next, and a bitmap per level finds the earliest slot at once.

use slab::Slab;

const DIGIT_BITS: usize = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = (u64::BITS as usize).div_ceil(DIGIT_BITS);
/// The list, after those of the slots, of timers that were late when they were inserted.
const OVERDUE: usize = LEVELS * SLOTS;
/// Ends a list. No timer has this index.
const END: usize = usize::MAX;

/// Names one timer. Once that has fired or been cancelled, the key matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerKey {
    index: usize,
    generation: u64,
}

#[derive(Debug)]
struct Timer<T> {
    deadline: u64,
    generation: u64,
    list: usize,
    previous: usize,
    next: usize,
    value: T,
}

#[derive(Clone, Copy, Debug)]
struct List {
    first: usize,
    last: usize,
}

#[derive(Debug)]
pub struct Wheel<T> {
    now: u64,
    generation: u64,
    timers: Slab<Timer<T>>,
    lists: Box<[List]>,
    /// One bit per list that is not empty.
    occupied: [u64; LEVELS + 1],
}

impl<T> Wheel<T> {
    pub fn new(now: u64) -> Self {
        Self {
            now,
            generation: 0,
            timers: Slab::new(),
            lists: vec![List { first: END, last: END }; OVERDUE + 1].into(),
            occupied: [0; LEVELS + 1],
        }
    }

    pub fn len(&self) -> usize {
        self.timers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub fn insert(&mut self, deadline: u64, value: T) -> TimerKey {
        self.generation += 1;
        let generation = self.generation;
        let timer = Timer { deadline, generation, list: END, previous: END, next: END, value };
        let index = self.timers.insert(timer);
        self.link(index);
        TimerKey { index, generation }
    }

    pub fn cancel(&mut self, key: TimerKey) -> Option<T> {
        self.get_mut(key)?;
        Some(self.remove(key.index))
    }

    pub fn get_mut(&mut self, key: TimerKey) -> Option<&mut T> {
        let timer = self.timers.get_mut(key.index)?;
        (timer.generation == key.generation).then_some(&mut timer.value)
    }

    /// When to call [`Self::pop_expired`] next: never after the earliest deadline. It may be before,
    /// once for each level that a distant timer has to descend.
    pub fn next_wake(&self) -> Option<u64> {
        self.earliest_list().map(|(_, start)| start)
    }

    /// Takes one timer whose deadline is `now` or earlier. Timers that were late when inserted come
    /// first, the others by deadline. The wheel's time never goes back.
    pub fn pop_expired(&mut self, now: u64) -> Option<T> {
        let now = now.max(self.now);
        while let Some((list, start)) = self.earliest_list().filter(|&(_, start)| start <= now) {
            self.now = self.now.max(start);
            if list < SLOTS || list == OVERDUE {
                return Some(self.remove(self.lists[list].first));
            }
            self.descend(list);
        }
        self.now = now;
        None
    }

    /// The list that is due first, and the first tick it covers.
    fn earliest_list(&self) -> Option<(usize, u64)> {
        if self.lists[OVERDUE].first != END {
            return Some((OVERDUE, 0));
        }
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        let slot = self.occupied[level].trailing_zeros() as usize;
        let shift = level * DIGIT_BITS;
        let higher_digits = (self.now >> shift) & !(SLOTS as u64 - 1);
        Some((level * SLOTS + slot, (higher_digits | slot as u64) << shift))
    }

    /// Spreads a slot whose time has come over the levels below it.
    fn descend(&mut self, list: usize) {
        let mut index = self.lists[list].first;
        self.lists[list] = List { first: END, last: END };
        self.occupied[list / SLOTS] &= !(1 << (list % SLOTS));
        while index != END {
            let next = self.timers[index].next;
            self.link(index);
            index = next;
        }
    }

    fn list_for(&self, deadline: u64) -> usize {
        if deadline < self.now {
            return OVERDUE;
        }
        let level = ((deadline ^ self.now) | 1).ilog2() as usize / DIGIT_BITS;
        level * SLOTS + (deadline >> (level * DIGIT_BITS)) as usize % SLOTS
    }

    fn link(&mut self, index: usize) {
        let list = self.list_for(self.timers[index].deadline);
        let previous = std::mem::replace(&mut self.lists[list].last, index);
        match previous {
            END => self.lists[list].first = index,
            _ => self.timers[previous].next = index,
        }
        self.occupied[list / SLOTS] |= 1 << (list % SLOTS);
        let timer = &mut self.timers[index];
        (timer.list, timer.previous, timer.next) = (list, previous, END);
    }

    fn remove(&mut self, index: usize) -> T {
        let Timer { list, previous, next, value, .. } = self.timers.remove(index);
        match previous {
            END => self.lists[list].first = next,
            _ => self.timers[previous].next = next,
        }
        match next {
            END => self.lists[list].last = previous,
            _ => self.timers[next].previous = previous,
        }
        if self.lists[list].first == END {
            self.occupied[list / SLOTS] &= !(1 << (list % SLOTS));
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::*;

    /// Any magnitude up to `bits` is as likely as any other.
    fn span(rng: &mut Rng, bits: u32) -> u64 {
        rng.u64(..) >> (u64::BITS - rng.u32(1..=bits))
    }

    fn follow_a_sorted_list(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let bits = [4, 8, 14, 30, 64][seed as usize % 5];
        let mut now = span(rng, 64);
        let mut wheel = Wheel::new(now);
        // Ordered by the tick at which a timer can first fire, late ones ahead, then by age.
        let mut sorted = BTreeSet::new();
        let mut issued = Vec::new();
        for id in 0..600 {
            match rng.u8(..10) {
                0..5 => {
                    let deadline = match rng.u8(..10) {
                        0 => now.saturating_sub(span(rng, bits)),
                        _ => now.saturating_add(span(rng, bits)),
                    };
                    let timer = (if deadline < now { None } else { Some(deadline) }, id, deadline);
                    sorted.insert(timer);
                    issued.push((wheel.insert(deadline, timer), timer));
                }
                5..7 => {
                    let Some(&(key, timer)) = rng.choice(&issued) else { continue };
                    assert_eq!(wheel.get_mut(key).copied(), sorted.get(&timer).copied());
                    assert_eq!(wheel.cancel(key), sorted.take(&timer), "seed {seed}");
                }
                _ => {
                    now = now.saturating_add(span(rng, bits.min(58)));
                    while let Some(&timer) = sorted.first().filter(|timer| timer.2 <= now) {
                        assert_eq!(wheel.pop_expired(now), sorted.take(&timer), "seed {seed}");
                    }
                    assert_eq!(wheel.pop_expired(now), None, "seed {seed}");
                    assert!(wheel.next_wake().is_none_or(|wake| wake > now), "seed {seed}");
                }
            }
            let earliest = sorted.iter().map(|timer| timer.2).min();
            assert_eq!(wheel.len(), sorted.len());
            assert_eq!(wheel.next_wake().is_some(), earliest.is_some());
            assert!(wheel.next_wake() <= earliest, "seed {seed}");
        }
    }

    #[test]
    fn the_wheel_behaves_as_a_sorted_list() {
        (0..200).for_each(follow_a_sorted_list);
    }

    #[test]
    fn the_most_distant_timer_costs_one_wake_a_level() {
        let mut wheel = Wheel::new(0);
        wheel.insert(u64::MAX, ());
        let mut wakes = Vec::new();
        while let Some(wake) = wheel.next_wake() {
            wakes.push(wake);
            assert_eq!(wheel.pop_expired(wake).is_some(), wake == u64::MAX);
        }
        assert_eq!(wakes.len(), LEVELS);
    }

    #[test]
    fn a_clock_that_steps_back_fires_nothing_early() {
        let mut wheel = Wheel::new(1_000);
        wheel.insert(1_001, "timer");
        assert_eq!(wheel.pop_expired(5), None);
        assert_eq!(wheel.pop_expired(1_001), Some("timer"));
    }
}
