//! A file system's contents, as processes see them and as a power cut would leave them.
//!
//! It promises what POSIX does and no more: syncing a file saves its bytes but not its name, and
//! syncing a directory saves the changes to that directory only.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::{clock, one_in, trace};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct InodeId(usize);

/// A file uses the fields for bytes, and a directory those for entries.
#[derive(Clone, Default)]
pub(super) struct Inode {
    pub is_directory: bool,
    pub modified: Duration,
    pub bytes: Vec<u8>,
    synced_bytes: Vec<u8>,
    /// Up to here the two are equal.
    clean_length: usize,
    pub entries: BTreeMap<String, InodeId>,
    synced_entries: BTreeMap<String, InodeId>,
}

/// Gives a name in a directory to an inode, or takes it away.
#[derive(Clone)]
pub(super) struct Link {
    pub directory: InodeId,
    pub name: String,
    pub target: Option<InodeId>,
}

/// No inode is ever freed, so an open file outlives its name.
#[derive(Clone)]
pub(super) struct Tree {
    inodes: Vec<Inode>,
    /// In order. The links of one change, such as a rename, are stored together or not at all.
    unsynced: Vec<Vec<Link>>,
}

impl Inode {
    pub fn write(&mut self, position: usize, bytes: &[u8]) {
        trace::digest((position, bytes));
        self.set_length(self.bytes.len().max(position + bytes.len()));
        self.bytes[position..][..bytes.len()].copy_from_slice(bytes);
        self.clean_length = self.clean_length.min(position);
    }

    /// Writes as much as fits if the file may grow by `room`, and now and then less than that.
    pub fn write_within(
        &mut self,
        room: usize,
        position: usize,
        bytes: &[u8],
    ) -> io::Result<usize> {
        let fitting = self.bytes.len().saturating_add(room).saturating_sub(position);
        let length = match bytes.len().min(fitting) {
            0 if !bytes.is_empty() => return Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            length @ 2.. if one_in(100) => fastrand::usize(1..length),
            length => length,
        };
        self.write(position, &bytes[..length]);
        Ok(length)
    }

    pub fn set_length(&mut self, length: usize) {
        self.bytes.resize(length, 0);
        self.clean_length = self.clean_length.min(length);
        self.modified = clock::wall_clock();
    }

    fn sync_bytes(&mut self, length: usize) {
        let length = length.clamp(self.clean_length, self.bytes.len());
        self.synced_bytes.truncate(self.clean_length);
        self.synced_bytes.extend(&self.bytes[self.clean_length..length]);
        self.clean_length = length;
    }

    /// Leaves the synced bytes, all of them, or a mixture of old and new sectors.
    fn lose_unsynced_bytes(&mut self, keeps_some: bool) {
        if self.bytes != self.synced_bytes {
            match fastrand::u8(..4) {
                0 if keeps_some => {}
                1 | 2 if keeps_some => self.tear(),
                _ => self.bytes.clone_from(&self.synced_bytes),
            }
        }
        self.sync_bytes(usize::MAX);
    }

    fn tear(&mut self) {
        trace::reached("disk: a torn write");
        let (old, new) = (self.synced_bytes.len(), self.bytes.len());
        self.bytes.truncate(fastrand::usize(old.min(new)..=new));
        let has_holes = one_in(3);
        for start in (0..self.bytes.len()).step_by(SECTOR_BYTES).filter(|_| has_holes && one_in(3))
        {
            for place in start..self.bytes.len().min(start + SECTOR_BYTES) {
                self.bytes[place] = self.synced_bytes.get(place).copied().unwrap_or(0);
            }
        }
    }
}

impl Tree {
    pub const ROOT: InodeId = InodeId(0);

    pub fn new() -> Self {
        let root = Inode { is_directory: true, ..Inode::default() };
        Self { inodes: vec![root], unsynced: Vec::new() }
    }

    pub fn create(&mut self, path: &Path, is_directory: bool) -> io::Result<InodeId> {
        let id = InodeId(self.inodes.len());
        let link = self.link(path, Some(id))?;
        self.inodes.push(Inode { is_directory, modified: clock::wall_clock(), ..Inode::default() });
        self.change(vec![link]);
        Ok(id)
    }

    pub fn open(&mut self, path: &Path, creates: bool, has_room: bool) -> io::Result<InodeId> {
        match self.find(path) {
            Err(_) if creates && has_room => self.create(path, false),
            Err(_) if creates => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            found => found,
        }
    }

    pub fn inode(&mut self, id: InodeId) -> &mut Inode {
        &mut self.inodes[id.0]
    }

    /// None are left if the volume has been wiped since the file was opened.
    pub fn bytes_of(&self, id: InodeId) -> &[u8] {
        self.inodes.get(id.0).map_or(&[], |inode| &inode.bytes)
    }

    /// The root is its own parent, since a mount point needs no sync to stay.
    pub fn find(&self, path: &Path) -> io::Result<InodeId> {
        path.iter().skip_while(|&name| name == "..").try_fold(Self::ROOT, |id, name| {
            let Inode { is_directory, entries, .. } = &self.inodes[id.0];
            let missing = if *is_directory { libc::ENOENT } else { libc::ENOTDIR };
            let found = name.to_str().and_then(|name| entries.get(name));
            found.copied().ok_or(io::Error::from_raw_os_error(missing))
        })
    }

    /// The link that would give `path` to `target`.
    pub fn link(&self, path: &Path, target: Option<InodeId>) -> io::Result<Link> {
        let name = path.file_name().ok_or(io::Error::from_raw_os_error(libc::EBUSY))?;
        let directory = self.find(path.parent().expect("a path with a name has a parent"))?;
        Ok(Link { directory, name: name.to_string_lossy().into(), target })
    }

    pub fn change(&mut self, links: Vec<Link>) {
        links.iter().for_each(|link| link.apply(&mut self.inodes[link.directory.0].entries));
        self.unsynced.push(links);
    }

    /// Of a file, only the first `length` bytes: it may have grown since the sync began.
    pub fn sync(&mut self, id: InodeId, length: usize) {
        if !self.inode(id).is_directory {
            return self.inode(id).sync_bytes(length);
        }
        // A rename takes with it what came before it in the other directory.
        let (mut directories, mut synced) = (vec![id], Vec::new());
        for place in (0..self.unsynced.len()).rev() {
            if self.unsynced[place].iter().any(|link| directories.contains(&link.directory)) {
                let links = synced.push_mut(self.unsynced.remove(place));
                directories.extend(links.iter().map(|link| link.directory));
            }
        }
        synced.iter().rev().flatten().for_each(|link| self.store(link));
    }

    fn store(&mut self, link: &Link) {
        link.apply(&mut self.inode(link.directory).synced_entries);
    }

    pub fn sync_all(&mut self) {
        std::mem::take(&mut self.unsynced).iter().flatten().for_each(|link| self.store(link));
        self.inodes.iter_mut().for_each(|inode| inode.sync_bytes(usize::MAX));
    }

    pub fn cut_power(&mut self) {
        let (keeps_some, changes) = (!one_in(3), std::mem::take(&mut self.unsynced));
        let stored = match fastrand::bool() {
            _ if !keeps_some => 0,
            true => changes.len(),
            false => fastrand::usize(..=changes.len()),
        };
        changes[..stored].iter().flatten().for_each(|link| self.store(link));
        for inode in &mut self.inodes {
            inode.entries.clone_from(&inode.synced_entries);
            inode.lose_unsynced_bytes(keeps_some);
        }
    }

    /// The bytes of all files at or below `id`.
    pub fn size(&self, id: InodeId) -> u64 {
        let inode = &self.inodes[id.0];
        inode.bytes.len() as u64 + inode.entries.values().map(|&it| self.size(it)).sum::<u64>()
    }
}

impl Link {
    fn apply(&self, entries: &mut BTreeMap<String, InodeId>) {
        match self.target {
            Some(target) => entries.insert(self.name.clone(), target),
            None => entries.remove(&self.name),
        };
    }
}
