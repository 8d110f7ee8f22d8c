//! Reads a connection's frames, within the shard's byte budget.

use std::cell::Cell;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;

use crate::protocol::RequestHead;
use crate::runtime::{self, Socket};
use crate::shard::{Charge, Shard, Timers};

/// Small frames are cut out of a buffer of this size; a larger one gets its own.
const CHUNK_BYTES: usize = 8 << 10;
const LEAST_READ_BYTES: usize = 1 << 10;
/// Beyond this a frame's buffer grows with what arrives, not with what its length claims.
const TRUSTED_BYTES: usize = 2 << 20;
/// Stands for the reply, and for the state that a request needs while it waits.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
/// Requests other than Produce are read up to this size when the budget is spent, one for each
/// connection. So parked produces cannot starve the fetches and messages that release them.
const RESERVED_FRAME_BYTES: usize = 1 << 20;
/// A frame that takes longer to arrive is holding memory that others may need.
const FRAME_TIMEOUT_MS: u64 = 60_000;

const LENGTH_BYTES: usize = 4;
/// The API key, the version and the correlation id.
const HEAD_BYTES: usize = 8;

pub struct Frame {
    pub head: RequestHead,
    pub bytes: Bytes,
    pub charge: Charge,
}

pub struct Frames<'a> {
    pub shard: &'a Shard,
    pub socket: &'a Socket,
    pub unread: BytesMut,
    pub active_ms: &'a Cell<u64>,
}

impl Frames<'_> {
    pub async fn next(&mut self) -> io::Result<Frame> {
        self.fill(LENGTH_BYTES).await?;
        let claimed = (&self.unread[..]).get_i32();
        let limit = self.shard.view().config.socket_request_max_bytes;
        if !(HEAD_BYTES as i32..=limit).contains(&claimed) {
            let fault = format!("a frame of {claimed} bytes; socket.request.max.bytes is {limit}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
        }
        self.fill(LENGTH_BYTES + HEAD_BYTES).await?;
        self.unread.advance(LENGTH_BYTES);
        let length = claimed as usize;
        let head = RequestHead::peek(&self.unread).ok_or(io::ErrorKind::InvalidData)?;

        let waits_for_room =
            head.api_key == ApiKey::Produce as i16 || length > RESERVED_FRAME_BYTES;
        if waits_for_room {
            self.shard.budget.room().await;
        }
        let mut charge = self.shard.budget.open_charge();
        charge.add(REQUEST_OVERHEAD_BYTES + self.unread.len().min(length));
        let bytes = if self.unread.len() >= length {
            self.unread.split_to(length).freeze()
        } else {
            let timers = &self.shard.timers;
            let rest = self.read_rest(length, &mut charge, waits_for_room);
            timers
                .before(Timers::deadline_in(FRAME_TIMEOUT_MS), rest)
                .await
                .ok_or(io::ErrorKind::TimedOut)??
        };
        self.active_ms.set(Timers::now_ms());
        Ok(Frame { head, bytes, charge })
    }

    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.unread.len() < wanted {
            if self.unread.capacity() - self.unread.len() < LEAST_READ_BYTES {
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
        charge: &mut Charge,
        waits_for_room: bool,
    ) -> io::Result<Bytes> {
        let wanted = length + LENGTH_BYTES + HEAD_BYTES;
        let mut frame = BytesMut::with_capacity(wanted.min(TRUSTED_BYTES));
        frame.extend_from_slice(&self.unread);
        self.unread.clear();
        while frame.len() < length {
            if waits_for_room {
                charge.room().await;
            }
            let missing = wanted - frame.len();
            if frame.len() == frame.capacity() {
                frame.reserve(missing.min(frame.len()));
            }
            charge.add(self.socket.receive(&mut frame, missing.min(TRUSTED_BYTES)).await?);
            runtime::yield_if_needed().await;
        }
        self.unread.extend_from_slice(&frame[length..]);
        frame.truncate(length);
        Ok(frame.freeze())
    }
}
