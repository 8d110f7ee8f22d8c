//! A broker's own record of the last write that it has seen of the cluster's store.
//!
//! A store restored from a backup does not know later topics, settings or producer ids. The mark
//! lets a broker refuse it. Each log directory has one, since any of them may be restored too.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kring_rules::metadata::Revision;
use kring_runtime::fs::{self, File};

use crate::store::StoreError;

const FILE_NAME: &str = "metadata.sequence";

#[derive(Clone, Debug)]
pub struct SequenceMark {
    directories: Vec<PathBuf>,
}

impl SequenceMark {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self { directories }
    }

    pub fn is_in(directory: &Path) -> bool {
        fs::exists(directory.join(FILE_NAME)).unwrap_or(false)
    }

    pub fn read(&self) -> Result<Vec<Revision>, StoreError> {
        let read = |directory: &PathBuf| {
            let path = directory.join(FILE_NAME);
            let revision = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                text => text.and_then(|text| text.trim().parse().map_err(io::Error::other)),
            };
            Some(revision.map_err(|source| StoreError::File { path, source }))
        };
        self.directories.iter().filter_map(read).collect()
    }

    /// Durably records `revision` in every directory that takes it, and fails if none does.
    pub fn raise(&self, revision: Revision) -> Result<(), StoreError> {
        let write = |directory: &PathBuf| {
            replace(directory, revision)
                .map_err(|source| StoreError::File { path: directory.join(FILE_NAME), source })
        };
        self.directories.iter().map(write).reduce(Result::or).unwrap_or(Ok(()))
    }
}

fn replace(directory: &Path, revision: Revision) -> io::Result<()> {
    let draft = directory.join(format!("{FILE_NAME}.new"));
    let mut file = File::create(&draft)?;
    file.write_all(format!("{revision}\n").as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, directory.join(FILE_NAME))?;
    File::open(directory)?.sync_all()
}
