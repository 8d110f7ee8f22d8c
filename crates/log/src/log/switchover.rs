//! The end of a move: the copy takes the place of the log's files.
//!
//! Appends are taken throughout, but for a moment they only queue. That moment lasts from the
//! copy's last bytes until the original is gone for good, so two directories that bear the log's
//! name never differ.

use std::rc::Rc;

use tokio::sync::MutexGuard;

use super::state::{Compaction, Directory, Phase};
use super::{FutureLog, Log, MoveError};
use crate::incarnation::Incarnation;
use crate::{StorageError, StoredLog};

/// A log that is in its new directory, and whose writes wait until this is finished or dropped.
pub struct Switchover<'a> {
    original: StoredLog,
    hold: Hold<'a>,
    _maintenance: MutexGuard<'a, ()>,
}

/// Keeps the writer and the syncer from running, and the written end where it is.
struct Hold<'a>(&'a Rc<Log>);

impl<'a> Hold<'a> {
    async fn begin(log: &'a Rc<Log>) -> Self {
        log.state.borrow_mut().enter(Phase::Held);
        let hold = Self(log);
        log.idle().await;
        hold
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().leave(Phase::Held);
        self.0.start_writer();
        self.0.start_syncer();
    }
}

impl<'a> FutureLog<'a> {
    /// Copies the rest and commits the move, or gives nothing if the log is not ready for that.
    /// `on_switch` is called as the log changes its directory, which an error may still follow.
    pub async fn take_over(
        &mut self,
        on_switch: impl FnOnce(),
    ) -> Result<Option<Switchover<'a>>, MoveError> {
        let log = self.log;
        self.sync().await.map_err(MoveError::Copy)?;
        let maintenance = log.maintenance.lock().await;
        if !log.has_settled_files() {
            return Ok(None);
        }
        self.catch_up().await?;
        self.copy_checkpoints().await?;
        if let Some(damage) = log.damage() {
            log.write_damage_note(self.stored.clone(), damage).await.map_err(MoveError::Copy)?;
        }
        // What arrived during those syncs need not wait for the hold.
        self.catch_up().await?;

        let hold = Hold::begin(log).await;
        self.catch_up().await?;
        let (original, future) = (log.stored(), self.stored.path.clone());
        let moved =
            StoredLog::new(self.stored.log_directory(), original.name.topic.clone(), original.id);
        let (path, destination) = (moved.path.clone(), moved.clone());
        let entry = log.disk().run(move |disk| destination.enter(disk)).await;
        let entry = entry.map_err(MoveError::Copy)?.inspect(|entry| log.copy_entry_to(entry));
        let committed = log.disk().run(move |disk| disk.rename(&future, &path)).await;
        if let Err(refused @ StorageError::Io { .. }) = committed {
            return Err(MoveError::Copy(refused));
        }
        log.entry.replace(entry);
        log.switch_to(moved);
        on_switch();
        // Nobody knows which directory a start would find, so neither may take another write.
        committed.inspect_err(|error| log.fail(error.clone())).map_err(MoveError::Copy)?;
        log.change_journal(self.incarnation);
        Ok(Some(Switchover { original, hold, _maintenance: maintenance }))
    }
}

impl Switchover<'_> {
    pub async fn delete_original(&self) -> Result<(), StorageError> {
        self.original.delete(self.hold.0.disk()).await
    }

    /// Call it once the original is deleted.
    pub async fn finish(self) -> Result<(), StorageError> {
        let log = self.hold.0;
        drop(self.hold);
        let stored = log.stored();
        log.disk().run(move |disk| stored.remove_mark(disk)).await
    }
}

impl Log {
    fn has_settled_files(&self) -> bool {
        let state = self.state.borrow();
        state.directory != Directory::Missing && state.compaction == Compaction::Settled
    }

    /// The segments get new ids, so that nobody who was opening an old file keeps it.
    fn switch_to(&self, stored: StoredLog) {
        self.close_files();
        self.stored.replace(stored);
        let mut state = self.state.borrow_mut();
        state.contents.segments.iter_mut().for_each(|segment| segment.renew_id());
    }

    /// The copy has all that is written, durably, so the former journal has nothing to keep.
    fn change_journal(self: &Rc<Self>, incarnation: Option<Incarnation>) {
        self.state.borrow_mut().journal.standing = incarnation.into();
        self.tell_journal();
        self.enter_journal();
        self.leave_journal();
    }
}
