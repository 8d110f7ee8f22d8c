//! The file that keeps a restart from taking a damaged log for a sound one, since recovery does not
//! read flushed batches. Its lines are a version, the name of the damaged file, and the fault.

use std::io;
use std::path::Path;

use kring_runtime::fs;

use super::error::{During, if_there_is_room};
use super::{Disk, StorageError};

const FILE: &str = "damage.txt";
const VERSION_LINE: &str = "version: 1";

pub(super) fn write(
    disk: &Disk,
    directory: &Path,
    damage: &StorageError,
) -> Result<(), StorageError> {
    let StorageError::Damaged { path, fault } = damage else { return Ok(()) };
    let name = path.file_name().unwrap_or_default().display();
    let text = format!("{VERSION_LINE}\n{name}\n{fault}\n");
    let written = disk.overwrite(&directory.join(FILE), text.as_bytes());
    if_there_is_room(written.and_then(|()| disk.sync(directory))).map(drop)
}

/// A note counts whatever it says, since a crash may have torn it.
pub(super) fn read(directory: &Path) -> Result<Option<StorageError>, StorageError> {
    let path = directory.join(FILE);
    let contents = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.during("read", &path)?,
    };
    Ok(Some(match String::from_utf8_lossy(&contents).lines().collect::<Vec<_>>()[..] {
        [VERSION_LINE, name, fault] => StorageError::damaged(&directory.join(name), fault),
        _ => StorageError::damaged(directory, format!("it has a {FILE}")),
    }))
}

pub(super) fn remove(disk: &Disk, directory: &Path) -> Result<(), StorageError> {
    disk.remove_if_present(&directory.join(FILE))?;
    disk.sync(directory)
}
