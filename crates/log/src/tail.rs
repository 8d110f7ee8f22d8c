//! The batches that a shard wrote last, so that a tailing fetch needs no index and no read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use kring_wire::ids::Offset;

const BUDGET_BYTES: usize = 16 << 20;
/// A batch that stays in its file is charged this fraction of its size, which limits what the
/// tail takes to be resident in the page cache to 256 MiB a shard.
const FILE_BYTES_PER_CHARGED_BYTE: usize = 16;
const NEAR_END: usize = 8;

pub struct TailBatch {
    /// The log's end before this batch, which is lower than the batch's base after a gap.
    pub from: Offset,
    pub until: Offset,
    pub segment: Offset,
    pub position: u32,
    pub size: u32,
    pub appended_ms: i64,
    pub bytes: Option<Bytes>,
}

/// One log's latest batches, in order and with none missing between them.
pub type LogTail = Rc<RefCell<VecDeque<TailBatch>>>;

/// The place of the first batch that ends after `offset`.
pub fn place_in(tail: &VecDeque<TailBatch>, offset: Offset) -> usize {
    // Most readers are at the end, and a binary search would miss the cache at every step.
    let unread = tail.iter().rev().take(NEAR_END).take_while(|batch| batch.until > offset).count();
    match unread {
        NEAR_END => tail.partition_point(|batch| batch.until <= offset),
        _ => tail.len() - unread,
    }
}

/// Shares one budget between the tails of a shard's logs, dropping the oldest batch first.
#[derive(Default)]
pub struct Tails {
    /// The tail of each batch, oldest first.
    order: RefCell<VecDeque<LogTail>>,
    charged: Cell<usize>,
}

impl TailBatch {
    fn charge(&self) -> usize {
        let size = self.size as usize;
        size_of::<Self>()
            + if self.bytes.is_some() { size } else { size / FILE_BYTES_PER_CHARGED_BYTE }
    }
}

impl Tails {
    pub fn push(&self, tail: &LogTail, batch: TailBatch) {
        let mut order = self.order.borrow_mut();
        let mut charged = self.charged.get() + batch.charge();
        tail.borrow_mut().push_back(batch);
        order.push_back(Rc::clone(tail));
        while charged > BUDGET_BYTES
            && let Some(oldest) = order.pop_front()
        {
            let mut oldest = oldest.borrow_mut();
            charged -= oldest.pop_front().expect("each batch is listed once").charge();
            if oldest.len() < oldest.capacity() / 4 {
                let room = oldest.len() * 2;
                oldest.shrink_to(room);
            }
        }
        self.charged.set(charged);
    }
}
