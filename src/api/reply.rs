//! Replies on their way to a socket, in buffers that are used again.

use bytes::{Bytes, BytesMut};
use kring_log::Records;
use kring_runtime::Piece;

use crate::shard::{Reusable, empty_list};

#[derive(Default)]
pub struct Reply {
    /// Fields that are encoded, and not among the pieces yet.
    pub(super) framing: BytesMut,
    pieces: Vec<Piece>,
    /// Where the records of a fetch belong in the framing.
    pub(super) gaps: Vec<usize>,
    /// A buffer's capacity does not count what was split off.
    most_framing_bytes: usize,
}

impl Reply {
    pub fn push(&mut self, frame: Bytes) {
        self.pieces().push(Piece::Framing(frame));
    }

    pub fn pieces(&mut self) -> &mut Vec<Piece> {
        if !self.framing.is_empty() {
            let framing = self.take_framing();
            self.pieces.push(Piece::Framing(framing));
        }
        &mut self.pieces
    }

    /// Puts each partition's records into its gap.
    pub(super) fn interleave(&mut self, records: impl Iterator<Item = Option<Records>>) {
        let (mut framing, mut taken) = (self.take_framing(), 0);
        for (&gap, records) in self.gaps.iter().zip(records) {
            if let Some(records) = records.filter(|records| records.size > 0) {
                self.pieces.push(Piece::Framing(framing.split_to(gap - taken)));
                self.pieces.extend(records.pieces);
                taken = gap;
            }
        }
        if !framing.is_empty() {
            self.push(framing);
        }
    }

    fn take_framing(&mut self) -> Bytes {
        self.most_framing_bytes = self.most_framing_bytes.max(self.framing.capacity());
        self.framing.split().freeze()
    }
}

impl Reusable for Reply {
    fn empty(&mut self) -> usize {
        let lists = empty_list(&mut self.pieces) + empty_list(&mut self.gaps);
        self.framing.clear();
        _ = self.framing.try_reclaim(self.most_framing_bytes);
        lists + self.most_framing_bytes.max(self.framing.capacity())
    }
}
