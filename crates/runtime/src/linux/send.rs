//! Sends replies whose records are still in files.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use rustix::pipe::{SpliceFlags, splice};

use super::pipe::{Pipe, Pipes};
use super::{File, Socket, yield_if_needed};
use crate::{FileRange, Piece, SendPath};

const LEAST_CHUNK_BYTES: usize = 16 << 10;
const COPY_CHUNK_BYTES: usize = 256 << 10;

/// One per shard.
pub struct Sender {
    forced: Option<SendPath>,
    pipes: Pipes,
    /// A copy keeps its chunk until the client takes it, so chunks shrink as copies pile up.
    all_chunks_bytes: usize,
    /// Shared by every copy under way.
    copies: Rc<()>,
    /// Empty. A send takes it, so that it allocates none.
    buffers: Cell<Vec<Bytes>>,
    sent_bytes: [Cell<u64>; SendPath::ALL.len()],
}

impl Sender {
    pub fn new(forced: Option<SendPath>, pipes: Pipes, all_chunks_bytes: usize) -> Self {
        Self {
            forced,
            pipes,
            all_chunks_bytes,
            copies: Rc::default(),
            buffers: Cell::default(),
            sent_bytes: Default::default(),
        }
    }

    /// How many bytes of records have taken `path`.
    pub fn sent_bytes(&self, path: SendPath) -> u64 {
        self.sent_bytes[path as usize].get()
    }

    pub fn count(&self, path: SendPath, bytes: usize) {
        self.sent_bytes[path as usize].update(|sent| sent + bytes as u64);
    }

    /// After an error the peer has part of a frame, so the caller must close the socket.
    pub async fn send(&self, socket: &Socket, pieces: &mut Vec<Piece>) -> io::Result<()> {
        let mut buffers = self.buffers.take();
        for piece in pieces.drain(..) {
            match piece {
                Piece::Framing(bytes) => buffers.push(bytes),
                Piece::Memory(bytes) => {
                    self.count(SendPath::Memory, bytes.len());
                    buffers.push(bytes);
                }
                Piece::File(range) => {
                    socket.send_all(&mut buffers, true).await?;
                    buffers.clear();
                    Box::pin(self.send_range(socket, range)).await?;
                    yield_if_needed().await;
                }
            }
        }
        socket.send_all(&mut buffers, false).await?;
        buffers.clear();
        buffers.shrink_to(File::MAX_BUFFERS);
        self.buffers.set(buffers);
        Ok(())
    }

    async fn send_range(&self, socket: &Socket, range: FileRange) -> io::Result<()> {
        if socket.is_encrypted() {
            return self.copy(socket, range).await;
        }
        let path = self.forced.unwrap_or(SendPath::Splice);
        if path == SendPath::Sendfile {
            return self.sendfile(socket, range).await;
        }
        if path == SendPath::Splice
            && let Some((pipe, loan)) = self.pipes.borrow()
        {
            self.splice(socket, range, &pipe).await?;
            loan.give_back(pipe);
            return Ok(());
        }
        self.copy(socket, range).await
    }

    /// It waits for pages that are not in memory, and on XFS for any write to the file.
    async fn sendfile(&self, socket: &Socket, mut range: FileRange) -> io::Result<()> {
        while range.length > 0 {
            let FileRange { file, position, length, .. } = &mut range;
            let attempt =
                || Ok(rustix::fs::sendfile(socket.raw(), &*file, Some(position), *length)?);
            let sent = some_progress(socket.when_writable(attempt).await?)?;
            range.length -= sent;
            self.count(SendPath::Sendfile, sent);
        }
        Ok(())
    }

    /// Only filling the pipe can wait for the disk, so only that half goes through the ring.
    async fn splice(&self, socket: &Socket, mut range: FileRange, pipe: &Pipe) -> io::Result<()> {
        while range.length > 0 {
            let wanted = range.length.min(pipe.capacity) as u32;
            let filled = range.file.splice_into(&pipe.writer, range.position, wanted).await?;
            let mut held = some_progress(filled)?;
            range.advance(held);
            while held > 0 {
                let flags = SpliceFlags::NONBLOCK;
                let attempt = || Ok(splice(&pipe.reader, None, socket.raw(), None, held, flags)?);
                let sent = some_progress(socket.when_writable(attempt).await?)?;
                held -= sent;
                self.count(SendPath::Splice, sent);
            }
        }
        Ok(())
    }

    async fn copy(&self, socket: &Socket, mut range: FileRange) -> io::Result<()> {
        let copies = Rc::clone(&self.copies);
        while range.length > 0 {
            let length = range.length.min(self.chunk_bytes(Rc::strong_count(&copies) - 1));
            let chunk = range.file.read_exact_at(range.position, length).await?;
            range.advance(length);
            socket.send_all(&mut [chunk], range.length > 0).await?;
            self.count(SendPath::Copy, length);
        }
        Ok(())
    }

    fn chunk_bytes(&self, copies: usize) -> usize {
        (self.all_chunks_bytes / copies).clamp(LEAST_CHUNK_BYTES, COPY_CHUNK_BYTES)
    }
}

impl FileRange {
    fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.length -= bytes;
    }
}

/// Nothing moves when the file was truncated under the range.
fn some_progress(bytes: usize) -> io::Result<usize> {
    if bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_shrink_as_copies_pile_up() {
        let sender = Sender::new(None, Pipes::new(0), 8 << 20);
        let kibibytes = [1, 32, 64, 512, 5000].map(|copies| sender.chunk_bytes(copies) >> 10);
        assert_eq!(kibibytes, [256, 256, 128, 16, 16]);
    }
}
