//! The parts of a reply, and the ways in which its records can leave.

use bytes::Bytes;

use crate::{DescriptorSlot, File};

#[derive(Clone, Debug)]
pub enum Piece {
    /// Protocol fields.
    Framing(Bytes),
    /// Records from the in-memory tail of a log.
    Memory(Bytes),
    File(FileRange),
}

#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: File,
    pub position: u64,
    pub length: usize,
    /// Written so recently that it is taken to be in the page cache.
    pub resident: bool,
    /// Counts the file for as long as a reply keeps it open.
    pub slot: Option<DescriptorSlot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendPath {
    Memory,
    Sendfile,
    Splice,
    Copy,
}

impl SendPath {
    pub const ALL: [Self; 4] = [Self::Memory, Self::Sendfile, Self::Splice, Self::Copy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Sendfile => "sendfile",
            Self::Splice => "splice",
            Self::Copy => "copy",
        }
    }
}
