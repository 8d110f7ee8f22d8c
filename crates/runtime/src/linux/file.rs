//! Files that any shard can use, through its own ring.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};

use super::{ring, spawn};

/// An open file. It stays readable after its name is deleted or given to another file.
#[derive(Clone, Debug)]
pub struct File(Arc<OwnedFd>);

impl File {
    /// The most buffers that one write takes.
    pub const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;

    pub async fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDWR).await
    }

    pub async fn open_or_create(path: &Path) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDWR | libc::O_CREAT).await
    }

    pub async fn open_directory(path: &Path) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDONLY | libc::O_DIRECTORY).await
    }

    async fn open_with(path: &Path, flags: i32) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let entry = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr())
            .flags(flags | libc::O_CLOEXEC)
            .mode(0o644)
            .build();
        // SAFETY: the entry points into the path's heap buffer.
        let opening = unsafe { ring::submit(entry, path) };
        // A task of its own takes the descriptor, which would leak if the caller gave up.
        let (sender, opened) = tokio::sync::oneshot::channel();
        spawn(async move {
            // SAFETY: the kernel has just made this descriptor, and nobody else knows it.
            let own = |descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) };
            drop(sender.send(opening.await.0.map(own)));
        });
        Ok(Self(Arc::new(opened.await.map_err(io::Error::other)??)))
    }

    fn target(&self) -> Fd {
        Fd(self.0.as_raw_fd())
    }

    /// One write of the first buffers, which may be short. If it is given up, they are gone.
    pub async fn write_at(&self, position: u64, buffers: &mut Vec<Bytes>) -> io::Result<usize> {
        let vector = |buffer: &Bytes| libc::iovec {
            iov_base: buffer.as_ptr().cast_mut().cast(),
            iov_len: buffer.len(),
        };
        let mut vectors = Vec::new();
        let entry = if let [only] = &buffers[..] {
            let length = u32::try_from(only.len()).unwrap_or(u32::MAX);
            opcode::Write::new(self.target(), only.as_ptr(), length).offset(position).build()
        } else {
            vectors.extend(buffers.iter().take(Self::MAX_BUFFERS).map(vector));
            let count = vectors.len() as u32;
            opcode::Writev::new(self.target(), vectors.as_ptr(), count).offset(position).build()
        };
        let lent = (std::mem::take(buffers), vectors, self.clone());
        // SAFETY: the vectors and the buffers' bytes are on the heap, and are lent with the file.
        let (result, lent) = unsafe { ring::submit(entry, lent) }.await;
        *buffers = lent.0;
        result
    }

    pub async fn read_exact_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let mut buffer = Vec::<u8>::with_capacity(length);
        while buffer.len() < length {
            let filled = buffer.len();
            let wanted = u32::try_from(length - filled).unwrap_or(u32::MAX);
            let spare = buffer.spare_capacity_mut().as_mut_ptr().cast();
            let entry = opcode::Read::new(self.target(), spare, wanted)
                .offset(position + filled as u64)
                .build();
            // SAFETY: the buffer's heap allocation has room for `wanted` more bytes.
            let (result, lent) = unsafe { ring::submit(entry, (buffer, self.clone())) }.await;
            buffer = lent.0;
            match result? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                // SAFETY: the kernel has initialised that many bytes.
                read => unsafe { buffer.set_len(filled + read) },
            }
        }
        Ok(buffer.into())
    }

    /// `fdatasync`, which also makes a directory's entries durable.
    pub async fn sync(&self) -> io::Result<()> {
        let entry = opcode::Fsync::new(self.target()).flags(FsyncFlags::DATASYNC).build();
        // SAFETY: the entry names only the file.
        unsafe { ring::submit(entry, self.clone()) }.await.0.map(drop)
    }

    /// Starts writing a range to disk. It promises nothing, and leaves errors for the next sync.
    pub async fn start_writeback(&self, position: u64, length: u32) {
        let entry = opcode::SyncFileRange::new(self.target(), length)
            .offset(position)
            .flags(libc::SYNC_FILE_RANGE_WRITE)
            .build();
        // SAFETY: the entry names only the file.
        drop(unsafe { ring::submit(entry, self.clone()) }.await);
    }

    /// Drops the clean pages among the first `length` bytes, or among all, from the page cache.
    pub async fn uncache(&self, length: Option<u64>) {
        // The entry has 32 bits for it, in which 0 means all.
        let length = length.and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
        let entry = opcode::Fadvise::new(self.target(), length.into(), libc::POSIX_FADV_DONTNEED);
        // SAFETY: the entry names only the file.
        drop(unsafe { ring::submit(entry.build(), self.clone()) }.await);
    }

    /// Moves references to the file's pages into a pipe; a kernel worker waits for the disk.
    pub(super) async fn splice_into(
        &self,
        pipe: &Arc<OwnedFd>,
        position: u64,
        length: u32,
    ) -> io::Result<usize> {
        let entry =
            opcode::Splice::new(self.target(), position as i64, Fd(pipe.as_raw_fd()), -1, length)
                .build();
        // SAFETY: the entry names only the file and the pipe.
        unsafe { ring::submit(entry, (self.clone(), Arc::clone(pipe))) }.await.0
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
