//! Failures of the disk, each naming its file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    /// The kernel may have dropped the pages, so a second sync that succeeds proves nothing.
    #[error("cannot sync {}: {cause}", path.display())]
    Sync { path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged: {fault}", path.display())]
    Damaged { path: PathBuf, fault: String },
    #[error("{} has format version {version}, which needs a newer kring", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("the log is closed")]
    Closed,
}

impl StorageError {
    pub(super) fn damaged(path: &Path, fault: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), fault: fault.to_string() }
    }

    /// The host ran out of space, memory or descriptors. What is stored is unharmed.
    pub fn is_shortage(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(
            cause.raw_os_error(),
            Some(
                libc::ENOSPC
                    | libc::EDQUOT
                    | libc::EFBIG
                    | libc::ENOMEM
                    | libc::EMFILE
                    | libc::ENFILE
            )
        )
    }

    /// The one shortage that deleting files can end.
    pub fn is_full_disk(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Io { path, .. }
            | Self::Sync { path, .. }
            | Self::Damaged { path, .. }
            | Self::NewerFormat { path, .. } => Some(path),
            Self::Closed => None,
        }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    /// For an error on a file that must be there: one that is missing or short is damaged.
    pub(super) fn absence_as_damage(self) -> Self {
        let Self::Io { path, cause, .. } = &self else { return self };
        match cause.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "it is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it is cut short"),
            _ => self,
        }
    }

    pub fn is_device_error(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.raw_os_error() == Some(libc::EIO))
    }

    /// Nothing in the log directory can be trusted any more.
    pub fn is_disk_failure(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::Sync { .. }) && !self.is_shortage()
    }
}

/// For a write that only saves work later, and so may be left out on a full disk.
pub(super) fn if_there_is_room<T>(
    result: Result<T, StorageError>,
) -> Result<Option<T>, StorageError> {
    match result {
        Err(error) if error.is_shortage() => Ok(None),
        result => result.map(Some),
    }
}

pub(super) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError>;
    fn during_sync(self, path: &Path) -> Result<T, StorageError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, path: path.into(), cause: cause.into() })
    }

    fn during_sync(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Sync { path: path.into(), cause: cause.into() })
    }
}
