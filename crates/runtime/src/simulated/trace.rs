//! What a run leaves behind: a digest of all that happened, its rare paths, and a readable trace.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use super::{clock, scheduler};

thread_local! {
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
    static IS_PRINTED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn digest(event: impl Hash) {
    DIGEST.set(FixedState::default().hash_one((DIGEST.get(), event)));
}

/// A hash of every step, packet, write and line of the trace so far.
pub fn trace_digest() -> u64 {
    DIGEST.get()
}

pub fn print_trace() {
    IS_PRINTED.set(true);
}

pub fn trace(line: fmt::Arguments<'_>) {
    let line = line.to_string();
    digest(&line);
    if IS_PRINTED.get() {
        let host = scheduler::running_process().map(|process| process.host().name());
        println!("{:9.4} {:9} {line}", clock::elapsed().as_secs_f64(), host.unwrap_or_default());
    }
}

/// Notes that a rare path has been taken.
pub fn reached(path: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(path));
}

pub fn paths_reached() -> BTreeSet<&'static str> {
    REACHED.with_borrow(Clone::clone)
}
