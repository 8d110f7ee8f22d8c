//! Copies of directories, as an operator makes and restores them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Program, scratch_directory};

pub struct Backup {
    original: PathBuf,
    holder: TempDir,
}

impl Backup {
    pub fn of(directory: &Path) -> Self {
        let backup = Self { original: directory.into(), holder: scratch_directory() };
        copy(directory, &backup.holder.path().join("copy"));
        backup
    }

    /// Replaces whatever is there now.
    pub fn restore(&self) {
        if self.original.exists() {
            fs::remove_dir_all(&self.original).unwrap();
        }
        copy(&self.holder.path().join("copy"), &self.original);
    }
}

fn copy(from: &Path, to: &Path) {
    Program::new("cp", "cp").arg("--archive").args([from, to]).run();
}

/// Everything under a directory. A directory has no bytes.
pub fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        found.extend(contents(&path));
        found.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    found
}
