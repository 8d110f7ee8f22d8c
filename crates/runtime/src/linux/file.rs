//! Files that any shard can use, through its own ring.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::{SpliceFlags, splice};

use super::file_times::FileTimer;
use super::{ring, spawn, stand_in};
use crate::{DescriptorBudget, DescriptorSlot, FileOperation, boxed};

const MODE: Mode = Mode::from_raw_mode(0o644);

/// An open file. It stays readable after its name is deleted or given to another file.
#[derive(Clone, Debug)]
pub struct File(Arc<(OwnedFd, DescriptorSlot)>);

impl File {
    /// The most buffers that one write takes.
    pub const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;

    /// Like the next two, it waits until `budget` has room.
    pub async fn open(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open_with(path, OFlags::RDWR, budget).await
    }

    pub async fn open_or_create(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open_with(path, OFlags::RDWR | OFlags::CREATE, budget).await
    }

    pub async fn open_directory(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open_with(path, OFlags::RDONLY | OFlags::DIRECTORY, budget).await
    }

    async fn open_with(path: &Path, flags: OFlags, budget: &DescriptorBudget) -> io::Result<Self> {
        let (path, flags) = (CString::new(path.as_os_str().as_bytes())?, flags | OFlags::CLOEXEC);
        let slot = budget.take().await;
        let entry = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr())
            .flags(flags.bits() as i32)
            .mode(MODE.bits())
            .build();
        // SAFETY: the entry points into the path's heap buffer.
        let opening = unsafe { ring::submit(entry, path) };
        // A task of its own takes the descriptor, which would leak if the caller gave up.
        let (sender, opened) = tokio::sync::oneshot::channel();
        spawn(async move {
            let (result, path) = opening.await;
            // SAFETY: the kernel has just made this descriptor, and nobody else knows it.
            let mut result = result.map(|it| unsafe { OwnedFd::from_raw_fd(it as RawFd) });
            if stand_in::is_needed(&result) {
                result = stand_in::run(move || rustix::fs::open(path, flags, MODE)).await;
            }
            drop(sender.send(result.map(|descriptor| Self(Arc::new((descriptor, slot))))));
        });
        opened.await.map_err(io::Error::other)?
    }

    fn target(&self) -> Fd {
        Fd(self.as_fd().as_raw_fd())
    }

    /// One write of the first buffers, which may be short. If it is given up, they are gone.
    pub async fn write_at(&self, position: u64, buffers: &mut Vec<Bytes>) -> io::Result<usize> {
        let _timer = FileTimer::start(FileOperation::Write);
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
        if !stand_in::is_needed(&result) {
            return result;
        }
        let (file, buffers) = (self.clone(), buffers.clone());
        let write = move || {
            let slices: Vec<_> = buffers.iter().map(|it| IoSlice::new(it)).collect();
            rustix::io::pwritev(file, &slices, position)
        };
        boxed(|| stand_in::run(write)).await
    }

    pub async fn read_exact_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let _timer = FileTimer::start(FileOperation::Read);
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
            if stand_in::is_needed(&result) {
                let (file, at) = (lent.1, position + filled as u64);
                let read = move || {
                    rustix::io::pread(file, spare_capacity(&mut buffer), at).map(|_| buffer)
                };
                buffer = boxed(|| stand_in::run(read)).await?;
                buffer.truncate(length);
            } else {
                // SAFETY: the kernel has initialised that many bytes.
                unsafe { buffer.set_len(filled + result?) };
            }
            if buffer.len() == filled {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(buffer.into())
    }

    /// `fdatasync`, which also makes a directory's entries durable.
    pub async fn sync(&self) -> io::Result<()> {
        let _timer = FileTimer::start(FileOperation::Sync);
        let entry = opcode::Fsync::new(self.target()).flags(FsyncFlags::DATASYNC).build();
        // SAFETY: the entry names only the file.
        let (result, file) = unsafe { ring::submit(entry, self.clone()) }.await;
        match stand_in::is_needed(&result) {
            true => boxed(|| stand_in::run(|| rustix::fs::fdatasync(file))).await,
            false => result.map(drop),
        }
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
        let _timer = FileTimer::start(FileOperation::Read);
        let entry =
            opcode::Splice::new(self.target(), position as i64, Fd(pipe.as_raw_fd()), -1, length)
                .build();
        // SAFETY: the entry names only the file and the pipe.
        let filling = unsafe { ring::submit(entry, (self.clone(), Arc::clone(pipe))) };
        let (result, (file, pipe)) = filling.await;
        if !stand_in::is_needed(&result) {
            return result;
        }
        let (mut position, flags) = (position, SpliceFlags::empty());
        let fill = move || splice(file, Some(&mut position), pipe, None, length as usize, flags);
        boxed(|| stand_in::run(fill)).await
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}
