//! Makes a pass's small receives together at its start, and its small sends together at its end.
//!
//! The kernel's TCP code is larger than a core's instruction cache, and so is the broker's. Taking
//! turns for every request would run both from cold caches.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use rustix::net::{SendFlags, send};

use super::socket::{receive_into, should_wait};
use super::spawn;
use super::watch::Watch;
use crate::Event;

/// Above this, the extra copy costs more than it saves.
pub const SMALL_BYTES: usize = 8 << 10;
/// More would keep the first of them waiting for too long.
const MAX_SENDS: usize = 32;
const RECEIVE_BUFFER_BYTES: usize = 64 << 10;

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}

#[derive(Default)]
struct Batch {
    /// The sockets that have become readable in this pass while a task waits for them.
    readable: Vec<Rc<Stream>>,
    received: BytesMut,
    /// Each with its part of `unsent`.
    sends: Vec<(Rc<Stream>, Range<usize>)>,
    unsent: Vec<u8>,
}

/// What a socket shares with its executor's batch.
pub(super) struct Stream {
    pub raw: socket2::Socket,
    pub writable: Watch,
    /// How much the task that waits for bytes can take, if that is little.
    pub wanted: Cell<usize>,
    /// What was received for it. That is all that there was, if it is less than was wanted.
    pub early: RefCell<Option<Early>>,
    is_in_batch: Cell<bool>,
    /// What the kernel had no room for. A task sends it, and later bytes wait for that.
    backlog: RefCell<Vec<u8>>,
    backlog_sent: Event,
}

pub(super) struct Early {
    pub bytes: io::Result<Bytes>,
    pub is_all: bool,
}

impl Stream {
    pub fn new(raw: socket2::Socket) -> Rc<Self> {
        Rc::new(Self {
            raw,
            writable: Watch::new(libc::POLLOUT),
            wanted: Cell::new(0),
            early: RefCell::default(),
            is_in_batch: Cell::new(false),
            backlog: RefCell::default(),
            backlog_sent: Event::default(),
        })
    }

    pub fn note_readable(self: Rc<Self>) {
        // The task may not have run since an earlier pass, and then takes both events for one.
        if let Some(early) = &mut *self.early.borrow_mut() {
            early.is_all = false;
        }
        if self.wanted.get() > 0 {
            BATCH.with_borrow_mut(|batch| batch.readable.push(self));
        }
    }

    /// Takes the bytes for the end of the pass, or returns false. A failure shows in the next call.
    pub fn send_later(self: &Rc<Self>, buffers: &[Bytes]) -> bool {
        let size: usize = buffers.iter().map(Bytes::len).sum();
        if size > SMALL_BYTES || self.has_unsent() {
            return false;
        }
        self.is_in_batch.set(true);
        let count = BATCH.with_borrow_mut(|Batch { sends, unsent, .. }| {
            sends.push((Rc::clone(self), unsent.len()..unsent.len() + size));
            buffers.iter().for_each(|buffer| unsent.extend_from_slice(buffer));
            sends.len()
        });
        if count == MAX_SENDS {
            send_all();
        }
        true
    }

    pub fn has_unsent(&self) -> bool {
        self.is_in_batch.get() || !self.backlog.borrow().is_empty()
    }

    /// Hands the kernel what it has room for.
    pub fn hurry(&self) {
        if self.is_in_batch.get() {
            send_all();
        }
    }

    /// Waits until the kernel has all that [`Self::send_later`] has taken.
    pub async fn flushed(&self) {
        self.hurry();
        self.backlog_sent.until(|| self.backlog.borrow().is_empty()).await;
    }

    /// How much is done with, which after a failure is all.
    fn try_send(&self, bytes: &[u8]) -> usize {
        match send(&self.raw, bytes, SendFlags::NOSIGNAL).map_err(io::Error::from) {
            Err(error) if should_wait(&error) => 0,
            sent => sent.unwrap_or(bytes.len()),
        }
    }

    /// Shutting the socket down ends it.
    async fn send_backlog(self: Rc<Self>) {
        while !self.backlog.borrow().is_empty() {
            let sent = self.try_send(&self.backlog.borrow());
            self.backlog.borrow_mut().drain(..sent);
            if sent == 0 {
                self.writable.next(&self.raw).await;
            }
        }
        self.backlog.take();
        self.backlog_sent.notify();
    }
}

pub(super) fn receive_all() {
    BATCH.with_borrow_mut(|Batch { readable, received, .. }| {
        for stream in readable.drain(..) {
            let wanted @ 1.. = stream.wanted.take() else { continue };
            if received.capacity() < wanted {
                received.reserve(RECEIVE_BUFFER_BYTES);
            }
            let outcome = receive_into(&stream.raw, received, wanted);
            let is_all = outcome.as_ref().is_ok_and(|&count| count < wanted);
            let bytes = outcome.map(|_| received.split().freeze());
            stream.early.replace(Some(Early { bytes, is_all }));
        }
    });
}

pub(super) fn send_all() {
    BATCH.with_borrow_mut(|Batch { sends, unsent, .. }| {
        for (stream, part) in sends.drain(..) {
            stream.is_in_batch.set(false);
            let bytes = &unsent[part];
            if let rest @ [_, ..] = &bytes[stream.try_send(bytes)..] {
                stream.backlog.replace(rest.into());
                spawn(stream.send_backlog());
            }
        }
        unsent.clear();
    });
}
