//! A store that a new quorum begins with: a standalone broker's, or a backup of a voter's.

use std::path::{Path, PathBuf};

use kring_rules::metadata::{ClusterSecret, Image};
use kring_runtime::fs;
use kring_wire::ids::ControllerEpoch;
use tracing::info;

use super::machine::Machine;
use super::records::Contents;
use super::storage::Storage;
use super::voter::VoterSettings;
use crate::store::{StoreError, embedded};

const BACKUP_NAME: &str = "metadata.backup";

pub struct Seed {
    pub path: PathBuf,
    pub image: Image,
    pub secret: ClusterSecret,
    pub epoch: ControllerEpoch,
}

impl Seed {
    pub fn find(settings: &VoterSettings, storage: &Storage) -> Result<Option<Self>, StoreError> {
        let backup = settings.directory.join(BACKUP_NAME);
        let standalone = settings.log_directories.iter().map(|it| it.join(embedded::FILE_NAME));
        let mut paths = [backup.clone()].into_iter().chain(standalone);
        let Some(path) = paths.find(|path| fs::exists(path).unwrap_or(false)) else {
            return Ok(None);
        };
        match storage.last_log_id() {
            None => {}
            // The founding was interrupted before its last step.
            Some(last) if last.index == 0 => return set_aside(&path).map(|()| None),
            Some(_) => {
                return Err(StoreError::TwoStores { store: storage.path.clone(), other: path });
            }
        }
        let (image, secret, epoch) = match path == backup {
            true => read_backup(&path)?,
            false => {
                embedded::read(&path).map(|(image, secret)| (image, secret, ControllerEpoch(0)))?
            }
        };
        settings.expected.check(&path.display(), image.cluster_id)?;
        Ok(Some(Self { path, image, secret, epoch }))
    }

    pub fn set_aside(&self) -> Result<(), StoreError> {
        set_aside(&self.path)
    }
}

/// Entries that were not committed are applied too: nothing tells them apart, and each is a step
/// that any controller can resume.
fn read_backup(path: &Path) -> Result<(Image, ClusterSecret, ControllerEpoch), StoreError> {
    let failure = |source| StoreError::File { path: path.into(), source };
    let (contents, _) = Contents::read(path, &fs::read(path).map_err(failure)?)?;
    let machine = Machine::new(contents.snapshot.as_ref(), None);
    contents
        .entries
        .into_values()
        .try_for_each(|it| machine.apply(it).map(drop))
        .map_err(failure)?;
    let (place, reason) = (path.display().to_string(), "it holds no cluster".into());
    let state = machine.state().ok_or(StoreError::Damaged { place, reason })?.clone();
    Ok((state.image, state.secret, state.election.epoch))
}

fn set_aside(path: &Path) -> Result<(), StoreError> {
    let (kept, directory) = (path.with_added_extension("imported"), path.with_file_name(""));
    let renamed = fs::rename(path, &kept).and_then(|()| fs::File::open(directory)?.sync_all());
    renamed.map_err(|source| StoreError::File { path: path.into(), source })?;
    info!(?kept, "the quorum begins with this store, which is no longer read");
    Ok(())
}
