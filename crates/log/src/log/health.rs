//! What is wrong with a log, if anything.

use crate::StorageError;

/// A log only moves down this list, until it is rebuilt from its files or replaced.
#[derive(Default)]
pub(super) enum Health {
    #[default]
    Sound,
    /// This is the first damage that was met. The rest of the log can still be used.
    Damaged(StorageError),
    /// Appends are refused until the failed ones are rolled back.
    OutOfRoom { shortage: StorageError, damage: Option<StorageError> },
    /// It is too damaged to be used, and waits to be emptied or salvaged.
    Unusable(StorageError),
    /// Closed, or on a failed disk. Nothing mends it.
    Failed(StorageError),
}

impl Health {
    pub fn with_damage(damage: Option<StorageError>) -> Self {
        damage.map_or(Self::Sound, Self::Damaged)
    }

    /// Why appends are refused.
    pub fn failure(&self) -> Option<&StorageError> {
        match self {
            Self::Sound | Self::Damaged(_) => None,
            Self::OutOfRoom { shortage: error, .. }
            | Self::Unusable(error)
            | Self::Failed(error) => Some(error),
        }
    }

    pub fn damage(&self) -> Option<&StorageError> {
        match self {
            Self::Sound | Self::Failed(_) => None,
            Self::Damaged(damage) | Self::Unusable(damage) => Some(damage),
            Self::OutOfRoom { damage, .. } => damage.as_ref(),
        }
    }

    /// A shortage and damage can both be mended, so they give way to what is worse.
    pub fn fail(&mut self, error: StorageError) {
        *self = match self {
            Self::Failed(_) => return,
            Self::Unusable(_) if error.is_shortage() || error.is_damage() => return,
            _ if error.is_shortage() => {
                Self::OutOfRoom { shortage: error, damage: self.damage().cloned() }
            }
            _ if error.is_damage() => Self::Unusable(error),
            _ => Self::Failed(error),
        };
    }

    pub fn note_damage(&mut self, found: StorageError) {
        match self {
            Self::Sound => *self = Self::Damaged(found),
            Self::OutOfRoom { damage: damage @ None, .. } => *damage = Some(found),
            _ => {}
        }
    }

    pub fn check(&self) -> Result<(), StorageError> {
        self.failure().cloned().map_or(Ok(()), Err)
    }

    pub fn check_unless_shortage(&self) -> Result<(), StorageError> {
        if let Self::OutOfRoom { .. } = self { Ok(()) } else { self.check() }
    }

    pub fn check_unless_mendable(&self) -> Result<(), StorageError> {
        if let Self::Failed(error) = self { Err(error.clone()) } else { Ok(()) }
    }

    pub fn check_unless_damage(&self) -> Result<(), StorageError> {
        if let Self::Unusable(_) = self { Ok(()) } else { self.check() }
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::path::Path;

    use super::*;
    use crate::error::During;

    fn shortage() -> StorageError {
        let full = Err::<(), _>(io::Error::from_raw_os_error(libc::ENOSPC));
        full.during("write", Path::new("log")).unwrap_err()
    }

    fn damage() -> StorageError {
        StorageError::damaged(Path::new("log"), "a checksum is wrong")
    }

    #[test]
    fn damage_stays_known_through_a_shortage() {
        let mut health = Health::with_damage(Some(damage()));
        health.fail(shortage());
        assert!(matches!(health, Health::OutOfRoom { damage: Some(_), .. }));
    }

    #[test]
    fn a_failure_gives_way_only_to_a_worse_one() {
        let mut health = Health::Sound;
        [shortage(), damage(), shortage()].into_iter().for_each(|error| health.fail(error));
        assert!(matches!(health, Health::Unusable(_)));
        [StorageError::Closed, damage()].into_iter().for_each(|error| health.fail(error));
        assert!(matches!(health, Health::Failed(StorageError::Closed)));
    }
}
