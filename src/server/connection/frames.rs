//! Reads a connection's frames, within the shard's limits on memory.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::{Either, select};
use kafka_protocol::messages::ApiKey;
use kring_runtime::{self as runtime, Socket, clock};
use kring_wire::RequestHead;

use super::pace::Pace;
use crate::metrics::{Cause, Wait, Waits};
use crate::shard::{Charge, Requester, Shard, Timers};

/// Small frames are cut out of a buffer of this size; a larger one gets its own.
const CHUNK_BYTES: usize = 8 << 10;
const LEAST_READ_BYTES: usize = 1 << 10;
/// Beyond this a frame's buffer grows with what arrives, not with what its length claims.
const TRUSTED_BYTES: usize = 2 << 20;
/// Many frames may get their bytes at once, and each read is a step that a small request waits for.
const READ_BYTES: usize = 256 << 10;
/// Stands for the reply, and for the state that a request needs while it waits.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;

/// The kernel's clock is too coarse to show a shorter wait in the socket.
const SHORTEST_UNREAD: Duration = Duration::from_millis(10);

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
    active_ms: &'a Cell<u64>,
    waits: &'a Waits,
    /// How long the frames in the buffer have lain there and in the socket, if that was long.
    neglect: Option<Wait>,
    /// When the connection was muted, if nothing has been read since.
    muted_at: Option<Instant>,
}

impl<'a> Frames<'a> {
    pub fn new(
        (shard, socket): (&'a Shard, &'a Socket),
        unread: BytesMut,
        active_ms: &'a Cell<u64>,
        waits: &'a Waits,
    ) -> Self {
        Self { shard, socket, unread, active_ms, waits, neglect: None, muted_at: None }
    }

    /// A quota has kept the connection from being read since `start`.
    pub fn note_mute(&mut self, start: Instant) {
        let before = self.neglect.map_or(Duration::ZERO, |wait| wait.time);
        self.neglect = Some(Wait { cause: Cause::Quota, time: before + (clock::recent() - start) });
        self.muted_at.get_or_insert(start);
    }

    /// For a frame that was not in the buffer, and that has been asked for since `asked`.
    fn note_arrival(&mut self, asked: Instant) {
        let pause = self.shard.note_read();
        self.neglect = match self.muted_at.take() {
            Some(muted_at) => self.time_in_socket(Cause::Quota, muted_at..asked),
            None if asked < pause.end => {
                let stall = Cause::Stall(self.shard.index);
                self.time_in_socket(stall, pause.start.max(asked)..pause.end)
            }
            None => None,
        };
    }

    /// The part of `during` in which the bytes that were just read were there already.
    #[cold]
    fn time_in_socket(&self, cause: Cause, during: Range<Instant>) -> Option<Wait> {
        let arrival = clock::now().checked_sub(self.socket.since_last_arrival())?;
        let time = during.end.saturating_duration_since(arrival.max(during.start));
        (time >= SHORTEST_UNREAD).then_some(Wait { cause, time })
    }

    /// Waits for the start of the next frame, and returns it with the frame's length.
    pub async fn peek(&mut self) -> io::Result<(RequestHead, usize)> {
        let asked = (self.unread.len() < LENGTH_BYTES + HEAD_BYTES).then(clock::recent);
        self.fill(LENGTH_BYTES).await?;
        let claimed = (&self.unread[..]).get_i32();
        let limit = self.shard.view().config.socket_request_max_bytes;
        if !(HEAD_BYTES as i32..=limit).contains(&claimed) {
            let fault = format!("a frame of {claimed} bytes; socket.request.max.bytes is {limit}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
        }
        self.fill(LENGTH_BYTES + HEAD_BYTES).await?;
        asked.inspect(|&asked| self.note_arrival(asked));
        self.neglect.inspect(|&wait| self.waits.note_unread(wait));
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

    /// Reads the frame that was peeked at. A produce waits for the budget, or until `is_light` says
    /// that its connection may have so many bytes regardless.
    pub async fn take(
        &mut self,
        head: RequestHead,
        length: usize,
        is_light: impl AsyncFn(usize),
    ) -> io::Result<Frame> {
        self.unread.advance(LENGTH_BYTES);
        let mut charge = self.shard.budget.open_charge();
        let bytes = if self.unread.len() < length {
            let charge = is_produce(head).then_some(&mut charge);
            (self.neglect, self.muted_at) = (None, None);
            runtime::boxed(|| self.read_rest(length, charge, is_light)).await?
        } else {
            if is_produce(head) {
                if self.shard.budget.is_tight() {
                    runtime::boxed(|| self.wait_for_budget(length, &is_light)).await;
                }
                charge.add(REQUEST_OVERHEAD_BYTES + length);
            }
            self.unread.split_to(length).freeze()
        };
        self.active_ms.set(Timers::now_ms());
        Ok(Frame { head, bytes, charge })
    }

    async fn wait_for_budget(&self, length: usize, is_light: impl AsyncFn(usize)) {
        // It is not idle while it waits in line.
        self.active_ms.set(Timers::now_ms());
        let light = is_light(REQUEST_OVERHEAD_BYTES + length);
        let (light, turn) = (pin!(light), pin!(self.shard.budget.turn()));
        self.waits.unread_during(Cause::Memory, select(light, turn)).await;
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
        is_light: impl AsyncFn(usize),
    ) -> io::Result<Bytes> {
        let (Shard { budget, timers, .. }, wanted) =
            (self.shard, length + LENGTH_BYTES + HEAD_BYTES);
        let mut pace = Pace::new(length, budget.slow_after_ms(), Timers::now_ms());
        // A client that has sent next to nothing gets neither a buffer nor a place in line.
        let start = self.fill(length.min(CHUNK_BYTES / 2));
        timers.before(pace.deadline_ms, start).await.ok_or_else(too_slow)??;
        let mut frame = BytesMut::from(&self.unread.split()[..]);
        let (mut charged, mut is_reserved) = (0, false);
        loop {
            if let Some(charge) = charge.as_mut().filter(|_| !is_reserved) {
                is_reserved = budget.is_tight();
                if is_reserved && (charged == 0 || frame.len() < length) {
                    self.wait_for_budget(length, &is_light).await;
                    pace = Pace::new(length, budget.slow_after_ms(), Timers::now_ms());
                }
                match is_reserved || frame.len() >= length {
                    true => charge.add(REQUEST_OVERHEAD_BYTES + length - charged),
                    false => charge.add_part(frame.len() - charged),
                }
                charged = frame.len();
            }
            if frame.len() >= length {
                break;
            }
            let missing = wanted - frame.len();
            if frame.capacity() - frame.len() < missing.min(CHUNK_BYTES) {
                frame.reserve(missing.min(frame.len().max(TRUSTED_BYTES)));
            }
            let limit = missing.min(READ_BYTES);
            let received = match &charge {
                Some(charge) => self.receive_charged(&mut frame, limit, &pace, charge).await?,
                None => self.receive_held(&mut frame, limit, &pace).await?,
            };
            pace.note(received, Timers::now_ms());
        }
        self.unread.extend_from_slice(&frame[length..]);
        frame.truncate(length);
        Ok(frame.freeze())
    }

    async fn receive_charged(
        &self,
        frame: &mut BytesMut,
        limit: usize,
        pace: &Pace,
        charge: &Charge,
    ) -> io::Result<usize> {
        let Shard { budget, timers, .. } = self.shard;
        let outstayed = budget.outstayed(timers, charge.bytes(), pace.slow_ms, pace.deadline_ms);
        let received = match select(pin!(self.socket.receive(frame, limit)), pin!(outstayed)).await
        {
            Either::Left((received, _)) => received?,
            Either::Right(_) => return Err(too_slow()),
        };
        runtime::yield_if_needed().await;
        Ok(received)
    }

    async fn receive_held(
        &self,
        frame: &mut BytesMut,
        limit: usize,
        pace: &Pace,
    ) -> io::Result<usize> {
        let Shard { held_bytes, timers, .. } = self.shard;
        let held = frame.len();
        let receive = pin!(async {
            runtime::yield_if_needed().await;
            self.socket.receive(frame, limit).await
        });
        let received =
            timers.before(pace.deadline_ms, held_bytes.during(Requester::Client, held, receive));
        received.await.ok_or_else(too_slow)?.ok_or_else(evicted)?
    }
}
