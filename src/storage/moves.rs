//! What a move between log directories leaves on disk, and what a start makes of it.
//!
//! The copy grows in a *future* directory, which is never read. Renaming it commits the move, and
//! the original is deleted next. Until that is durable the copy carries a mark, by which it wins.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::error::{During, StorageError};
use super::layout::entries;
use super::{DirectoryError, Disk, StoredLog};
use crate::ids::PartitionId;

const FUTURE_SUFFIX: &str = "-future";
const MARK_FILE: &str = "supersedes";

/// A log that a start has found. Its directories are places in `log.dirs`.
#[derive(Clone, Debug)]
pub struct FoundLog {
    pub stored: StoredLog,
    pub directory: usize,
    /// Where it was being moved to.
    pub destination: Option<usize>,
}

/// Lists the logs in the order of their ids, and clears away what interrupted moves have left.
/// A directory that is offline is `None`.
pub fn find_logs(
    disk: &Disk,
    log_directories: &[Option<&Path>],
) -> Result<Vec<FoundLog>, DirectoryError> {
    let online =
        || log_directories.iter().enumerate().filter_map(|(at, path)| Some((at, (*path)?)));
    let (mut logs, mut originals) = (BTreeMap::<_, FoundLog>::new(), Vec::new());
    for (directory, path) in online() {
        for stored in StoredLog::find_all(disk, path)? {
            let mut found = FoundLog { stored, directory, destination: None };
            if let Some(mut other) = logs.remove(&found.stored.id) {
                match (found.stored.is_marked(), other.stored.is_marked()) {
                    (true, false) => {}
                    (false, true) => std::mem::swap(&mut found, &mut other),
                    _ => {
                        let [one, two] = [other, found].map(|it| it.stored.path.to_path_buf());
                        return Err(DirectoryError::DuplicateLog(one, two));
                    }
                }
                originals.push(other.stored);
            }
            logs.insert(found.stored.id, found);
        }
    }
    originals.iter().try_for_each(|original| disk.delete_directory(&original.path))?;
    // An original may still be in a directory that is offline.
    if log_directories.iter().all(Option::is_some) {
        let mut marked = logs.values().filter(|found| found.stored.is_marked());
        marked.try_for_each(|found| found.stored.remove_mark(disk))?;
    }

    for (directory, path) in online() {
        for (name, entry) in entries(path)? {
            let Some(id) = parse_future_name(&name) else { continue };
            if let Some(found) = logs.get_mut(&id) {
                found.destination = Some(directory);
            }
            disk.delete_directory(&entry.path())?;
        }
    }
    Ok(logs.into_values().collect())
}

fn parse_future_name(name: &str) -> Option<PartitionId> {
    let mut parts = name.strip_suffix(FUTURE_SUFFIX)?.split('.');
    Some(PartitionId { topic: parts.next()?.parse().ok()?, index: parts.next()?.parse().ok()? })
}

impl StoredLog {
    /// Makes a future directory for this log. Its name is never used twice, and has the topic's
    /// id because with the topic's name it could be too long.
    pub(super) fn create_future(
        &self,
        disk: &Disk,
        log_directory: &Path,
    ) -> Result<Self, StorageError> {
        let (PartitionId { topic, index }, unique) = (self.id, uuid::Uuid::new_v4().simple());
        let path = log_directory.join(format!("{topic}.{index}.{unique}{FUTURE_SUFFIX}"));
        let future = Self { path: path.into(), ..self.clone() };
        fs::create_dir(&future.path).during("create", &future.path)?;
        let filled = future
            .write_topic_id(disk)
            .and_then(|()| disk.overwrite(&future.path.join(MARK_FILE), &[]))
            .and_then(|()| disk.sync(log_directory));
        filled.inspect_err(|_| disk.discard(future.path.to_path_buf()))?;
        Ok(future)
    }

    fn is_marked(&self) -> bool {
        self.path.join(MARK_FILE).exists()
    }

    /// The original must be gone for good.
    pub(super) fn remove_mark(&self, disk: &Disk) -> Result<(), StorageError> {
        disk.remove_if_present(&self.path.join(MARK_FILE))?;
        disk.sync(&self.path)
    }
}
