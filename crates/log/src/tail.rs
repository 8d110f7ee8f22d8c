//! A log's latest batches, in memory: all that are not in their segment yet, and before those as
//! many as the shard has room for. A tailing fetch needs no index and no read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Weak;

use bytes::{Bytes, BytesMut};
use kring_runtime::File;
use kring_wire::ids::{LogEnd, Offset};
use kring_wire::{Batch, BatchHeader};

use super::Log;

/// A batch that is only in its file is charged this fraction of its size, which limits what the
/// tail takes to be resident in the page cache to so many times its own memory.
const FILE_BYTES_PER_CHARGED_BYTE: usize = 16;
/// Small batches are copied into buffers of a size in this range, by how busy their log is.
const BUFFER_BYTES: Range<usize> = 512..32 << 10;
/// A write takes no further chunk once it has this much, since others queue behind it in the kernel.
pub const WRITE_BYTES: usize = 2 << 20;
/// In chunks.
const NEAR_END: usize = 8;
/// Above this, sending from the file costs less than copying from memory.
pub const MEMORY_REPLY_BYTES: usize = 512 << 10;

/// Adjacent small batches of one segment, or one large batch.
#[derive(Clone)]
struct Chunk {
    segment: Offset,
    positions: Range<u64>,
    /// The log's end before it, which is lower than its first batch's base after a gap.
    from: Offset,
    end: LogEnd,
    appended_ms: i64,
    /// Of a large batch only the header, unless it is kept for a reader at the end.
    bytes: Bytes,
    /// The rest of a large batch, in the buffer in which it came, until it is in its segment.
    body: Bytes,
}

/// Where a batch is added.
#[derive(Clone, Copy)]
pub struct Place {
    pub segment: Offset,
    pub position: u64,
    /// The log's end before it.
    pub from: Offset,
    pub now_ms: i64,
}

/// Adjacent chunks of one segment that are not in it yet.
pub struct Write {
    pub segment: Offset,
    pub positions: Range<u64>,
    pub end: LogEnd,
    pub buffers: Vec<Bytes>,
}

impl Write {
    pub fn size(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }
}

/// What a read may return.
#[derive(Clone, Copy)]
pub struct Limit {
    pub until: Offset,
    pub bytes: usize,
    pub first_batch_is_exempt: bool,
}

impl Limit {
    pub fn allows(&self, size_so_far: usize, batch: &BatchHeader) -> bool {
        let is_exempt = size_so_far == 0 && self.first_batch_is_exempt;
        batch.next_offset() <= self.until && (size_so_far + batch.size <= self.bytes || is_exempt)
    }
}

/// Whole batches of one segment.
pub struct Span {
    pub segment: Offset,
    pub positions: Range<u64>,
    pub until: Offset,
    pub appended_ms: i64,
}

/// In order, and with no batch missing between them.
#[derive(Default)]
pub struct Tail {
    chunks: VecDeque<Chunk>,
    /// How many of them are in their segments.
    stored: usize,
    /// The chunk that still grows, whose bytes are in `buffer`. A read or a write seals it.
    open: Option<Chunk>,
    buffer: BytesMut,
    /// Added since the last write began, and the size of that.
    added_bytes: usize,
    last_write_bytes: usize,
    /// How far the foremost reader has come.
    read_until: Offset,
}

impl Chunk {
    fn empty_at(Place { segment, position, from, now_ms }: Place) -> Self {
        let (bytes, body) = Default::default();
        let (positions, end) = (position..position, LogEnd::EMPTY);
        Self { segment, positions, from, end, appended_ms: now_ms, bytes, body }
    }

    fn extend(&mut self, batch: &BatchHeader) {
        self.positions.end += batch.size as u64;
        self.end = LogEnd { epoch: batch.leader_epoch, offset: batch.next_offset() };
    }

    fn size(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    /// Each with its position.
    fn batches(&self) -> impl Iterator<Item = (u64, BatchHeader)> {
        let at =
            |skipped: usize| Some((skipped, BatchHeader::parse(self.bytes.get(skipped..)?).ok()?));
        let batches =
            std::iter::successors(at(0), move |(skipped, batch)| at(skipped + batch.size));
        batches.map(|(skipped, batch)| (self.positions.start + skipped as u64, batch))
    }

    fn charge(&self) -> usize {
        let in_file = self.size() - self.bytes.len();
        size_of::<Self>() + self.bytes.len() + in_file / FILE_BYTES_PER_CHARGED_BYTE
    }
}

impl Tail {
    /// Copies a small batch, and returns the copy.
    pub fn push_small(&mut self, batch: &Batch, place: Place) -> &[u8] {
        let size = batch.header.size;
        if place.position == 0 || self.buffer.capacity() - self.buffer.len() < size {
            self.seal();
            let expected = self.added_bytes.max(self.last_write_bytes) / 2;
            self.buffer.reserve(expected.clamp(BUFFER_BYTES.start, BUFFER_BYTES.end).max(size));
        }
        self.open.get_or_insert_with(|| Chunk::empty_at(place)).extend(&batch.header);
        self.buffer.extend_from_slice(&batch.header.encode());
        self.buffer.extend_from_slice(&batch.body);
        self.added_bytes += size;
        self.prefetch(size);
        &self.buffer[self.buffer.len() - size..]
    }

    pub fn prefetch(&self, batch_bytes: usize) {
        let end = self.buffer.as_ptr().wrapping_add(self.buffer.len());
        kring_runtime::prefetch(end, batch_bytes.min(BUFFER_BYTES.start));
    }

    pub fn push_large(&mut self, Batch { header, body }: Batch, place: Place) {
        self.seal();
        let bytes = Bytes::copy_from_slice(&header.encode());
        self.chunks.push_back_mut(Chunk { bytes, body, ..Chunk::empty_at(place) }).extend(&header);
    }

    pub fn seal(&mut self) {
        if let Some(open) = self.open.take() {
            self.chunks.push_back(Chunk { bytes: self.buffer.split().freeze(), ..open });
        }
    }

    /// Of small batches, since the last write began.
    pub fn added_bytes(&self) -> usize {
        self.added_bytes
    }

    /// It takes no chunk that ends after `until`.
    pub fn next_write(&mut self, until: Offset) -> Option<Write> {
        self.seal();
        let chunks = self.chunks.range(self.stored..).take_while(|it| it.end.offset <= until);
        let first = chunks.clone().next()?;
        let Chunk { segment, end, .. } = *first;
        let mut write =
            Write { segment, positions: first.positions.clone(), end, buffers: Vec::new() };
        for chunk in chunks.take_while(|it| it.segment == segment).take(File::MAX_BUFFERS / 2) {
            (write.positions.end, write.end) = (chunk.positions.end, chunk.end);
            write.buffers.push(chunk.bytes.clone());
            write.buffers.extend((!chunk.body.is_empty()).then(|| chunk.body.clone()));
            if write.size() >= WRITE_BYTES {
                break;
            }
        }
        self.last_write_bytes = std::mem::take(&mut self.added_bytes);
        Some(write)
    }

    /// The batches before `until` are in their segments now. Returns what keeping them costs.
    pub fn note_stored(&mut self, until: Offset, has_readers: bool) -> usize {
        let near_end = self.chunks.iter().nth_back(NEAR_END);
        let is_awaited = has_readers && near_end.is_none_or(|it| it.from < self.read_until);
        let mut charge = 0;
        for chunk in self.chunks.range_mut(self.stored..).take_while(|it| it.end.offset <= until) {
            let body = std::mem::take(&mut chunk.body);
            if is_awaited && !body.is_empty() && chunk.size() <= MEMORY_REPLY_BYTES {
                // The body itself would keep the whole request alive.
                chunk.bytes = [&chunk.bytes[..], &body].concat().into();
            }
            (self.stored, charge) = (self.stored + 1, charge + chunk.charge());
        }
        if self.buffer.is_empty() {
            // A log that falls idle keeps no buffer.
            self.buffer = BytesMut::new();
        }
        charge
    }

    /// Drops the stored chunks that begin before `offset`.
    pub fn evict_before(&mut self, offset: Offset) {
        while self.stored > 0 && self.chunks.pop_front_if(|chunk| chunk.from < offset).is_some() {
            self.stored -= 1;
        }
        if self.chunks.capacity() > 4 * self.chunks.len().max(NEAR_END) {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }

    /// Drops the chunks of segments that are being deleted, stored or not.
    pub fn forget_segments_before(&mut self, base: Offset) {
        self.seal();
        let count = self.chunks.partition_point(|chunk| chunk.segment < base);
        self.chunks.drain(..count);
        self.stored = self.stored.saturating_sub(count);
    }

    /// Drops the batches after `end`, none of which is stored.
    pub fn discard_after(&mut self, end: Offset) {
        self.seal();
        while self.chunks.pop_back_if(|chunk| chunk.from >= end).is_some() {}
        let Some(chunk) = self.chunks.back_mut().filter(|it| it.end.offset > end) else { return };
        let whole = chunk.clone();
        chunk.positions.end = chunk.positions.start;
        let kept = whole.batches().take_while(|(_, batch)| batch.next_offset() <= end);
        kept.for_each(|(_, batch)| chunk.extend(&batch));
        chunk.bytes.truncate(chunk.size());
    }

    /// How much of a segment is in its file, unless that is all.
    pub fn stored_bytes_of(&self, segment: Offset) -> Option<u64> {
        let mut unstored = self.chunks.range(self.stored..).chain(&self.open);
        unstored.find(|chunk| chunk.segment == segment).map(|chunk| chunk.positions.start)
    }

    /// The batches from the one that holds `from`. Gives nothing if it does not reach back so far.
    pub fn find(&mut self, from: Offset, limit: Limit) -> Option<Span> {
        self.seal();
        let chunks = self.chunks.range(self.place_after(|chunk| chunk.end.offset <= from)..);
        let first = chunks.clone().next().filter(|first| first.from <= from)?;
        let start = match first.from == from {
            true => first.positions.start,
            false => first.batches().find(|(_, batch)| batch.next_offset() > from)?.0,
        };
        let Chunk { segment, appended_ms, .. } = *first;
        let mut span = Span { segment, positions: start..start, until: from, appended_ms };
        for chunk in chunks.take_while(|chunk| chunk.segment == segment) {
            let size = (chunk.positions.end - start) as usize;
            if size <= limit.bytes && chunk.end.offset <= limit.until {
                (span.positions.end, span.until) = (chunk.positions.end, chunk.end.offset);
                continue;
            }
            for (position, batch) in chunk.batches().filter(|&(position, _)| position >= start) {
                if !limit.allows((position - start) as usize, &batch) {
                    return Some(span);
                }
                (span.positions.end, span.until) =
                    (position + batch.size as u64, batch.next_offset());
            }
        }
        Some(span)
    }

    /// The batches from the one that holds `from`, of one segment, if it reaches back so far.
    pub fn headers(&mut self, from: Offset) -> Option<impl Iterator<Item = BatchHeader>> {
        self.seal();
        let chunks = self.chunks.range(self.place_after(|chunk| chunk.end.offset <= from)..);
        let segment = chunks.clone().next().filter(|first| first.from <= from)?.segment;
        let batches = chunks.take_while(move |it| it.segment == segment).flat_map(Chunk::batches);
        Some(batches.map(|(_, batch)| batch).skip_while(move |batch| batch.next_offset() <= from))
    }

    pub fn note_read(&mut self, until: Offset) {
        self.read_until = self.read_until.max(until);
    }

    /// The bytes of a segment, in order, as far as they are here.
    pub fn slices(&mut self, segment: Offset, wanted: Range<u64>) -> impl Iterator<Item = Bytes> {
        self.seal();
        let is_before =
            |chunk: &Chunk| (chunk.segment, chunk.positions.end) <= (segment, wanted.start);
        let mut next = wanted.start;
        self.chunks.range(self.place_after(is_before)..).map_while(move |chunk| {
            let has_next = chunk.segment == segment && chunk.positions.contains(&next);
            let (start, end) = (chunk.positions.start, chunk.positions.end.min(wanted.end));
            (has_next && next < end && chunk.bytes.len() == chunk.size()).then(|| {
                let from = std::mem::replace(&mut next, end);
                chunk.bytes.slice((from - start) as usize..(end - start) as usize)
            })
        })
    }

    fn place_after(&self, is_before: impl Fn(&Chunk) -> bool) -> usize {
        // Most readers are at the end, and a binary search would miss the cache at every step.
        match self.chunks.iter().rev().take(NEAR_END).take_while(|it| !is_before(it)).count() {
            NEAR_END => self.chunks.partition_point(is_before),
            after => self.chunks.len() - after,
        }
    }
}

/// Shares one budget between the stored chunks of a shard's logs, dropping the oldest first.
pub struct TailCache {
    limit: usize,
    /// For each write: its log, its end, and its charge.
    writes: RefCell<VecDeque<(Weak<Log>, Offset, usize)>>,
    charged: Cell<usize>,
}

impl TailCache {
    pub fn new(limit: usize) -> Self {
        Self { limit, writes: RefCell::default(), charged: Cell::new(0) }
    }

    pub fn keep(&self, log: Weak<Log>, end: Offset, charge: usize) {
        let mut writes = self.writes.borrow_mut();
        writes.push_back((log, end, charge));
        self.charged.update(|charged| charged + charge);
        while self.charged.get() > self.limit
            && let Some((log, end, charge)) = writes.pop_front()
        {
            self.charged.update(|charged| charged - charge);
            log.upgrade().inspect(|log| log.evict_before(end));
        }
    }
}
