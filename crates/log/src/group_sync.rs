//! Syncs for many logs at once, as when a large topic is made or a broker stops.
//!
//! Requests queue while the worker threads are busy. A thread that finds many serves them all with
//! one sync of the file system. One that finds few syncs their files, which spares them the wait for
//! all else that is dirty there.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use kring_runtime::fs;
use tokio::sync::oneshot;

use super::error::During;
use super::{Disk, StorageError};

/// For one log directory.
pub(super) struct GroupSync {
    directory: PathBuf,
    device: u64,
    /// Open from the start, since it hears only of failures from then on. It hears of each once,
    /// and not whose it was, so after one it is given up.
    file_system: Mutex<Option<fs::File>>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    files: usize,
}

struct Request {
    paths: Vec<PathBuf>,
    reply: oneshot::Sender<Result<(), StorageError>>,
}

impl GroupSync {
    pub fn open(directory: &Path) -> Result<Self, StorageError> {
        let file_system = Mutex::new(Some(fs::File::open(directory).during("open", directory)?));
        let device = fs::device(directory).during("examine", directory)?;
        Ok(Self { directory: directory.into(), device, file_system, queue: Mutex::default() })
    }

    pub fn is_in(&self, directory: &Path) -> bool {
        self.directory == directory
    }

    /// The caller has a worker thread call [`Self::serve`] once.
    pub fn request(&self, paths: Vec<PathBuf>) -> oneshot::Receiver<Result<(), StorageError>> {
        let ((reply, outcome), mut queue) = (oneshot::channel(), locked(&self.queue));
        queue.files += paths.len();
        queue.requests.push_back(Request { paths, reply });
        outcome
    }

    pub fn serve(&self, disk: &Disk) {
        let mut queue = locked(&self.queue);
        let is_many = queue.files >= fs::FILES_WORTH_A_FILE_SYSTEM_SYNC;
        let count = queue.requests.len().min(if is_many { usize::MAX } else { 1 });
        let requests: Vec<_> = queue.requests.drain(..count).collect();
        queue.files -= requests.iter().map(|request| request.paths.len()).sum::<usize>();
        drop(queue);

        let is_synced = is_many && self.sync_file_system();
        for Request { paths, reply } in requests {
            // A log's directory may be a link to another disk.
            let is_here = |path: &PathBuf| fs::device(path).is_ok_and(|it| it == self.device);
            let is_synced = is_synced && paths.first().is_some_and(is_here);
            let settle = |path: &PathBuf| match is_synced {
                true => disk.before_sync(path),
                false => disk.sync(path),
            };
            _ = reply.send(paths.iter().try_for_each(settle));
        }
    }

    fn sync_file_system(&self) -> bool {
        let mut file_system = locked(&self.file_system);
        file_system.take_if(|file| fs::sync_file_system(file).is_err());
        file_system.is_some()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
