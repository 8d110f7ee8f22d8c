//! Where a journal's frames go.
//!
//! The file is made of extents, which are taken and given back whole. The first free one is always
//! next, so the file grows only as far as the load demands.

use super::format::HEADER_BLOCK_BYTES;

const EXTENTS: u32 = u32::BITS;

/// One bit for each.
#[derive(Clone, Copy, Default)]
pub struct Extents(u32);

pub struct Space {
    extent_bytes: usize,
    used: Extents,
    /// Those of the open generation.
    taken: Extents,
    /// Of the next frame.
    position: u64,
    /// What the current extent has from there on.
    room: usize,
}

impl Space {
    pub fn new(journal_bytes: usize) -> Self {
        let (used, taken) = Default::default();
        Self { extent_bytes: journal_bytes / EXTENTS as usize, used, taken, position: 0, room: 0 }
    }

    pub fn room(&self) -> usize {
        self.room
    }

    pub fn largest_frame(&self) -> usize {
        self.extent_bytes
    }

    /// Returns the position for a frame that fits the room.
    pub fn allocate(&mut self, bytes: usize) -> u64 {
        self.room -= bytes;
        self.position += bytes as u64;
        self.position - bytes as u64
    }

    /// Goes on in a free extent, if there is one.
    pub fn next_extent(&mut self) -> bool {
        let extent = self.used.0.trailing_ones();
        if extent < EXTENTS {
            self.used.0 |= 1 << extent;
            self.taken.0 |= 1 << extent;
            self.position = HEADER_BLOCK_BYTES + u64::from(extent) * self.extent_bytes as u64;
            self.room = self.extent_bytes;
        }
        extent < EXTENTS
    }

    /// The other half is for the batches that come while this one is written behind.
    pub fn is_generation_full(&self) -> bool {
        self.taken.0.count_ones() >= EXTENTS / 2
    }

    pub fn end_generation(&mut self) -> Extents {
        self.room = 0;
        std::mem::take(&mut self.taken)
    }

    pub fn give_back(&mut self, extents: Extents) {
        self.used.0 &= !extents.0;
    }
}
