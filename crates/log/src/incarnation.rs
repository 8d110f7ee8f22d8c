//! A log's incarnation: a random id, which says which records of the journals are its own.
//!
//! A log takes a new one before it is cut, and so does one that is first written or moved. That voids
//! its records in every journal at once, so a replay brings nothing back. The id is the name of an
//! empty file, because deleting that needs no room.

use std::path::Path;

use kring_runtime::fs;

use super::error::{During, if_there_is_room};
use super::layout::{INCARNATION, entries, parse_id_name, random_id, with_id};
use super::{Disk, StorageError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Incarnation(pub(crate) u64);

impl Incarnation {
    /// A power cut during a renewal can leave two.
    pub(crate) fn find_all(directory: &Path) -> Result<Vec<Self>, StorageError> {
        Ok(entries(directory)?.iter().filter_map(|(name, _)| Self::parse(name)).collect())
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        parse_id_name(name).filter(|it| it.1 == INCARNATION).map(|it| Self(it.0))
    }

    /// The caller syncs the directory. Without room for one, the log uses no journal.
    pub(crate) fn create(directory: &Path) -> Result<Option<Self>, StorageError> {
        let id = random_id();
        let path = with_id(directory, id, INCARNATION);
        if_there_is_room(fs::File::create(&path).map(|_| Self(id)).during("create", &path))
    }

    /// The batches that the journals hold must be in their segments, and synced if so promised.
    pub(crate) fn renew(disk: &Disk, directory: &Path) -> Result<Option<Self>, StorageError> {
        Self::remove_all(disk, directory)?;
        let new = Self::create(directory)?;
        disk.sync(directory).map(|()| new)
    }

    /// The caller syncs the directory.
    pub(crate) fn remove_all(disk: &Disk, directory: &Path) -> Result<(), StorageError> {
        let remove = |Self(id)| disk.remove_if_present(&with_id(directory, id, INCARNATION));
        Self::find_all(directory)?.into_iter().try_for_each(remove)
    }

    pub fn file_name(self) -> String {
        with_id(Path::new(""), self.0, INCARNATION).display().to_string()
    }
}
