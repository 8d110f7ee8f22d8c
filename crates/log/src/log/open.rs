//! Opening a log that a start has found, and making a new one.

use std::rc::Rc;

use kring_runtime::clock;
use kring_wire::ids::Offset;

use super::health::Health;
use super::journal::Standing;
use super::state::{Directory, Origin, State};
use super::{Log, LogSettings};
use crate::error::if_there_is_room;
use crate::journal::{Journalled, Replayed};
use crate::layout::{LOG, file_at};
use crate::manifest::Entry;
use crate::recovery::{self, Recovered};
use crate::{Disk, ShardStorage, StorageError, StoredLog, damage_note};

impl Log {
    /// Opens an existing log with what the journals hold of it, and says whether it has lost
    /// something that was written. One that is too damaged to be used has that as its
    /// [`Log::failure`], and nothing is cut from it. What follows its checkpoint is not readable
    /// until [`Log::configure`] is called.
    pub async fn open(
        storage: Rc<ShardStorage>,
        stored: StoredLog,
        journalled: Journalled,
    ) -> Result<(Rc<Self>, bool), StorageError> {
        let found = stored.clone();
        let (state, entry, lost_data) =
            storage.disk.run(move |disk| load(disk, &found, journalled)).await?;
        // `kill -9` may have come between the directory's making and its sync.
        if entry.as_ref().map_or(state.contents.end == Offset(0), Entry::is_unsynced) {
            Box::pin(stored.sync_created(&storage.disk, entry.as_ref())).await?;
        }
        Ok((Self::new(storage, stored, state, entry), lost_data))
    }

    /// Makes an empty log, which takes appends at once; they queue behind its directory's creation.
    pub fn create(storage: Rc<ShardStorage>, stored: StoredLog) -> Rc<Self> {
        let mut state = State::new(Recovered::empty_at(Offset(0)), LogSettings::default());
        state.directory = Directory::Missing;
        let log = Self::new(storage, stored, state, None);
        log.start_writer();
        log
    }
}

fn load(
    disk: &Disk,
    stored: &StoredLog,
    journalled: Journalled,
) -> Result<(State, Option<Entry>, bool), StorageError> {
    let entry = if_there_is_room(stored.enter(disk))?.flatten();
    let written = entry.as_ref().and_then(Entry::written);
    // Where the manifest knows the end, it tells whether a journal's damage has hit this log.
    let is_in_doubt = journalled.may_be_incomplete && written.is_none();
    let replayed = journalled.replay(disk, &stored.path, written)?;
    let (recovered, failure) = match recover(disk, stored, entry.as_ref(), &replayed) {
        Ok(recovered) => (recovered, None),
        Err(damage) if damage.is_damage() => {
            (Recovered { lost_data: true, ..Recovered::empty_at(Offset(0)) }, Some(damage))
        }
        Err(error) => return Err(error),
    };
    let lost_data = recovered.lost_data || is_in_doubt;
    let mut state = State::new(recovered, LogSettings::default());
    state.journal.standing =
        if replayed.is_complete() { replayed.incarnation.into() } else { Standing::Stale };
    if !replayed.unwritten.is_empty() && failure.is_none() {
        let mut segments = state.unsynced_segments().into_iter();
        segments.try_for_each(|(_, base)| disk.sync(&file_at(&stored.path, base, LOG)))?;
        disk.sync(&stored.path)?;
        state.restore(replayed.unwritten, clock::wall_clock().as_millis() as i64);
    }

    let end = state.contents.end;
    if failure.is_none() {
        entry.as_ref().map_or(Ok(()), |entry| entry.limit_high_watermark(disk, end))?;
    }
    state.committed_before = entry.as_ref().map_or(Offset(0), Entry::high_watermark).min(end);
    if !entry.as_ref().is_some_and(Entry::was_assigned) {
        state.origin = Origin::Unknown;
    }
    if let Some(damage) = failure {
        state.health = Health::Unusable(damage);
    }
    let lost_data = lost_data || written.is_some_and(|written| end < written.offset);
    Ok((state, entry, lost_data))
}

fn recover(
    disk: &Disk,
    StoredLog { path, .. }: &StoredLog,
    entry: Option<&Entry>,
    replayed: &Replayed,
) -> Result<Recovered, StorageError> {
    let written = entry.and_then(Entry::written).filter(|_| replayed.unwritten.is_empty());
    if replayed.is_empty && entry.is_some_and(Entry::has_files) {
        return Err(StorageError::damaged(path, "all its segments and checkpoints are missing"));
    }
    // A broker can have very many logs with only their topic id, which need no second look.
    if replayed.is_empty && replayed.files == 1 && written.is_none_or(|it| it.offset == Offset(0)) {
        return Ok(Recovered::empty_at(Offset(0)));
    }
    let mut recovered = recovery::recover(disk, path, written)?;
    match &recovered.damage {
        Some(damage) => damage_note::write(disk, path, damage)?,
        None => recovered.damage = damage_note::read(path)?,
    }
    Ok(recovered)
}
