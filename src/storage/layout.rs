//! The names of a log's directory and files, and the making and removing of that directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::contents::Contents;
use super::error::{During, StorageError, if_there_is_room};
use super::{Disk, checkpoint};
use crate::ids::{Offset, PartitionId, TopicId};

pub(super) const LOG: &str = "log";
pub(super) const OFFSET_INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const CLEANED: &str = "cleaned";
pub(super) const TEMPORARY: &str = "tmp";
const TOPIC_ID_FILE: &str = "partition.metadata";
const DELETED_SUFFIX: &str = "-delete";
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
    directory.with_file_name(format!("{}{DELETED_SUFFIX}", uuid::Uuid::new_v4().simple()))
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
        (parsed.to_string() == name).then_some(parsed)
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

    /// Lists the logs in a log directory, and clears away interrupted creations and deletions.
    pub(super) fn find_all(disk: &Disk, log_directory: &Path) -> Result<Vec<Self>, StorageError> {
        let mut found = Vec::new();
        for (name, entry) in entries(log_directory)? {
            let path = entry.path();
            if !path.is_dir() {
                continue;
            }
            if name.ends_with(DELETED_SUFFIX) {
                disk.discard(path);
            } else if let Some(name) = LogName::parse(&name) {
                match read_topic_id(&path)? {
                    Some(topic) => {
                        let id = PartitionId { topic, index: name.index };
                        found.push(Self { id, name, path: path.into() });
                    }
                    None => remove_unfinished(&path)?,
                }
            }
        }
        Ok(found)
    }

    /// The topic id is written last, so a directory that has one is whole.
    pub(super) fn create(&self, disk: &Disk) -> Result<(), StorageError> {
        fs::create_dir_all(&self.path).during("create", &self.path)?;
        let first_segment = file_at(&self.path, Offset(0), LOG);
        fs::File::create_new(&first_segment).map(drop).or_else(|error| {
            let empty = fs::metadata(&first_segment).is_ok_and(|file| file.len() == 0);
            if empty { Ok(()) } else { Err(error).during("create", &first_segment) }
        })?;
        let empty = Checkpoint::of(&Contents::empty_at(Offset(0)), Offset(0));
        disk.overwrite(&file_at(&self.path, Offset(0), CHECKPOINT), &checkpoint::encode(&empty))?;
        self.write_topic_id(disk)?;
        disk.sync(&self.path)?;
        disk.sync(self.log_directory())
    }

    /// The checksum keeps a flipped bit from making this the log of a deleted topic.
    pub(super) fn write_topic_id(&self, disk: &Disk) -> Result<(), StorageError> {
        let id = self.id.topic.to_string();
        let text = format!("version: 0\ntopic_id: {id}\nchecksum: {}", checksum_of(&id));
        disk.overwrite(&self.path.join(TOPIC_ID_FILE), text.as_bytes())
    }

    /// Durably puts an empty log in this one's place, with the old directory inside if there is
    /// room for both. Returns whether it is.
    pub(super) fn replace_with_empty(&self, disk: &Disk) -> Result<bool, StorageError> {
        let aside = discarded_name(&self.path);
        let is_aside = self.path.try_exists().during("examine", &self.path)?
            && if_there_is_room(disk.rename(&self.path, &aside))?.is_some();
        if !is_aside {
            disk.delete_directory(&self.path)?;
            return self.create(disk).map(|()| false);
        }
        let keep = |()| disk.rename(&aside, &self.path.join(DAMAGED_DIRECTORY));
        self.create(disk).and_then(keep).map(|()| true).inspect_err(|error| {
            if error.is_shortage() {
                disk.discard(aside);
            }
        })
    }

    /// Durably frees the log's name, and leaves its files to be removed in the background.
    pub async fn delete(&self, disk: &Disk) -> Result<(), StorageError> {
        let path = self.path.clone();
        disk.run_in_background(move |disk| disk.delete_directory(&path)).await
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

fn remove_unfinished(directory: &Path) -> Result<(), StorageError> {
    for (name, entry) in entries(directory)? {
        let made_by_create = name == TOPIC_ID_FILE
            || parse_file_name(&name) == Some((Offset(0), CHECKPOINT))
            || entry.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        if !made_by_create {
            let fault =
                "it is missing or has no sound topic id; restore it, or move its directory away";
            return Err(StorageError::damaged(&directory.join(TOPIC_ID_FILE), fault));
        }
    }
    fs::remove_dir_all(directory).during("delete", directory)
}
