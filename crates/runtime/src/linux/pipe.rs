//! The process's pipes for splicing. They come out of an allowance that all of a user's processes
//! share, 64 MiB by default, past which every new pipe of that user is tiny.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::pipe::{PipeFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with};

const ALL_PIPES_BYTES: usize = 16 << 20;
const LARGEST_BYTES: usize = 1 << 20;
/// With a smaller pipe, copying is cheaper.
const USEFUL_BYTES: usize = 64 << 10;

pub(super) struct Pipe {
    pub reader: OwnedFd,
    pub writer: Arc<OwnedFd>,
    pub capacity: usize,
}

#[derive(Clone)]
pub struct Pipes(Arc<Mutex<State>>);

struct State {
    most: usize,
    lent: usize,
    /// The last is lent first.
    idle: Vec<Pipe>,
    /// So many of the first were not lent since [`Pipes::close_unused`].
    unused: usize,
}

/// The right to one pipe. A pipe that is not given back may hold bytes, so it is closed.
pub(super) struct Loan<'a> {
    pipes: &'a Pipes,
    empty: Option<Pipe>,
}

impl Pipes {
    pub fn new(most: usize) -> Self {
        Self(Arc::new(Mutex::new(State { most, lent: 0, idle: Vec::new(), unused: 0 })))
    }

    /// Closes those that were not lent since the last call.
    pub fn close_unused(&self) {
        let mut state = self.state();
        let unused = state.unused;
        let closed: Vec<_> = state.idle.drain(..unused).collect();
        state.unused = state.idle.len();
        drop((state, closed));
    }

    pub(super) fn borrow(&self) -> Option<(Pipe, Loan<'_>)> {
        let mut state = self.state();
        if state.lent == state.most {
            return None;
        }
        let (idle, bytes) = (state.idle.pop(), ALL_PIPES_BYTES / state.most.next_power_of_two());
        (state.lent, state.unused) = (state.lent + 1, state.unused.min(state.idle.len()));
        drop(state);
        let loan = Loan { pipes: self, empty: None };
        Some((idle.or_else(|| Pipe::new(bytes.min(LARGEST_BYTES)))?, loan))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pipe {
    fn new(bytes: usize) -> Option<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let capacity =
            fcntl_setpipe_size(&writer, bytes).or_else(|_| fcntl_getpipe_size(&writer)).ok()?;
        (capacity >= USEFUL_BYTES).then(|| Self { reader, writer: Arc::new(writer), capacity })
    }
}

impl Loan<'_> {
    pub fn give_back(mut self, empty: Pipe) {
        self.empty = Some(empty);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.pipes.state();
        state.lent -= 1;
        state.idle.extend(self.empty.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_are_made_and_only_those_in_use_are_kept() {
        let pipes = Pipes::new(24);
        let all: Vec<_> = std::iter::from_fn(|| pipes.borrow()).collect();
        assert_eq!(all.len(), 24);
        assert!(all.iter().map(|(pipe, _)| pipe.capacity).sum::<usize>() <= ALL_PIPES_BYTES);
        all.into_iter().for_each(|(pipe, loan)| loan.give_back(pipe));

        pipes.close_unused();
        assert_eq!(pipes.state().idle.len(), 24);
        pipes.borrow().into_iter().for_each(|(pipe, loan)| loan.give_back(pipe));
        pipes.close_unused();
        assert_eq!(pipes.state().idle.len(), 1);
    }
}
