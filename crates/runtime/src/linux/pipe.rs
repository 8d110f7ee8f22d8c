//! A shard's pipes for splicing. They are kept, because an ordinary user gets few large ones.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::pipe::{PipeFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with};

const MAX_PIPES: usize = 8;
const WANTED_BYTES: usize = 1 << 20;
/// Past the user's allowance the kernel gives pipes so small that copying is cheaper.
const USEFUL_BYTES: usize = 64 << 10;

pub(super) struct Pipe {
    pub reader: OwnedFd,
    pub writer: Arc<OwnedFd>,
    pub capacity: usize,
}

#[derive(Default)]
pub(super) struct Pipes {
    idle: RefCell<Vec<Pipe>>,
    lent: Cell<usize>,
}

/// The right to one pipe. A pipe that is not given back may hold bytes, so it is closed.
pub(super) struct Loan<'a>(&'a Pipes);

impl Pipes {
    pub fn borrow(&self) -> Option<(Pipe, Loan<'_>)> {
        if self.lent.get() == MAX_PIPES {
            return None;
        }
        let pipe = self.idle.borrow_mut().pop().or_else(Pipe::new)?;
        self.lent.set(self.lent.get() + 1);
        Some((pipe, Loan(self)))
    }
}

impl Pipe {
    fn new() -> Option<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let capacity = fcntl_setpipe_size(&writer, WANTED_BYTES)
            .or_else(|_| fcntl_getpipe_size(&writer))
            .ok()?;
        (capacity >= USEFUL_BYTES).then(|| Self { reader, writer: Arc::new(writer), capacity })
    }
}

impl Loan<'_> {
    pub fn give_back(self, empty: Pipe) {
        self.0.idle.borrow_mut().push(empty);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.lent.set(self.0.lent.get() - 1);
    }
}
