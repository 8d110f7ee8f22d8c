//! Fails, shortens and holds up the storage engine's I/O, and knows what a power cut would leave.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{fs, io};

use fastrand::Rng;
use kring_log::Faults;
use tempfile::TempDir;

use crate::harness::{PATIENCE, scratch_directory};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Write,
    Sync,
    /// Renaming, shortening or deleting.
    Change,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Fail(i32),
    /// As the kernel reports a failed writeback.
    FailOnce(i32),
    /// Writes take this many bytes in all, and then fail with the error.
    FailAfter(usize, i32),
    /// No write takes more than this many bytes.
    Shorten(usize),
    Hold,
}

#[derive(Default)]
pub struct Injector {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each applies to the paths that contain its text.
    faults: Vec<(Operation, String, Fault)>,
    held: usize,
    seen: Vec<(Operation, String)>,
    /// By inode, which the open file keeps from being used again.
    synced: HashMap<u64, (fs::File, Synced)>,
    /// The directory to take pictures of before each operation, and the pictures.
    crash_points: Option<(Box<Path>, Vec<TempDir>)>,
    /// Decides what the third kind of picture keeps, and holds those.
    torn_points: Option<(Rng, Vec<TempDir>)>,
}

enum Synced {
    File(Vec<u8>),
    Directory(Vec<(String, fs::File)>),
}

impl Injector {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn inject(&self, operation: Operation, paths_with: &str, fault: Fault) {
        self.lock().faults.push((operation, paths_with.into(), fault));
    }

    /// Removes every fault, and lets held operations go on.
    pub fn heal(&self) {
        self.lock().faults.clear();
        self.changed.notify_all();
    }

    /// Lets held operations go on, into this fault.
    pub fn release_into(&self, fault: Fault) {
        self.lock().faults.iter_mut().for_each(|it| it.2 = fault);
        self.changed.notify_all();
    }

    pub fn is_holding(&self) -> bool {
        self.lock().held > 0
    }

    pub fn count(&self, operation: Operation, paths_with: &str) -> usize {
        let state = self.lock();
        state
            .seen
            .iter()
            .filter(|(seen, path)| *seen == operation && path.contains(paths_with))
            .count()
    }

    /// A copy of `root` with only what was synced: contents by a file's sync, names by a directory's.
    pub fn after_power_cut(&self, root: &Path) -> TempDir {
        self.lock().after_power_cut(root)
    }

    /// A copy of `root` as it is.
    pub fn after_kill(&self, root: &Path) -> TempDir {
        let (copy, _held) = (scratch_directory(), self.lock());
        copy_tree(root, copy.path(), &mut |_, contents| contents);
        copy
    }

    /// For files that were not made through this injector.
    pub fn take_as_synced(&self, path: &Path) {
        self.before_sync(path).unwrap();
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .for_each(|entry| self.take_as_synced(&entry.unwrap().path()));
    }

    /// From now on, notes before each operation what a power cut and what `kill -9` would leave.
    pub fn record_crash_points(&self, root: &Path) {
        self.lock().crash_points = Some((root.into(), Vec::new()));
    }

    pub fn crash_points(&self) -> Vec<TempDir> {
        let mut state = self.lock();
        state.note_crash_point();
        state.crash_points.take().unwrap().1
    }

    /// Has each crash point also noted as a power cut leaves it when the kernel has written every
    /// name back, and of each file's unsynced bytes some at their front. It also adds the points
    /// before each [`Operation::Change`].
    pub fn record_torn_points(&self, seed: u64) {
        self.lock().torn_points = Some((Rng::with_seed(seed), Vec::new()));
    }

    pub fn torn_points(&self) -> Vec<TempDir> {
        self.lock().torn_points.take().unwrap().1
    }

    /// Waits out a hold, and returns how many of `length` bytes may be written.
    fn pass(&self, operation: Operation, path: &Path, length: usize) -> io::Result<usize> {
        let path = path.to_str().unwrap();
        let place = |state: &State| {
            state.faults.iter().position(|it| it.0 == operation && path.contains(&it.1))
        };
        let is_held =
            |state: &mut State| place(state).is_some_and(|it| state.faults[it].2 == Fault::Hold);
        let mut state = self.lock();
        state.seen.push((operation, path.into()));
        if operation != Operation::Change || state.torn_points.is_some() {
            state.note_crash_point();
        }
        state.held += 1;
        state = self.changed.wait_timeout_while(state, PATIENCE, is_held).unwrap().0;
        state.held -= 1;
        match place(&state).map(|place| &mut state.faults[place].2) {
            Some(Fault::Fail(code) | Fault::FailAfter(0, code)) => {
                Err(io::Error::from_raw_os_error(*code))
            }
            Some(fault @ &mut Fault::FailOnce(code)) => {
                *fault = Fault::Shorten(usize::MAX);
                Err(io::Error::from_raw_os_error(code))
            }
            Some(Fault::FailAfter(left, _)) => {
                let allowed = length.min(*left);
                *left -= allowed;
                Ok(allowed)
            }
            Some(Fault::Shorten(most)) => Ok(length.min(*most)),
            Some(Fault::Hold) | None => Ok(length),
        }
    }
}

impl Faults for Injector {
    fn before_write(&self, path: &Path, length: usize) -> io::Result<usize> {
        self.pass(Operation::Write, path, length)
    }

    fn before_change(&self, path: &Path) -> io::Result<()> {
        if path.exists() { self.pass(Operation::Change, path, 0).map(drop) } else { Ok(()) }
    }

    /// A sync covers only what was there when it began.
    fn before_sync(&self, path: &Path) -> io::Result<()> {
        let Ok(file) = fs::File::open(path) else { return Ok(()) };
        let synced = if path.is_dir() {
            let open = |entry: fs::DirEntry| {
                Some((entry.file_name().into_string().ok()?, fs::File::open(entry.path()).ok()?))
            };
            Synced::Directory(fs::read_dir(path)?.flatten().filter_map(open).collect())
        } else {
            let mut contents = Vec::new();
            io::Read::read_to_end(&mut &file, &mut contents)?;
            Synced::File(contents)
        };
        self.pass(Operation::Sync, path, 0)?;
        self.lock().synced.insert(file.metadata()?.ino(), (file, synced));
        Ok(())
    }
}

impl State {
    fn after_power_cut(&self, root: &Path) -> TempDir {
        let copy = scratch_directory();
        self.restore(&fs::File::open(root).unwrap(), copy.path());
        copy
    }

    fn restore(&self, original: &fs::File, path: &Path) {
        let metadata = original.metadata().unwrap();
        if metadata.is_dir() { fs::create_dir_all(path) } else { fs::write(path, []) }.unwrap();
        match self.synced.get(&metadata.ino()) {
            Some((_, Synced::File(contents))) => fs::write(path, contents).unwrap(),
            Some((_, Synced::Directory(entries))) => {
                entries.iter().for_each(|(name, entry)| self.restore(entry, &path.join(name)));
            }
            None => {}
        }
    }

    fn note_crash_point(&mut self) {
        let Some((root, mut points)) = self.crash_points.take() else { return };
        let as_it_is = scratch_directory();
        copy_tree(&root, as_it_is.path(), &mut |_, contents| contents);
        if let Some((random, torn_points)) = &mut self.torn_points {
            let mut tear = |inode, mut contents: Vec<u8>| {
                let synced = match self.synced.get(&inode) {
                    Some((_, Synced::File(synced))) => synced.as_slice(),
                    _ => &[],
                };
                if !contents.starts_with(synced) {
                    return synced.to_vec();
                }
                contents.truncate(random.usize(synced.len()..=contents.len()));
                contents
            };
            copy_tree(&root, torn_points.push_mut(scratch_directory()).path(), &mut tear);
        }
        points.extend([self.after_power_cut(&root), as_it_is]);
        self.crash_points = Some((root, points));
    }
}

/// `keep` gets each file's inode and contents. What is deleted meanwhile is left out.
fn copy_tree(from: &Path, to: &Path, keep: &mut impl FnMut(u64, Vec<u8>) -> Vec<u8>) {
    fs::create_dir_all(to).unwrap();
    let mut entries: Vec<_> = fs::read_dir(from).into_iter().flatten().flatten().collect();
    // A write that has passed its hook goes on meanwhile, so what vouches for a file comes before it.
    entries.sort_by_key(|entry| (entry.file_name() != "kring.manifest", entry.path().is_dir()));
    for entry in entries {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target, keep);
        } else if let (Ok(metadata), Ok(contents)) = (entry.metadata(), fs::read(entry.path())) {
            fs::write(target, keep(metadata.ino(), contents)).unwrap();
        }
    }
}
