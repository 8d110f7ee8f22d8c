//! A mounted disk: how long its calls take, and how they fail.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::{Host, Process};
use super::inode::{InodeId, Tree};
use super::{clock, one_in, scheduler, trace};
use crate::Space;

const CAPACITY_BYTES: u64 = 100 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Volume(usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Sound,
    /// One call in this many gets EIO.
    Failing(u32),
    /// It holds at most this many bytes.
    Small(u64),
}

/// All files of a volume at one moment.
pub struct Backup(Tree);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// It is served from the kernel's caches.
    Examine,
    Read,
    Change,
    Sync,
}

struct VolumeState {
    host: Host,
    mount_point: PathBuf,
    tree: Tree,
    health: Health,
    stalled_until: Duration,
    locks: Vec<(InodeId, Process)>,
    /// What happens once so many more changes and syncs have been made.
    trap: Option<(u32, Box<dyn FnOnce()>)>,
}

thread_local! {
    static VOLUMES: RefCell<Vec<VolumeState>> = const { RefCell::new(Vec::new()) };
    static BLOCKED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// What a simulator calls.
impl Volume {
    pub fn mount(host: Host, mount_point: &Path) -> Self {
        VOLUMES.with_borrow_mut(|volumes| {
            volumes.push(VolumeState {
                host,
                mount_point: mount_point.into(),
                tree: Tree::new(),
                health: Health::Sound,
                stalled_until: Duration::ZERO,
                locks: Vec::new(),
                trap: None,
            });
            Self(volumes.len() - 1)
        })
    }

    pub fn mount_point(self) -> PathBuf {
        self.with(|volume| volume.mount_point.clone())
    }

    pub fn set_health(self, health: Health) {
        self.with(|volume| volume.health = health);
    }

    pub fn is_sound(self) -> bool {
        self.with(|volume| volume.health == Health::Sound)
    }

    /// Calls that need the disk return no sooner than after `time`.
    pub fn stall(self, time: Duration) {
        self.with(|volume| volume.stalled_until = clock::elapsed() + time);
    }

    /// Lets `calls` changes and syncs pass, and runs `fault` before the next. So a crash can fall
    /// between any two calls of a job.
    pub fn set_trap(self, calls: u32, fault: impl FnOnce() + 'static) {
        self.with(|volume| volume.trap = Some((calls, Box::new(fault))));
    }

    pub fn clear_trap(self) {
        self.with(|volume| volume.trap = None);
    }

    pub fn used_bytes(self) -> u64 {
        self.with_tree(|tree| tree.size(Tree::ROOT))
    }

    pub fn backup(self) -> Backup {
        let mut tree = self.with_tree(|tree| tree.clone());
        tree.sync_all();
        Backup(tree)
    }

    /// No process may have its files open.
    pub fn restore(self, backup: &Backup) {
        self.with_tree(|tree| tree.clone_from(&backup.0));
    }

    /// No process may have its files open.
    pub fn wipe(self) {
        self.with_tree(|tree| *tree = Tree::new());
    }

    /// Looks at a directory behind its host's back. One that does not exist is empty.
    pub fn list(self, directory: &Path) -> Vec<String> {
        let names = |tree: &mut Tree| {
            let id = tree.find(directory).ok()?;
            Some(tree.inode(id).entries.keys().cloned().collect())
        };
        self.with_tree(names).unwrap_or_default()
    }

    /// Looks at a file behind its host's back. Paths start below the mount point, here as in `list`.
    pub fn inspect<T>(self, file: &Path, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.with_tree(|tree| tree.find(file).ok().map(|id| look(&tree.inode(id).bytes)))
    }

    /// Changes a file on the medium, and in the page cache with it.
    pub fn tamper(self, file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        self.with_tree(|tree| {
            let id = tree.find(file).expect("the file exists");
            let mut bytes = tree.inode(id).bytes.clone();
            change(&mut bytes);
            tree.inode(id).set_length(0);
            tree.inode(id).write(0, &bytes);
            tree.sync(id, usize::MAX);
        });
    }

    /// Removes a file or a whole directory behind its host's back.
    pub fn remove(self, path: &Path) {
        self.with_tree(|tree| {
            let link = tree.link(path, None).expect("the directory exists");
            let directory = link.directory;
            tree.change(vec![link]);
            tree.sync(directory, 0);
        });
    }
}

/// What the file calls use.
impl Volume {
    fn with<T>(self, job: impl FnOnce(&mut VolumeState) -> T) -> T {
        VOLUMES.with_borrow_mut(|volumes| job(&mut volumes[self.0]))
    }

    pub(super) fn with_tree<T>(self, job: impl FnOnce(&mut Tree) -> T) -> T {
        self.with(|volume| job(&mut volume.tree))
    }

    /// The volume of this host that holds `path`, and the path below its mount point.
    pub(super) fn of(path: &Path) -> io::Result<(Self, &Path)> {
        let host = Host::current();
        let found = VOLUMES.with_borrow(|volumes| {
            let mut here = volumes.iter().enumerate().filter(|(_, volume)| volume.host == host);
            here.find_map(|(id, it)| Some((Self(id), path.strip_prefix(&it.mount_point).ok()?)))
        });
        found.ok_or(io::Error::from_raw_os_error(libc::ENOENT))
    }

    /// Makes a blocking call, unless a fault gets in its way.
    pub(super) fn call<T>(
        self,
        call: Call,
        job: impl FnOnce(&mut Tree) -> io::Result<T>,
    ) -> io::Result<T> {
        BLOCKED.set(BLOCKED.get().max(self.stall_left(call)) + call.latency());
        self.call_for(Process::current(), call, job)
    }

    pub(super) fn call_for<T>(
        self,
        process: Process,
        call: Call,
        job: impl FnOnce(&mut Tree) -> io::Result<T>,
    ) -> io::Result<T> {
        if process.is_alive() && matches!(call, Call::Change | Call::Sync) {
            self.spring_trap();
        }
        let fails = |times| call != Call::Examine && one_in(times);
        let has_failed =
            matches!(self.with(|it| it.health), Health::Failing(times) if fails(times));
        if has_failed || !process.is_alive() {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        self.with_tree(job)
    }

    fn spring_trap(self) {
        let sprung = self.with(|volume| match &mut volume.trap {
            Some((calls @ 1.., _)) => {
                *calls -= 1;
                None
            }
            trap => trap.take(),
        });
        if let Some((_, fault)) = sprung {
            if scheduler::running_process().is_some() {
                trace::reached("disk: a crash between two calls of a job");
            }
            fault();
        }
    }

    pub(super) fn stall_left(self, call: Call) -> Duration {
        let until = self.with(|volume| volume.stalled_until);
        if call == Call::Examine { Duration::ZERO } else { until.saturating_sub(clock::elapsed()) }
    }

    pub(super) fn space(self) -> Space {
        let total_bytes = match self.with(|volume| volume.health) {
            Health::Small(bytes) => bytes,
            _ => CAPACITY_BYTES,
        };
        let free_bytes = total_bytes.saturating_sub(self.used_bytes());
        Space { device: self.0 as u64, total_bytes, free_bytes }
    }

    /// By how many bytes the files may grow.
    pub(super) fn room(self) -> usize {
        match self.with(|volume| volume.health) {
            Health::Small(_) => self.space().free_bytes as usize,
            _ => usize::MAX,
        }
    }

    pub(super) fn unlock(self, inode: InodeId) {
        self.with(|volume| volume.locks.retain(|&(locked, _)| locked != inode));
    }

    /// A lock ends with its process at the latest.
    pub(super) fn try_lock(self, inode: InodeId) -> bool {
        let process = Process::current();
        self.with(|volume| {
            volume.locks.retain(|(_, holder)| holder.is_alive());
            let is_free = volume.locks.iter().all(|&(locked, _)| locked != inode);
            volume.locks.extend(is_free.then_some((inode, process)));
            is_free
        })
    }
}

impl Call {
    pub fn latency(self) -> Duration {
        clock::random_delay(match self {
            Self::Examine => 0..5,
            _ if one_in(100) => 0..20_000,
            Self::Read | Self::Change => 5..200,
            Self::Sync => 100..2000,
        })
    }
}

/// Returns for how long the disks would have kept `job` waiting.
pub(super) fn time_blocked<T>(job: impl FnOnce() -> T) -> (T, Duration) {
    BLOCKED.set(Duration::ZERO);
    (job(), BLOCKED.get())
}

pub(super) fn cut_power(host: Host) {
    VOLUMES.with_borrow_mut(|volumes| {
        volumes.iter_mut().filter(|it| it.host == host).for_each(|it| it.tree.cut_power());
    });
}
