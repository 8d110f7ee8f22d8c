//! What both ends of a stream do: send messages, read them, and notice silence.
//!
//! Messages are postcard's encoding, one after another, with batches as they are in between.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use kring_runtime::{Event, Piece, SendPath, Socket};
use kring_wire::Batch;
use kring_wire::ids::BrokerId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::shard::{Shard, Timers};

/// Above the longest message.
const MESSAGE_BYTES: usize = 128;
/// A larger batch is sent from the buffer in which it came.
const COPIED_BYTES: usize = 2 << 10;
const RECEIVE_BYTES: usize = 64 << 10;
const LEAST_RECEIVE_BYTES: usize = 16 << 10;
const LONGEST_TICK_MS: u64 = 200;
/// A peer that runs is heard in every other tick at least.
const TICKS_PER_TIMEOUT: u64 = 5;

#[derive(Default)]
pub(super) struct Channel {
    /// What is to be sent: the pieces, and then the bytes.
    pieces: RefCell<Vec<Piece>>,
    bytes: RefCell<BytesMut>,
    has_output: Cell<bool>,
    filled: Event,
    /// Since the last tick.
    has_sent: Cell<bool>,
    has_heard: Cell<bool>,
    /// Counted in ticks, so that a shard that was held up itself does not blame its peers.
    silent_ms: Cell<u64>,
}

impl Channel {
    /// It leaves with all others of this pass.
    pub fn put(&self, message: &impl Serialize) {
        let mut buffer = [0; MESSAGE_BYTES];
        let encoded = postcard::to_slice(message, &mut buffer).expect("a message is short");
        self.bytes.borrow_mut().extend_from_slice(encoded);
        if !self.has_output.replace(true) {
            self.filled.notify();
        }
    }

    /// After its message.
    pub fn put_batch(&self, shard: &Shard, Batch { header, body }: &Batch) {
        let mut copied = header.size;
        self.bytes.borrow_mut().extend_from_slice(&header.encode());
        if header.size <= COPIED_BYTES {
            self.bytes.borrow_mut().extend_from_slice(body);
        } else {
            copied -= body.len();
            self.put_pieces([Piece::Memory(body.clone())]);
        }
        shard.sender.count(SendPath::Memory, copied);
    }

    pub fn put_pieces(&self, more: impl IntoIterator<Item = Piece>) {
        let (mut pieces, bytes) = (self.pieces.borrow_mut(), self.bytes.borrow_mut().split());
        if !bytes.is_empty() {
            pieces.push(Piece::Framing(bytes.freeze()));
        }
        pieces.extend(more);
    }

    /// Drops what was meant for an earlier connection.
    pub fn clear(&self) {
        drop((self.pieces.take(), self.bytes.take()));
    }

    pub async fn send(&self, shard: &Shard, socket: &Socket) -> io::Result<Infallible> {
        let mut sending = Vec::new();
        loop {
            self.filled.until(|| self.has_output.take()).await;
            self.put_pieces([]);
            std::mem::swap(&mut sending, &mut self.pieces.borrow_mut());
            self.has_sent.set(true);
            shard.sender.send(socket, &mut sending).await?;
        }
    }

    pub fn note_heard(&self) {
        self.has_heard.set(true);
    }

    /// Waits for the next tick, and tells the control plane what was heard of `peer`.
    pub async fn tick(&self, shard: &Shard, peer: BrokerId) {
        let config = shard.config();
        let timeout_ms = config.broker_silence_timeout_ms.min(config.replica_socket_timeout_ms);
        let tick_ms = (timeout_ms as u64).div_ceil(TICKS_PER_TIMEOUT).min(LONGEST_TICK_MS);
        // All of a shard's streams share one wake-up.
        shard.timers.sleep_until((Timers::now_ms() + 1).next_multiple_of(tick_ms)).await;
        if self.has_heard.take() {
            self.silent_ms.set(0);
            return shard.control().contacts().note_heard(peer);
        }
        self.silent_ms.update(|silent_ms| silent_ms + tick_ms);
        if self.silent_ms.get() >= config.broker_silence_timeout_ms as u64 {
            shard.control().contacts().note_silent(peer);
        }
    }

    /// Call it at each tick of an open connection. It fails once that has timed out.
    pub fn keep_alive(&self, shard: &Shard, alive: &impl Serialize) -> io::Result<()> {
        if !self.has_sent.take() {
            self.put(alive);
        }
        let is_over = self.silent_ms.get() >= shard.config().replica_socket_timeout_ms as u64;
        if is_over { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

pub(super) struct Receiver<'a> {
    pub channel: &'a Channel,
    pub socket: &'a Socket,
    pub unread: BytesMut,
}

impl Receiver<'_> {
    pub async fn message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if self.unread.is_empty() {
                self.receive(0).await?;
            }
            match postcard::take_from_bytes(&self.unread) {
                Ok((message, rest)) => {
                    self.unread.advance(self.unread.len() - rest.len());
                    return Ok(message);
                }
                Err(postcard::Error::DeserializeUnexpectedEnd) => self.receive(0).await?,
                Err(error) => return Err(malformed(error)),
            }
        }
    }

    pub async fn records(&mut self, size: usize) -> io::Result<Bytes> {
        if size > i32::MAX as usize {
            return Err(malformed(format!("records of {size} bytes")));
        }
        while self.unread.len() < size {
            self.receive(size - self.unread.len()).await?;
        }
        Ok(self.unread.split_to(size).freeze())
    }

    async fn receive(&mut self, missing: usize) -> io::Result<()> {
        let unread = &mut self.unread;
        // Using the same few bytes again keeps them in the cache.
        let is_renewed = unread.is_empty() && unread.try_reclaim(RECEIVE_BYTES.max(missing));
        if !is_renewed && unread.capacity() - unread.len() < missing.max(LEAST_RECEIVE_BYTES) {
            unread.reserve(RECEIVE_BYTES.max(missing + LEAST_RECEIVE_BYTES));
        }
        self.socket.receive(unread, usize::MAX).await?;
        self.channel.note_heard();
        Ok(())
    }
}

pub(super) fn malformed(fault: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a malformed replication stream: {fault}"))
}
