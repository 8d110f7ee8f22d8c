//! Reads a connection's frames, within the shard's limits on memory.

use std::cell::Cell;
use std::io;
use std::pin::pin;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::{Either, select};
use kafka_protocol::messages::ApiKey;
use kring_runtime::{self as runtime, Socket};
use kring_wire::RequestHead;

use crate::shard::{Charge, Requester, Shard, Timers};

/// Small frames are cut out of a buffer of this size; a larger one gets its own.
const CHUNK_BYTES: usize = 8 << 10;
const LEAST_READ_BYTES: usize = 1 << 10;
/// Beyond this a frame's buffer grows with what arrives, not with what its length claims.
const TRUSTED_BYTES: usize = 2 << 20;
/// Stands for the reply, and for the state that a request needs while it waits.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
/// A client's time starts anew whenever this much, or this part of a larger frame, has arrived.
const LEAST_STRIDE_BYTES: usize = 64 << 10;
const STRIDES_PER_FRAME: usize = 16;
const STRIDE_TIMEOUT_MS: u64 = 60_000;

const LENGTH_BYTES: usize = 4;
/// The API key, the version and the correlation id.
const HEAD_BYTES: usize = 8;
/// Above the longest client id that a quota can name.
const PEEKED_BYTES: usize = 1 << 10;

pub struct Frame {
    pub head: RequestHead,
    pub bytes: Bytes,
    pub charge: Charge,
}

impl Frame {
    /// What the budget does not count.
    pub fn held_bytes(&self) -> usize {
        if is_produce(self.head) { 0 } else { self.bytes.len() }
    }
}

/// Only produces wait for the budget, so they cannot starve the requests that release them.
pub fn is_produce(head: RequestHead) -> bool {
    head.api_key == ApiKey::Produce as i16
}

pub fn too_slow() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, "the client is too slow for the memory it holds")
}

pub fn evicted() -> io::Error {
    let reason = "the shard is short of descriptors or past kring.max.held.bytes.per.shard";
    io::Error::new(io::ErrorKind::QuotaExceeded, reason)
}

pub struct Frames<'a> {
    pub shard: &'a Shard,
    pub socket: &'a Socket,
    pub unread: BytesMut,
    pub active_ms: &'a Cell<u64>,
}

impl Frames<'_> {
    /// Waits for the start of the next frame, and returns it with the frame's length.
    pub async fn peek(&mut self) -> io::Result<(RequestHead, usize)> {
        self.fill(LENGTH_BYTES).await?;
        let claimed = (&self.unread[..]).get_i32();
        let limit = self.shard.view().config.socket_request_max_bytes;
        if !(HEAD_BYTES as i32..=limit).contains(&claimed) {
            let fault = format!("a frame of {claimed} bytes; socket.request.max.bytes is {limit}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
        }
        self.fill(LENGTH_BYTES + HEAD_BYTES).await?;
        let head = RequestHead::peek(&self.unread[LENGTH_BYTES..]);
        Ok((head.ok_or(io::ErrorKind::InvalidData)?, claimed as usize))
    }

    /// Of the frame that was peeked at. A malformed header is left for the decoder to refuse.
    pub async fn peek_client_id(&mut self, length: usize) -> io::Result<String> {
        let end = LENGTH_BYTES + length.min(HEAD_BYTES + PEEKED_BYTES);
        self.fill(end).await?;
        let mut rest = &self.unread[LENGTH_BYTES + HEAD_BYTES..end];
        let id_bytes = usize::try_from(rest.try_get_i16().unwrap_or(0)).unwrap_or(0);
        Ok(String::from_utf8_lossy(&rest[..id_bytes.min(rest.len())]).into_owned())
    }

    /// Reads the frame that was peeked at.
    pub async fn take(&mut self, head: RequestHead, length: usize) -> io::Result<Frame> {
        self.unread.advance(LENGTH_BYTES);
        let mut charge = self.shard.budget.open_charge();
        if is_produce(head) {
            // It is not idle while it waits in line.
            self.active_ms.set(Timers::now_ms());
            self.shard.budget.room().await;
            charge.add(REQUEST_OVERHEAD_BYTES + self.unread.len().min(length));
        }
        let bytes = if self.unread.len() >= length {
            self.unread.split_to(length).freeze()
        } else {
            runtime::boxed(|| self.read_rest(length, is_produce(head).then_some(&mut charge)))
                .await?
        };
        self.active_ms.set(Timers::now_ms());
        Ok(Frame { head, bytes, charge })
    }

    pub async fn until_next_begins(&mut self) -> io::Result<()> {
        self.fill(1).await
    }

    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.unread.len() < wanted {
            // The last frame is mostly done with by now, which frees the whole buffer.
            let is_renewed = self.unread.is_empty() && self.unread.try_reclaim(CHUNK_BYTES);
            if !is_renewed && self.unread.capacity() - self.unread.len() < LEAST_READ_BYTES {
                self.unread.reserve(CHUNK_BYTES - self.unread.len());
            }
            self.socket.receive(&mut self.unread, usize::MAX).await?;
        }
        Ok(())
    }

    /// The last read also asks for the next frame's head, which shows whether the socket is empty.
    async fn read_rest(
        &mut self,
        length: usize,
        mut charge: Option<&mut Charge>,
    ) -> io::Result<Bytes> {
        let wanted = length + LENGTH_BYTES + HEAD_BYTES;
        let mut frame = BytesMut::with_capacity(wanted.min(TRUSTED_BYTES));
        frame.extend_from_slice(&self.unread);
        self.unread.clear();
        let stride = LEAST_STRIDE_BYTES.max(length / STRIDES_PER_FRAME);
        let (mut since_ms, mut stride_end) = (Timers::now_ms(), stride);
        // A client that trickles does not get to wait in line, where its time would not run.
        let mut admitted = frame.len() + CHUNK_BYTES;
        while frame.len() < length {
            let mut has_waited = false;
            if let Some(charge) = charge.as_mut().filter(|_| frame.len() >= admitted) {
                has_waited = charge.room().await;
                admitted = frame.len() + CHUNK_BYTES;
            }
            if has_waited || frame.len() >= stride_end {
                (since_ms, stride_end) = (Timers::now_ms(), frame.len() + stride);
            }
            let missing = wanted - frame.len();
            if frame.len() == frame.capacity() {
                frame.reserve(missing.min(frame.len()));
            }
            let limit = missing.min(TRUSTED_BYTES);
            match &mut charge {
                Some(charge) => self.receive_charged(&mut frame, limit, since_ms, charge).await?,
                None => self.receive_held(&mut frame, limit, since_ms).await?,
            }
        }
        self.unread.extend_from_slice(&frame[length..]);
        frame.truncate(length);
        Ok(frame.freeze())
    }

    async fn receive_charged(
        &self,
        frame: &mut BytesMut,
        limit: usize,
        since_ms: u64,
        charge: &mut Charge,
    ) -> io::Result<()> {
        let Shard { budget, timers, .. } = self.shard;
        let outstayed = budget.outstayed(timers, charge.held_up(), since_ms, STRIDE_TIMEOUT_MS);
        match select(pin!(self.socket.receive(frame, limit)), pin!(outstayed)).await {
            Either::Left((received, _)) => charge.add(received?),
            Either::Right(_) => return Err(too_slow()),
        }
        runtime::yield_if_needed().await;
        Ok(())
    }

    async fn receive_held(
        &self,
        frame: &mut BytesMut,
        limit: usize,
        since_ms: u64,
    ) -> io::Result<()> {
        let Shard { held_bytes, timers, .. } = self.shard;
        let held = frame.len();
        let receive = pin!(async {
            runtime::yield_if_needed().await;
            self.socket.receive(frame, limit).await.map(drop)
        });
        let received = timers.before(
            since_ms + STRIDE_TIMEOUT_MS,
            held_bytes.during(Requester::Client, held, receive),
        );
        received.await.ok_or_else(too_slow)?.ok_or_else(evicted)?
    }
}
