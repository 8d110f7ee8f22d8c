//! What a move between log directories leaves on disk, and what a start makes of it.
//!
//! The copy grows in a *future* directory, which is never read. Renaming it commits the move, and
//! the original is deleted next. Until that is durable the copy carries a mark, by which it wins,
//! unless the original has been used while the copy's directory was away.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::join_all;
use kring_runtime::fs;
use kring_wire::ids::{Offset, PartitionId};
use tracing::warn;

use super::error::{During, StorageError};
use super::incarnation::Incarnation;
use super::layout::{LOG, entries, parse_file_name};
use super::{DirectoryError, Disk, Journalled, StoredLog};

const FUTURE_SUFFIX: &str = "-future";
const NAMES_PER_JOB: usize = 128;
const MARK_FILE: &str = "supersedes";

/// A log that a start has found. Its directories are places in `log.dirs`.
#[derive(Debug)]
pub struct FoundLog {
    pub stored: StoredLog,
    pub directory: usize,
    /// Where it was being moved to.
    pub destination: Option<usize>,
    /// Empty until the directory's [`crate::Replay`] is asked.
    pub journalled: Journalled,
}

/// Lists the logs in the order of their ids, and clears away what interrupted moves have left.
/// A directory that is offline is `None`. One `is_current` if the broker's last run has used it.
pub async fn find_logs(
    disk: &Disk,
    log_directories: &[Option<&Path>],
    is_current: impl Fn(usize) -> bool,
) -> Result<Vec<FoundLog>, DirectoryError> {
    let online =
        || log_directories.iter().enumerate().filter_map(|(at, path)| Some((at, (*path)?)));
    let (mut logs, mut losers) = (BTreeMap::<_, FoundLog>::new(), Vec::new());
    let (mut marked, mut futures) = (Vec::new(), Vec::new());
    for (directory, path) in online() {
        let names: Vec<_> = entries(path)?.into_iter().map(|(name, _)| name).collect();
        let future = |name: &String| Some((parse_future_name(name)?, directory, path.join(name)));
        futures.extend(names.iter().filter_map(future));
        for (stored, is_marked) in find_among(disk, path, &names).await? {
            marked.extend(is_marked.then_some((stored.id, directory)));
            let journalled = Journalled::default();
            let mut found = FoundLog { stored, directory, destination: None, journalled };
            if let Some(mut other) = logs.remove(&found.stored.id) {
                if wins(&other, &found, &is_current)? {
                    std::mem::swap(&mut found, &mut other);
                }
                losers.push(other.stored);
            }
            logs.insert(found.stored.id, found);
        }
    }
    losers.iter().try_for_each(|loser| loser.give_way_to(&logs[&loser.id].stored, disk))?;
    // An original may still be in a directory that is offline.
    if log_directories.iter().all(Option::is_some) {
        let mut winners = marked.iter().filter(|(id, place)| logs[id].directory == *place);
        winners.try_for_each(|(id, _)| logs[id].stored.remove_mark(disk))?;
    }

    for (id, directory, path) in futures {
        if let Some(found) = logs.get_mut(&id) {
            found.destination = Some(directory);
        }
        disk.delete_directory(&path)?;
    }
    Ok(logs.into_values().collect())
}

/// Each log, and whether it is marked. Every one takes reads of its own, so many threads share them.
async fn find_among(
    disk: &Disk,
    log_directory: &Path,
    names: &[String],
) -> Result<Vec<(StoredLog, bool)>, StorageError> {
    let jobs = names.chunks(NAMES_PER_JOB).map(|names| {
        let (log_directory, names) = (log_directory.to_owned(), names.to_vec());
        disk.run(move |disk| {
            let find = |name: &String| StoredLog::find(disk, name, log_directory.join(name));
            let found = names.iter().filter_map(|name| find(name).transpose());
            found.map(|it| it.map(|log| (log.is_marked(), log))).collect::<Result<Vec<_>, _>>()
        })
    });
    let found: Vec<_> = join_all(jobs).await.into_iter().collect::<Result<_, _>>()?;
    Ok(found.into_iter().flatten().map(|(is_marked, log)| (log, is_marked)).collect())
}

/// Of two logs of one partition.
fn wins(
    one: &FoundLog,
    other: &FoundLog,
    is_current: impl Fn(usize) -> bool,
) -> Result<bool, DirectoryError> {
    if is_current(one.directory) != is_current(other.directory) {
        return Ok(is_current(one.directory));
    }
    let (one, other) = (&one.stored, &other.stored);
    if one.is_marked() == other.is_marked() {
        return Err(DirectoryError::DuplicateLog(one.path.to_path_buf(), other.path.to_path_buf()));
    }
    Ok((one.segments()?.pop_last(), one.is_marked())
        > (other.segments()?.pop_last(), other.is_marked()))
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
    ) -> Result<(Self, Option<Incarnation>), StorageError> {
        let (PartitionId { topic, index }, unique) = (self.id, uuid::Uuid::new_v4().simple());
        let path = log_directory.join(format!("{topic}.{index}.{unique}{FUTURE_SUFFIX}"));
        let future = Self { path: path.into(), ..self.clone() };
        fs::create_dir(&future.path).during("create", &future.path)?;
        let filled = future
            .write_topic_id(disk)
            .and_then(|()| disk.overwrite(&future.path.join(MARK_FILE), &[]))
            .and_then(|()| disk.sync(log_directory))
            .and_then(|()| Incarnation::create(&future.path));
        let incarnation = filled.inspect_err(|_| disk.discard(future.path.to_path_buf()))?;
        Ok((future, incarnation))
    }

    /// The size of each that has records.
    fn segments(&self) -> Result<BTreeMap<Offset, u64>, StorageError> {
        let mut sizes = BTreeMap::new();
        for (name, entry) in entries(&self.path)? {
            if let Some((base, LOG)) = parse_file_name(&name) {
                let size = entry.metadata().during("examine", &entry.path())?.len();
                sizes.extend((size > 0).then_some((base, size)));
            }
        }
        Ok(sizes)
    }

    /// Only the original of a move is deleted, and only if its copy has all of it.
    fn give_way_to(&self, winner: &Self, disk: &Disk) -> Result<(), StorageError> {
        let copied = winner.segments()?;
        let is_copied = |(base, size)| copied.get(base) >= Some(size);
        if winner.is_marked() && self.segments()?.iter().all(is_copied) {
            return disk.delete_directory(&self.path);
        }
        let to = self.move_aside(disk)?;
        warn!(?to, used = ?winner.path, "set aside the older of two logs of one partition");
        Ok(())
    }

    fn is_marked(&self) -> bool {
        fs::exists(self.path.join(MARK_FILE)).unwrap_or(false)
    }

    /// The original must be gone for good.
    pub(super) fn remove_mark(&self, disk: &Disk) -> Result<(), StorageError> {
        disk.remove_if_present(&self.path.join(MARK_FILE))?;
        disk.sync(&self.path)
    }
}
