//! A log's side of the journal: which of its batches go there, and when it can do without them.

use std::rc::{Rc, Weak};

use kring_wire::Batch;
use kring_wire::ids::{LogEnd, Offset};

use super::Log;
use super::state::{Directory, Phase, State};
use crate::incarnation::Incarnation;
use crate::journal::{Destination, Journal, Progress, Record};
use crate::layout::{entries, parse_journal_name};
use crate::manifest::Entry;
use crate::tail::Place;
use crate::{Disk, StorageError};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Standing {
    /// It has no incarnation, so no journal has anything of it.
    #[default]
    Outside,
    Current(Incarnation),
    /// An earlier run's journal has batches that a replay could not put in. They keep their claim
    /// to their offsets until the log writes something else.
    Stale,
}

#[derive(Default)]
pub(super) struct JournalState {
    pub standing: Standing,
    /// The last of the journal's generations that has listed the log.
    pub generation: u64,
    /// The end of the last batch that has bypassed the journal.
    bypassed: Offset,
    /// The journal has all batches from here on, and keeps them until it has asked the log.
    holds_from: Offset,
    /// What comes before is durable, or is about to be, perhaps only in the journal.
    pub promised: Offset,
}

/// A log's batches in the generations that have ended.
pub(crate) struct JournalUse {
    log: Weak<Log>,
    incarnation: Incarnation,
    until: Offset,
    promised: Offset,
}

impl From<Option<Incarnation>> for Standing {
    fn from(incarnation: Option<Incarnation>) -> Self {
        incarnation.map_or(Self::Outside, Self::Current)
    }
}

impl JournalState {
    /// For a log that is all in its segments.
    pub fn at(end: Offset) -> Self {
        Self { bypassed: end, holds_from: end, ..Self::default() }
    }
}

impl State {
    /// No batch so far counts on the journal any more for being written, or for a later sync.
    pub(super) fn bypass_journal(&mut self) {
        let end = self.contents.end;
        (self.journal.bypassed, self.journal.holds_from, self.write_wanted) = (end, end, end);
    }

    fn is_out_of_journal(&self) -> bool {
        self.in_segments == self.written && self.segments_synced >= self.journal.promised
    }

    fn is_current(&self, incarnation: Incarnation) -> bool {
        self.journal.standing == Standing::Current(incarnation) && self.health.failure().is_none()
    }

    /// Takes over the batches for which a replay had no room, as far as they follow the log.
    /// Their journals and the segments must be synced.
    pub(super) fn restore(&mut self, unwritten: Vec<Record>, now_ms: i64) {
        for record in unwritten {
            let (Destination { segment, position, .. }, active) =
                (record.destination, self.contents.active());
            if (segment, position) != (active.base(), active.summary.size) {
                break;
            }
            let (batch, from) = (record.to_batch(), self.contents.end);
            self.contents.push(&batch, self.settings.index_interval_bytes, now_ms);
            self.contents.active_mut().written = position + batch.header.size as u64;
            self.tail.push_small(&batch, Place { segment, position, from, now_ms });
            self.journal.promised = self.contents.end;
        }
        let end = self.contents.end;
        (self.written, self.recovered_end, self.synced, self.flush_counted_from) =
            (end, end, end, end);
        self.tail.seal();
    }
}

impl Log {
    /// Returns whether the journal has taken it. It takes no segment's first batch, so that a
    /// replay has no file to make.
    pub(super) fn push_small(
        self: &Rc<Self>,
        state: &mut State,
        batch: &Batch,
        place: Place,
    ) -> bool {
        let is_allowed = place.position > 0 && state.phase() != Phase::Held;
        let (bytes, journal) = (state.tail.push_small(batch, place), self.journal.borrow());
        let (Some(journal), Standing::Current(incarnation)) = (&*journal, state.journal.standing)
        else {
            return false;
        };
        if !(is_allowed && journal.make_room(bytes.len())) {
            return false;
        }
        let Place { segment, position, .. } = place;
        let destination = Destination { log: self.id(), incarnation, segment, position };
        let end = LogEnd { epoch: batch.header.leader_epoch, offset: batch.header.next_offset() };
        journal.append(self, &mut state.journal.generation, destination, bytes, end);
        true
    }

    pub(crate) fn on_journal_written(&self, incarnation: Incarnation, progress: Progress) {
        let mut state = self.state.borrow_mut();
        if !state.is_current(incarnation) {
            return;
        }
        // A batch counts only with all before it, and the end of a log that is held stands still.
        if state.in_segments < state.journal.bypassed || state.phase() == Phase::Held {
            state.write_wanted = state.write_wanted.max(progress.end.offset);
            drop(state);
            return self.start_writer();
        }
        self.note_written(&mut state, progress.end, progress.segment, progress.segment_bytes);
        drop(state);
        self.progress();
    }

    /// The log is written up to `end`, which is `bytes` into the segment at `base`.
    pub(super) fn note_written(&self, state: &mut State, end: LogEnd, base: Offset, bytes: u64) {
        if end.offset > state.written {
            let place = state.contents.place_of(base);
            (state.contents.segments[place].written, state.written) = (bytes, end.offset);
            self.with_entry(|entry| entry.set_written(end));
        }
    }

    /// Returns false unless a sync of the journal makes all that was appended durable.
    pub(super) fn request_journal_sync(self: &Rc<Self>, state: &mut State) -> bool {
        let JournalState { standing, holds_from, promised, .. } = state.journal;
        let (Some(journal), Standing::Current(incarnation)) = (&*self.journal.borrow(), standing)
        else {
            return false;
        };
        let end = state.contents.end;
        let is_requested = promised.max(state.segments_synced) >= holds_from
            && journal.request_sync(self, incarnation, end);
        if is_requested {
            state.journal.promised = end;
        }
        is_requested
    }

    pub(crate) fn on_journal_synced(&self, incarnation: Incarnation, until: Offset) {
        let mut state = self.state.borrow_mut();
        if !state.is_current(incarnation) {
            return;
        }
        if state.written < until {
            drop(state);
            return self.request_segment_sync(until);
        }
        state.synced = state.synced.max(until);
        drop(state);
        self.progress();
    }

    /// Has the segments do what the log was waiting for its journal to do.
    pub(crate) fn leave_journal(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        state.bypass_journal();
        state.journal.promised = state.journal.promised.min(state.synced);
        let wanted = state.sync_wanted;
        drop(state);
        self.request_segment_sync(wanted);
    }

    /// Takes the journal of the directory that it is in, and of the shard that it is on.
    pub(super) fn enter_journal(&self) {
        self.journal.replace(self.storage.journal_in(self.stored.borrow().log_directory()));
        let mut state = self.state.borrow_mut();
        state.journal.generation = 0;
        state.bypass_journal();
    }

    pub(crate) fn uses_journal(&self, journal: &Journal) -> bool {
        self.journal.borrow().as_ref().is_some_and(|own| std::ptr::eq(&**own, journal))
    }

    pub(super) fn tell_journal(&self) {
        self.journal.borrow().as_ref().inspect(|journal| journal.note_progress());
    }

    /// Whether its segments have all that a journal has of it, and as durably.
    pub fn is_out_of_journal(&self) -> bool {
        self.state.borrow().is_out_of_journal()
    }

    pub async fn left_journal(&self) -> Result<(), StorageError> {
        self.wait_for(|state| state.written == state.contents.end && state.is_out_of_journal())
            .await
    }

    /// Starts what [`Self::is_out_of_journal`] needs.
    pub fn flush_journalled(&self) {
        let promised = self.state.borrow().journal.promised;
        self.write_behind();
        self.request_segment_sync(promised);
    }

    /// Starts to write the batches that the journal is about to release.
    pub(crate) fn end_journal_use(&self) -> Option<JournalUse> {
        let mut state = self.state.borrow_mut();
        let Standing::Current(incarnation) = state.journal.standing else { return None };
        let (until, promised) = (state.contents.end, state.journal.promised);
        state.journal.holds_from = until;
        drop(state);
        self.write_behind();
        Some(JournalUse { log: self.this.clone(), incarnation, until, promised })
    }

    pub(super) fn adopt_created(&self, entry: Option<Entry>) {
        self.entry.replace(entry);
        let mut state = self.state.borrow_mut();
        (state.directory, state.journal.standing) = (Directory::Synced, Standing::Outside);
    }

    /// Voids all that the journals hold of the log, which must be in its segments.
    pub(super) async fn renew_incarnation(&self) -> Result<(), StorageError> {
        let is_promised = {
            let state = self.state.borrow();
            state.segments_synced < state.journal.promised
        };
        if is_promised {
            self.sync_files().await?;
        }
        let (path, is_empty) = (self.stored().path, self.state.borrow().written == Offset(0));
        // An empty log gets one with its first checkpoint, so one without that shows a loss.
        let renew = move |disk: &Disk| match is_empty {
            true => {
                Incarnation::remove_all(disk, &path).and_then(|()| disk.sync(&path)).map(|()| None)
            }
            false => Incarnation::renew(disk, &path),
        };
        let incarnation = self.disk().run(renew).await?;
        let mut state = self.state.borrow_mut();
        (state.journal.standing, state.journal.promised) = (incarnation.into(), Offset(0));
        drop(state);
        self.tell_journal();
        Ok(())
    }

    /// Syncs what is in the segments, also of a log that has failed and so has no syncer.
    async fn sync_files(&self) -> Result<(), StorageError> {
        let segments = self.state.borrow().unsynced_segments();
        let mut paths: Vec<_> = segments.iter().map(|&(_, base)| self.segment_path(base)).collect();
        paths.push(self.stored().path.to_path_buf());
        // Recovery reports a segment that is missing.
        self.disk().run(move |disk| paths.iter().try_for_each(|it| disk.sync_if_present(it))).await
    }

    /// For a log that closes with batches for which its segment has no room.
    pub(super) async fn sync_with_journals(&self) -> Result<(), StorageError> {
        self.sync_files().await?;
        let directory = self.stored().log_directory().to_owned();
        let sync = move |disk: &Disk| {
            for (name, entry) in entries(&directory)? {
                if parse_journal_name(&name).is_some() {
                    disk.sync_if_present(&entry.path())?;
                }
            }
            disk.sync(&directory)
        };
        self.disk().run(sync).await
    }
}

impl JournalUse {
    /// Gives nothing if the log has voided these batches, or has left the shard without them.
    fn examine<T>(&self, look: impl FnOnce(&State) -> T) -> Option<T> {
        let log = self.log.upgrade()?;
        let state = log.state.borrow();
        (state.journal.standing == Standing::Current(self.incarnation)).then(|| look(&state))
    }

    pub fn is_being_written(&self) -> bool {
        let is_writing =
            |state: &State| state.in_segments < self.until && state.health.failure().is_none();
        self.examine(is_writing).unwrap_or(false)
    }

    pub fn sync_if_promised(&self) {
        if let Some(log) = self.examine(|_| ()).and(self.log.upgrade()) {
            log.request_segment_sync(self.promised);
        }
    }

    pub fn is_over(&self) -> bool {
        let is_over = |state: &State| {
            state.in_segments >= self.until && state.segments_synced >= self.promised
        };
        self.examine(is_over).unwrap_or(true)
    }
}
