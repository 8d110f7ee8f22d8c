//! The names of a log's directory and files, and the making and removing of that directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kring_runtime::fs;
use kring_wire::ids::{LogEnd, MAX_PARTITIONS, Offset, PartitionId, TopicId};
use tracing::{error, warn};
use uuid::Uuid;

use super::Disk;
use super::disk::Priority;
use super::error::{During, StorageError, if_there_is_room};
use super::manifest::Entry;

pub(super) const LOG: &str = "log";
pub(super) const OFFSET_INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const CLEANED: &str = "cleaned";
pub(super) const TEMPORARY: &str = "tmp";
pub(super) const INCARNATION: &str = "incarnation";
pub(super) const JOURNAL: &str = "journal";
/// It has batches that an open log could not take.
pub(super) const KEPT_JOURNAL: &str = "kept-journal";
/// It has batches of a log that is missing.
pub(super) const ORPHANED_JOURNAL: &str = "orphaned-journal";
const TOPIC_ID_FILE: &str = "partition.metadata";
const DELETED_SUFFIX: &str = "-delete";
/// In a log directory, what kring neither uses nor deletes.
const SET_ASIDE_DIRECTORY: &str = "set-aside";
/// Inside a log that is being copied anew, the directory that it has replaced.
pub(super) const DAMAGED_DIRECTORY: &str = "damaged";

pub(super) fn file_at(directory: &Path, offset: Offset, extension: &str) -> PathBuf {
    directory.join(format!("{:020}.{extension}", offset.0))
}

/// Splits `00000000000000000042.log` into its offset and everything after the first dot.
pub(super) fn parse_file_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let is_offset = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((Offset(digits.parse().ok().filter(|_| is_offset)?), extension))
}

pub(super) fn random_id() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

pub(super) fn with_id(directory: &Path, id: u64, extension: &str) -> PathBuf {
    directory.join(format!("{id:016x}.{extension}"))
}

/// Splits a name that [`with_id`] has made.
pub(super) fn parse_id_name(name: &str) -> Option<(u64, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let id = u64::from_str_radix(digits, 16).ok()?;
    (format!("{id:016x}") == digits).then_some((id, extension))
}

/// The id and the extension of a journal of any kind.
pub(super) fn parse_journal_name(name: &str) -> Option<(u64, &'static str)> {
    let (id, extension) = parse_id_name(name)?;
    Some((id, [JOURNAL, KEPT_JOURNAL, ORPHANED_JOURNAL].into_iter().find(|it| *it == extension)?))
}

/// Of the files with this extension, in order.
pub(super) fn offsets_of(directory: &Path, extension: &str) -> Result<Vec<Offset>, StorageError> {
    let names = entries(directory)?;
    let files = names.iter().filter_map(|(name, _)| parse_file_name(name));
    let mut offsets: Vec<_> = files.filter(|it| it.1 == extension).map(|it| it.0).collect();
    offsets.sort_unstable();
    Ok(offsets)
}

pub(super) fn entries(directory: &Path) -> Result<Vec<(String, fs::DirEntry)>, StorageError> {
    let all: Result<Vec<_>, _> = fs::read_dir(directory).and_then(Iterator::collect);
    let named = |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry));
    Ok(all.during("list", directory)?.into_iter().filter_map(named).collect())
}

/// Makes a segment's file, unless it is there.
pub(super) fn ensure_segment(directory: &Path, base: Offset) -> Result<(), StorageError> {
    let path = file_at(directory, base, LOG);
    fs::File::options().append(true).create(true).open(&path).map(drop).during("create", &path)
}

pub(super) fn remove_segment(
    disk: &Disk,
    directory: &Path,
    base: Offset,
) -> Result<(), StorageError> {
    [OFFSET_INDEX, TIME_INDEX, LOG]
        .into_iter()
        .try_for_each(|extension| disk.remove_if_present(&file_at(directory, base, extension)))
}

/// A name that a start clears away. The old one is left out, because with it the new one could be
/// too long.
pub(super) fn discarded_name(directory: &Path) -> PathBuf {
    directory.with_file_name(format!("{}{DELETED_SUFFIX}", Uuid::new_v4().simple()))
}

fn is_discarded_name(name: &str) -> bool {
    let is_unique =
        |part: &str| Uuid::try_parse(part).is_ok_and(|it| it.simple().to_string() == part);
    name.strip_suffix(DELETED_SUFFIX).is_some_and(is_unique)
}

/// Removes a log under its own name. The topic id goes last, so a start knows whose the rest is.
pub(super) fn remove_in_place(disk: &Disk, directory: &Path) -> Result<(), StorageError> {
    for (name, entry) in entries(directory)? {
        match name.as_str() {
            TOPIC_ID_FILE => {}
            DAMAGED_DIRECTORY => {
                fs::remove_dir_all(entry.path()).during("delete", &entry.path())?
            }
            _ => disk.remove_if_present(&entry.path())?,
        }
    }
    disk.sync(directory)?;
    fs::remove_dir_all(directory).during("delete", directory)
}

/// A partition as its directory is named: `<topic>-<index>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogName {
    pub topic: Arc<str>,
    pub index: i32,
}

impl LogName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (topic, index) = name.rsplit_once('-')?;
        let parsed = Self { topic: topic.into(), index: index.parse().ok()? };
        // A copy such as `orders-0-20261231` has the form of a log's name, but no possible index.
        (parsed.to_string() == name && (parsed.index as usize) < MAX_PARTITIONS).then_some(parsed)
    }
}

impl std::fmt::Display for LogName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.index)
    }
}

/// A log's directory, which may not be made yet.
#[derive(Clone, Debug)]
pub struct StoredLog {
    pub id: PartitionId,
    pub name: LogName,
    pub path: Arc<Path>,
}

impl StoredLog {
    pub fn new(log_directory: &Path, topic: Arc<str>, id: PartitionId) -> Self {
        assert!(!topic.contains('/'), "the controller checks topic names");
        let name = LogName { topic, index: id.index };
        Self { id, path: log_directory.join(name.to_string()).into(), name }
    }

    pub fn log_directory(&self) -> &Path {
        self.path.parent().expect("a log is in a log directory")
    }

    /// The log at an entry of a log directory. It clears away an interrupted creation or deletion,
    /// and leaves whatever else is there alone.
    pub(super) fn find(
        disk: &Disk,
        name: &str,
        path: PathBuf,
    ) -> Result<Option<Self>, StorageError> {
        if let Some(name) = LogName::parse(name) {
            match read_topic_id(&path) {
                Ok(Some(topic)) => {
                    let id = PartitionId { topic, index: name.index };
                    return Ok(Some(Self { id, name, path: path.into() }));
                }
                _ if !fs::is_dir(&path) => {}
                unread => unread.and_then(|_| examine_unidentified(&path))?,
            }
        } else if is_discarded_name(name) && fs::is_dir(&path) {
            disk.discard(path);
        } else if name == SET_ASIDE_DIRECTORY && fs::is_dir(&path) {
            // Only an empty one can be removed, which a crash may have left.
            if entries(&path)?.iter().filter(|it| fs::remove_dir(it.1.path()).is_err()).count() > 0
            {
                warn!(?path, "logs that were set aside take up room until you delete them");
            }
        }
        Ok(None)
    }

    /// Durably makes the directory, and returns its entry in the manifest, if there is one.
    pub(super) fn create(&self, disk: &Disk) -> Result<Option<Entry>, StorageError> {
        let entry = self.create_unsynced(disk)?;
        self.created_paths().iter().try_for_each(|path| disk.sync(path))?;
        Ok(entry.inspect(|entry| entry.set_unsynced(false)))
    }

    /// The directory gets nothing but its topic id, since each further file would cost a third as
    /// much again. It must be synced before it gets more.
    pub(super) fn create_unsynced(&self, disk: &Disk) -> Result<Option<Entry>, StorageError> {
        match fs::create_dir(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => self.clear(disk)?,
            created => created.during("create", &self.path)?,
        }
        let entry = self.enter(disk)?;
        if let Some(entry) = &entry {
            entry.limit_high_watermark(disk, Offset(0))?;
            entry.set_written(LogEnd::EMPTY);
            entry.set_assigned();
            entry.set_unsynced(true);
            entry.set_has_files(false);
            entry.restart_scrubbing();
        }
        disk.overwrite_unsynced(&self.path.join(TOPIC_ID_FILE), &self.topic_id_text())?;
        Ok(entry)
    }

    /// Puts an empty directory in the place of what has the name.
    fn clear(&self, disk: &Disk) -> Result<(), StorageError> {
        if is_unfinished(&self.path)? {
            fs::remove_dir_all(&self.path).during("delete", &self.path)?;
        } else {
            let to = self.move_aside(disk)?;
            warn!(?to, "set aside a directory that had the name of a new log");
        }
        fs::create_dir(&self.path).during("create", &self.path)
    }

    /// Syncs what [`Self::create_unsynced`] has made.
    pub(super) async fn sync_created(
        &self,
        disk: &Disk,
        entry: Option<&Entry>,
    ) -> Result<(), StorageError> {
        disk.sync_together(self.log_directory(), self.created_paths(), Priority::Background)
            .await?;
        entry.inspect(|entry| entry.set_unsynced(false));
        Ok(())
    }

    fn created_paths(&self) -> Vec<PathBuf> {
        vec![self.path.join(TOPIC_ID_FILE), self.path.to_path_buf(), self.log_directory().into()]
    }

    /// Its entry in the manifest, which is added if need be.
    pub(super) fn enter(&self, disk: &Disk) -> Result<Option<Entry>, StorageError> {
        disk.manifest_of(self.log_directory()).map(|manifest| manifest.enter(self.id)).transpose()
    }

    fn leave_manifest(&self, disk: &Disk) {
        disk.manifest_of(self.log_directory()).inspect(|manifest| manifest.remove(self.id));
    }

    pub(super) fn write_topic_id(&self, disk: &Disk) -> Result<(), StorageError> {
        disk.overwrite(&self.path.join(TOPIC_ID_FILE), &self.topic_id_text())
    }

    /// The checksum keeps a flipped bit from making this the log of a deleted topic.
    fn topic_id_text(&self) -> Vec<u8> {
        let id = self.id.topic.to_string();
        format!("version: 0\ntopic_id: {id}\nchecksum: {}", checksum_of(&id)).into()
    }

    /// Durably puts an empty log in this one's place, with the old directory inside if there is
    /// room for both. Returns whether it is. A crash on the way leaves the old one set aside.
    pub(super) fn replace_with_empty(
        &self,
        disk: &Disk,
    ) -> Result<(Option<Entry>, bool), StorageError> {
        let aside = match fs::exists(&self.path).during("examine", &self.path)? {
            true => if_there_is_room(self.move_aside(disk))?,
            false => None,
        };
        let Some(aside) = aside else {
            disk.delete_directory(&self.path)?;
            return Ok((self.create(disk)?, false));
        };
        let keep = || {
            let created = self.create(disk)?;
            disk.rename(&aside, &self.path.join(DAMAGED_DIRECTORY))?;
            Ok((created, true))
        };
        let outcome = keep();
        let holder = aside.parent().expect("it is in a directory of its own");
        match &outcome {
            Err(error) if StorageError::is_full_disk(error) => disk.discard(holder.into()),
            _ => _ = fs::remove_dir(holder),
        }
        outcome
    }

    /// Durably moves the directory to `set-aside/<unique>/`, and returns its new path.
    pub(super) fn move_aside(&self, disk: &Disk) -> Result<PathBuf, StorageError> {
        let all = self.log_directory().join(SET_ASIDE_DIRECTORY);
        let holder = all.join(Uuid::new_v4().simple().to_string());
        fs::create_dir_all(&holder).during("create", &holder)?;
        disk.sync(&all)?;
        disk.sync(self.log_directory())?;
        let aside = holder.join(self.name.to_string());
        disk.rename(&self.path, &aside)?;
        disk.sync(self.log_directory())?;
        Ok(aside)
    }

    /// Durably frees the log's name, and keeps its files. Returns where they are.
    pub(super) async fn set_aside(&self, disk: &Disk) -> Result<PathBuf, StorageError> {
        let stored = self.clone();
        let set_aside =
            move |disk: &Disk| stored.move_aside(disk).inspect(|_| stored.leave_manifest(disk));
        disk.run_in_background(set_aside).await
    }

    /// Durably frees the log's name, and leaves its files to be removed in the background.
    pub async fn delete(&self, disk: &Disk) -> Result<(), StorageError> {
        let stored = self.clone();
        let delete = move |disk: &Disk| {
            disk.manifest_of(stored.log_directory()).inspect(|it| it.begin_deletion(stored.id));
            disk.delete_directory(&stored.path).inspect(|()| stored.leave_manifest(disk))
        };
        disk.run_in_background(delete).await
    }
}

fn read_topic_id(directory: &Path) -> Result<Option<TopicId>, StorageError> {
    let path = directory.join(TOPIC_ID_FILE);
    let contents = match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        result => result.during("read", &path)?,
    };
    let text = String::from_utf8_lossy(&contents);
    let field = |name: &str| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    let is_sound = |id: &&str| field("checksum: ").is_none_or(|stored| stored == checksum_of(id));
    Ok(field("topic_id: ").filter(is_sound).and_then(|id| id.parse().ok()))
}

fn checksum_of(text: &str) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(text.as_bytes()))
}

/// Whether a directory has any of a log's own files.
pub(super) fn is_log(directory: &Path) -> Result<bool, StorageError> {
    let is_own = |name: &str| name == TOPIC_ID_FILE || parse_file_name(name).is_some();
    Ok(entries(directory)?.iter().any(|(name, _)| is_own(name)))
}

/// Whether a directory has nothing but what comes before a log's first batch.
fn is_unfinished(directory: &Path) -> Result<bool, StorageError> {
    let is_made = |(name, entry): &(String, fs::DirEntry)| match parse_file_name(name) {
        Some((Offset(0), LOG)) => entry.metadata().is_ok_and(|file| file.len() == 0),
        Some((Offset(0), CHECKPOINT)) => true,
        _ => name == TOPIC_ID_FILE || name.ends_with(INCARNATION),
    };
    Ok(fs::is_dir(directory) && entries(directory)?.iter().all(is_made))
}

/// A log that cannot say whose it is counts as missing, and stays where it is.
fn examine_unidentified(directory: &Path) -> Result<(), StorageError> {
    if !is_log(directory)? {
        return Ok(());
    }
    if is_unfinished(directory)? {
        return fs::remove_dir_all(directory).during("delete", directory);
    }
    let fault = "it is missing or has no sound topic id, so its log cannot be used";
    error!("{}", StorageError::damaged(&directory.join(TOPIC_ID_FILE), fault));
    Ok(())
}
