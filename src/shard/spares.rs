//! The buffers of a shard's finished requests, for the next ones, which then allocate nothing.

use std::any::Any;
use std::cell::{Cell, RefCell};

/// A larger one is freed, since its request had enough else to do.
const LARGEST_BYTES: usize = 64 << 10;

pub trait Reusable: Default + 'static {
    /// Empties it, and returns about how much memory it keeps.
    fn empty(&mut self) -> usize;
}

pub struct Spares {
    limit: usize,
    /// A `Vec<(Box<T>, usize)>` for each of the few types, with the bytes of each.
    stacks: RefCell<Vec<Box<dyn Any>>>,
    bytes: Cell<usize>,
}

impl Spares {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, stacks: RefCell::default(), bytes: Cell::new(0) }
    }

    pub fn take<T: Reusable>(&self) -> Box<T> {
        let Some((spare, bytes)) = self.with_stack(Vec::pop) else { return Box::default() };
        self.bytes.update(|total| total - bytes);
        spare
    }

    pub fn give_back<T: Reusable>(&self, mut spare: Box<T>) {
        let bytes = size_of::<T>() + spare.empty();
        if bytes <= LARGEST_BYTES && self.bytes.get() + bytes <= self.limit {
            self.bytes.update(|total| total + bytes);
            self.with_stack(|stack| stack.push((spare, bytes)));
        }
    }

    fn with_stack<T: 'static, R>(&self, job: impl FnOnce(&mut Vec<(Box<T>, usize)>) -> R) -> R {
        let mut stacks = self.stacks.borrow_mut();
        if let Some(stack) = stacks.iter_mut().find_map(|stack| stack.downcast_mut()) {
            return job(stack);
        }
        let mut stack = Vec::new();
        let outcome = job(&mut stack);
        stacks.push(Box::new(stack));
        outcome
    }
}

/// Empties a list, and returns the memory that it keeps.
pub fn empty_list<T>(list: &mut Vec<T>) -> usize {
    list.clear();
    list.capacity() * size_of::<T>()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Reusable for Vec<u8> {
        fn empty(&mut self) -> usize {
            empty_list(self)
        }
    }

    #[test]
    fn only_so_many_small_ones_are_kept() {
        let spares = Spares::new(64 * LARGEST_BYTES);
        spares.give_back(Box::new(vec![1_u8; LARGEST_BYTES]));
        assert_eq!(spares.take::<Vec<u8>>().capacity(), 0);

        let bytes = LARGEST_BYTES - size_of::<Vec<u8>>();
        (0..100).for_each(|_| spares.give_back(Box::new(vec![1_u8; bytes])));
        let kept = (0..100).map(|_| spares.take::<Vec<u8>>()).filter(|it| it.capacity() > 0);
        assert!(kept.map(|it| it.len()).eq([0; 64]));
    }
}
