//! Blocking calls on simulated volumes, under the names and with the errors of `std::fs`.

use std::ffi::OsString;
pub use std::fs::TryLockError;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::file::Handle;
use super::inode::{Inode, Tree};
use super::volume::{Call, Volume};
use crate::Space;

fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

fn call<T>(
    path: impl AsRef<Path>,
    call: Call,
    job: impl FnOnce(&mut Tree, &Path) -> io::Result<T>,
) -> io::Result<T> {
    let (volume, path) = Volume::of(path.as_ref())?;
    volume.call(call, |tree| job(tree, path))
}

pub struct Metadata {
    length: u64,
    modified: Duration,
}

#[expect(clippy::len_without_is_empty, reason = "it has the methods of std's")]
impl Metadata {
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn modified(&self) -> io::Result<SystemTime> {
        Ok(UNIX_EPOCH + self.modified)
    }
}

pub fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    File::open(path)?.metadata()
}

pub fn exists(path: impl AsRef<Path>) -> io::Result<bool> {
    match metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

pub fn is_dir(path: impl AsRef<Path>) -> bool {
    let look = |tree: &mut Tree, path: &Path| tree.find(path).map(|id| tree.inode(id).is_directory);
    call(path, Call::Examine, look).unwrap_or(false)
}

/// So few that small clusters get there too.
pub const FILES_WORTH_A_FILE_SYSTEM_SYNC: usize = 5;

pub fn sync_file_system(file: &File) -> io::Result<()> {
    super::trace::reached("disk: one sync for many logs");
    file.handle.volume.call(Call::Sync, |tree| {
        tree.sync_all();
        Ok(())
    })
}

pub fn create_private(path: &Path) -> io::Result<File> {
    File::create(path)
}

/// Nothing is set aside, so a full disk is felt at once.
pub fn reserve<F>(_file: &F, range: std::ops::Range<u64>) -> u64 {
    range.end
}

pub fn device(path: &Path) -> io::Result<u64> {
    metadata(path).and(space(path)).map(|space| space.device)
}

pub fn space(path: &Path) -> io::Result<Space> {
    Ok(Volume::of(path)?.0.space())
}

pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    io::read_to_string(File::open(path)?)
}

pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    File::create(path)?.write_all(contents.as_ref())
}

pub struct DirEntry(PathBuf);

impl DirEntry {
    pub fn path(&self) -> PathBuf {
        self.0.clone()
    }

    pub fn file_name(&self) -> OsString {
        self.0.file_name().expect("an entry has a name").into()
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        metadata(&self.0)
    }
}

/// In no particular order, like the real one.
pub fn read_dir(
    path: impl AsRef<Path>,
) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + 'static> {
    let mut entries: Vec<_> = call(&path, Call::Examine, |tree, below| {
        let directory = tree.inode(tree.find(below)?);
        let entries = directory.entries.keys().map(|name| Ok(DirEntry(path.as_ref().join(name))));
        if directory.is_directory { Ok(entries.collect()) } else { error(libc::ENOTDIR) }
    })?;
    fastrand::shuffle(&mut entries);
    Ok(entries.into_iter())
}

pub fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    let has_room = Volume::of(path.as_ref())?.0.room() > 0;
    call(path, Call::Change, |tree, path| match tree.find(path) {
        Ok(_) => error(libc::EEXIST),
        Err(_) if !has_room => error(libc::ENOSPC),
        Err(_) => tree.create(path, true).map(drop),
    })
}

pub fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let missing: Vec<_> = path.as_ref().ancestors().take_while(|path| !is_dir(path)).collect();
    missing.into_iter().rev().try_for_each(create_dir)
}

fn remove(path: &Path, is_directory: bool) -> io::Result<()> {
    call(path, Call::Change, |tree, path| {
        let inode = tree.inode(tree.find(path)?);
        match (inode.is_directory, is_directory) {
            (true, false) => error(libc::EISDIR),
            (false, true) => error(libc::ENOTDIR),
            _ if !inode.entries.is_empty() => error(libc::ENOTEMPTY),
            _ => tree.link(path, None).map(|link| tree.change(vec![link])),
        }
    })
}

pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    remove(path.as_ref(), false)
}

pub fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    remove(path.as_ref(), true)
}

pub fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    for entry in read_dir(path.as_ref().to_owned())? {
        let path = entry?.0;
        if is_dir(&path) { remove_dir_all(path)? } else { remove_file(path)? }
    }
    remove_dir(path)
}

/// Both paths of a rename or a link, below their one mount point.
fn on_one_volume<'a>(from: &'a Path, to: &'a Path) -> io::Result<(Volume, &'a Path, &'a Path)> {
    let ((volume, from), (other, to)) = (Volume::of(from)?, Volume::of(to)?);
    if volume == other { Ok((volume, from, to)) } else { error(libc::EXDEV) }
}

pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let (volume, from, to) = on_one_volume(from.as_ref(), to.as_ref())?;
    volume.call(Call::Change, |tree| {
        let links = vec![tree.link(from, None)?, tree.link(to, Some(tree.find(from)?))?];
        if tree.find(to).is_ok_and(|replaced| !tree.inode(replaced).entries.is_empty()) {
            return error(libc::ENOTEMPTY);
        }
        tree.change(links);
        Ok(())
    })
}

pub fn hard_link(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let (volume, from, to) = on_one_volume(from.as_ref(), to.as_ref())?;
    volume.call(Call::Change, |tree| match tree.find(to) {
        Ok(_) => error(libc::EEXIST),
        Err(_) => tree.link(to, Some(tree.find(from)?)).map(|link| tree.change(vec![link])),
    })
}

/// Every file can be read and written, whatever it was opened for.
#[derive(Clone, Copy, Default)]
pub struct OpenOptions {
    creates: bool,
    truncates: bool,
    appends: bool,
}

impl OpenOptions {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn read(self, _: bool) -> Self {
        self
    }

    pub fn write(self, _: bool) -> Self {
        self
    }

    pub fn append(self, appends: bool) -> Self {
        Self { appends, ..self }
    }

    pub fn create(self, creates: bool) -> Self {
        Self { creates, ..self }
    }

    pub fn truncate(self, truncates: bool) -> Self {
        Self { truncates, ..self }
    }

    pub fn open(self, path: impl AsRef<Path>) -> io::Result<File> {
        let (volume, path) = Volume::of(path.as_ref())?;
        let has_room = self.creates && volume.room() > 0;
        let kind = if self.creates { Call::Change } else { Call::Examine };
        let (inode, position) = volume.call(kind, |tree| {
            let inode = tree.open(path, self.creates, has_room)?;
            if self.truncates {
                tree.inode(inode).set_length(0);
            }
            Ok((inode, if self.appends { tree.inode(inode).bytes.len() as u64 } else { 0 }))
        })?;
        Ok(File {
            handle: Handle { volume, inode },
            position: position.into(),
            has_lock: false.into(),
        })
    }
}

#[derive(Debug)]
pub struct File {
    pub(super) handle: Handle,
    position: AtomicU64,
    has_lock: AtomicBool,
}

impl Drop for File {
    fn drop(&mut self) {
        if *self.has_lock.get_mut() {
            self.handle.volume.unlock(self.handle.inode);
        }
    }
}

impl File {
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().open(path)
    }

    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().create(true).truncate(true).open(path)
    }

    fn call<T>(&self, call: Call, job: impl FnOnce(&mut Inode) -> T) -> io::Result<T> {
        self.handle.volume.call(call, |tree| Ok(job(tree.inode(self.handle.inode))))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.call(Call::Examine, |it| Metadata {
            length: it.bytes.len() as u64,
            modified: it.modified,
        })
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        self.call(Call::Change, |inode| inode.set_length(length as usize))
    }

    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        let time = time.duration_since(UNIX_EPOCH).map_err(io::Error::other)?;
        self.call(Call::Change, |inode| inode.modified = time)
    }

    pub fn sync_all(&self) -> io::Result<()> {
        self.handle.volume.call(Call::Sync, |tree| {
            tree.sync(self.handle.inode, usize::MAX);
            Ok(())
        })
    }

    pub fn try_lock(&self) -> Result<(), TryLockError> {
        let is_taken = self.handle.volume.try_lock(self.handle.inode);
        self.has_lock.fetch_or(is_taken, Ordering::Relaxed);
        is_taken.then_some(()).ok_or(TryLockError::WouldBlock)
    }

    fn at_position(&self, job: impl FnOnce(u64) -> io::Result<usize>) -> io::Result<usize> {
        let done = job(self.position.load(Ordering::Relaxed))?;
        self.position.fetch_add(done as u64, Ordering::Relaxed);
        Ok(done)
    }
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.call(Call::Read, |it| it.bytes.get(position as usize..).unwrap_or(&[]).read(buffer))?
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<usize> {
        let room = self.handle.volume.room();
        self.call(Call::Change, |inode| inode.write_within(room, position as usize, bytes))?
    }
}

impl Read for &File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.at_position(|position| self.read_at(buffer, position))
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.at_position(|position| self.write_at(bytes, position))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.metadata()?.len().checked_add_signed(by),
            SeekFrom::Current(by) => self.position.load(Ordering::Relaxed).checked_add_signed(by),
        };
        let position = position.ok_or(ErrorKind::InvalidInput)?;
        self.position.store(position, Ordering::Relaxed);
        Ok(position)
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (&*self).seek(to)
    }
}
