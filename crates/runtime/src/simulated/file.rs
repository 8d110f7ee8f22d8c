//! Files as a shard uses them: through its ring, or mapped.

use std::io;
use std::path::Path;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::host::Process;
use super::inode::{InodeId, Tree};
use super::volume::{Call, Volume};
use super::{clock, counts, fs};
use crate::{DescriptorBudget, DescriptorSlot};

#[derive(Clone, Copy, Debug)]
pub(super) struct Handle {
    pub volume: Volume,
    pub inode: InodeId,
}

#[derive(Clone, Debug)]
pub struct File {
    handle: Handle,
    _slot: DescriptorSlot,
}

/// Like a ring's entry, it takes effect later, in any order, and even if its caller has given up.
async fn submit<T: 'static>(
    volume: Volume,
    call: Call,
    job: impl FnOnce(&mut Tree, usize) -> io::Result<T> + 'static,
) -> io::Result<T> {
    counts::add(|counts| &mut counts.file_operations);
    let (process, (sender, completion)) = (Process::current(), oneshot::channel());
    clock::after(volume.stall_left(call) + call.latency(), move || {
        let room = if call == Call::Change { volume.room() } else { 0 };
        drop(sender.send(volume.call_for(process, call, |tree| job(tree, room))));
    });
    completion.await.expect("every timer fires")
}

impl File {
    /// Far fewer than the kernel takes, so that small writes meet the limit too.
    pub const MAX_BUFFERS: usize = 4;

    pub async fn open(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open_with(path, Call::Read, budget).await
    }

    pub async fn open_or_create(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open_with(path, Call::Change, budget).await
    }

    pub async fn open_directory(path: &Path, budget: &DescriptorBudget) -> io::Result<Self> {
        Self::open(path, budget).await
    }

    async fn open_with(path: &Path, call: Call, budget: &DescriptorBudget) -> io::Result<Self> {
        let _slot = budget.take().await;
        let (volume, path) = Volume::of(path).map(|(volume, path)| (volume, path.to_owned()))?;
        let open = move |tree: &mut Tree, room| tree.open(&path, call == Call::Change, room > 0);
        Ok(Self { handle: Handle { volume, inode: submit(volume, call, open).await? }, _slot })
    }

    #[expect(clippy::ptr_arg, reason = "the real one lends the buffers to the kernel")]
    pub async fn write_at(&self, position: u64, buffers: &mut Vec<Bytes>) -> io::Result<usize> {
        let Handle { volume, inode } = self.handle;
        let bytes = buffers[..buffers.len().min(Self::MAX_BUFFERS)].concat();
        let write = move |tree: &mut Tree, room| {
            tree.inode(inode).write_within(room, position as usize, &bytes)
        };
        submit(volume, Call::Change, write).await
    }

    pub async fn read_exact_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let (Handle { volume, inode }, start) = (self.handle, position as usize);
        let read =
            move |tree: &mut Tree, _| match tree.inode(inode).bytes.get(start..start + length) {
                Some(bytes) => Ok(Bytes::copy_from_slice(bytes)),
                None => Err(io::ErrorKind::UnexpectedEof.into()),
            };
        submit(volume, Call::Read, read).await
    }

    /// What is appended while it is under way is not synced.
    pub async fn sync(&self) -> io::Result<()> {
        let Handle { volume, inode } = self.handle;
        let length = volume.with_tree(|tree| tree.inode(inode).bytes.len());
        let sync = move |tree: &mut Tree, _| {
            tree.sync(inode, length);
            Ok(())
        };
        submit(volume, Call::Sync, sync).await
    }

    /// It promises nothing, and a power cut keeps unsynced bytes at random anyway.
    pub async fn start_writeback(&self, _position: u64, _length: u32) {}

    pub async fn uncache(&self, _length: Option<u64>) {}

    /// `sent`, with what has been written over it since.
    pub(super) fn overlay(&self, position: u64, sent: &[u8]) -> Bytes {
        let mut bytes = sent.to_vec();
        self.handle.volume.with_tree(|tree| {
            let current = tree.bytes_of(self.handle.inode).iter().skip(position as usize);
            bytes.iter_mut().zip(current).for_each(|(sent, current)| *sent = *current);
        });
        bytes.into()
    }
}

/// Its stores go to the page cache at once, and never fail.
pub struct Mapping(fs::File);

impl Mapping {
    pub fn new(file: fs::File, _words: usize) -> io::Result<Self> {
        Ok(Self(file))
    }

    pub fn file(&self) -> &fs::File {
        &self.0
    }

    pub fn prefetch(&self, _index: usize) {}

    pub fn load(&self, index: usize) -> u64 {
        let Handle { volume, inode } = self.0.handle;
        volume.with_tree(|tree| u64::from_le_bytes(tree.inode(inode).bytes.as_chunks().0[index]))
    }

    pub fn store(&self, index: usize, value: u64) {
        let Handle { volume, inode } = self.0.handle;
        if Process::current().is_alive() && self.load(index) != value {
            volume.with_tree(|tree| tree.inode(inode).write(index * 8, &value.to_le_bytes()));
        }
    }
}

/// Simulated operations are not timed.
pub fn file_latencies(_operation: crate::FileOperation) -> crate::Latencies {
    crate::Latencies::default()
}

pub fn slow_file_time_since(
    _operation: crate::FileOperation,
    _start: std::time::Instant,
) -> std::time::Duration {
    std::time::Duration::ZERO
}
