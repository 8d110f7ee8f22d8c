//! A broker's own record of how far the cluster's metadata had come when it last got a new replica.
//!
//! A store restored from a backup does not know later topics, and the broker would delete their
//! logs. The mark lets it refuse that store instead.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::StoreError;

const FILE_NAME: &str = "metadata.sequence";

#[derive(Clone, Debug)]
pub struct SequenceMark {
    directories: Vec<PathBuf>,
}

impl SequenceMark {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self { directories }
    }

    /// The highest mark in any log directory, or zero.
    pub fn read(&self) -> Result<u64, StoreError> {
        self.directories.iter().try_fold(0, |highest, directory| {
            let path = directory.join(FILE_NAME);
            match fs::read_to_string(&path) {
                Ok(text) => match text.trim().parse::<u64>() {
                    Ok(sequence) => Ok(sequence.max(highest)),
                    Err(error) => Err(StoreError::File { path, source: io::Error::other(error) }),
                },
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(highest),
                Err(source) => Err(StoreError::File { path, source }),
            }
        })
    }

    /// Durably records `sequence` in the first directory that takes it.
    pub fn raise(&self, sequence: u64) -> Result<(), StoreError> {
        let mut outcome = Ok(());
        for directory in &self.directories {
            outcome = replace(directory, sequence)
                .map_err(|source| StoreError::File { path: directory.join(FILE_NAME), source });
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

fn replace(directory: &Path, sequence: u64) -> io::Result<()> {
    let draft = directory.join(format!("{FILE_NAME}.new"));
    let mut file = File::create(&draft)?;
    writeln!(file, "{sequence}")?;
    file.sync_all()?;
    fs::rename(draft, directory.join(FILE_NAME))?;
    File::open(directory)?.sync_all()
}
