//! Finding damage in a log that is in use, and making a sound log of it.

use std::path::Path;

use kring_wire::ids::Offset;
use kring_wire::{Batch, Epochs};
use tracing::warn;

use super::Log;
use super::health::Health;
use super::journal::Standing;
use super::state::{DamagedFiles, Phase, State};
use crate::incarnation::Incarnation;
use crate::layout::DAMAGED_DIRECTORY;
use crate::manifest::Entry;
use crate::recovery::Recovered;
use crate::salvage::salvage;
use crate::scan::{Scanned, Scanner};
use crate::{DamagedFilesReader, Disk, StorageError, StoredLog, damage_note};

/// A full disk may have had no room for the last two.
type Replaced = (Recovered, Option<Entry>, Option<Incarnation>);

/// The batches of one segment that are to be checked.
struct BatchRange {
    base: Offset,
    position: u64,
    written: u64,
    /// The offsets that they can have.
    from: Offset,
    until: Offset,
    max_bytes: usize,
    epochs: Epochs,
}

impl Log {
    /// What is known to be wrong with the files. Unless it is also the [`Log::failure`], the rest
    /// of the log can be used.
    pub fn damage(&self) -> Option<StorageError> {
        self.state.borrow().health.damage().cloned()
    }

    pub(super) async fn note_if_damage(&self, error: StorageError) -> StorageError {
        let error = error.absence_as_damage();
        // The files of a log that has failed may be in the middle of a change.
        if !error.is_damage() || !matches!(self.state.borrow().health, Health::Sound) {
            return error;
        }
        // The note comes first, or it could land in the empty log that healing makes.
        if let Err(unwritten) = self.write_damage_note(self.stored(), error.clone()).await {
            warn!("a restart will forget that a log is damaged: {unwritten}");
        }
        self.state.borrow_mut().health.note_damage(error.clone());
        self.progress();
        error
    }

    pub(super) async fn write_damage_note(
        &self,
        stored: StoredLog,
        damage: StorageError,
    ) -> Result<(), StorageError> {
        self.disk().run(move |disk| damage_note::write(disk, &stored.path, &damage)).await
    }

    /// Reads about `max_bytes` from the files, beginning with the batch that holds `from`, and
    /// returns the offset up to which they are sound. It fails if not even that batch is.
    pub async fn verify(&self, from: Offset, max_bytes: usize) -> Result<Offset, StorageError> {
        let (sound_until, outcome) = self
            .consistently(async || {
                let Some(range) = self.range_from(from, max_bytes).await? else {
                    return Ok((self.readable_end(), Ok(())));
                };
                let path = self.stored().path;
                let check = move |_: &_| {
                    let mut sound_until = from;
                    let outcome = range.check(&path, &mut sound_until);
                    (sound_until, outcome)
                };
                Ok(self.storage.disk.run(check).await)
            })
            .await?;
        let Err(error) = outcome else { return Ok(sound_until) };
        let error = self.note_if_damage(error).await;
        if sound_until == from { Err(error) } else { Ok(sound_until) }
    }

    async fn range_from(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Option<BatchRange>, StorageError> {
        let mut next = from;
        while next < self.readable_end().min(self.state.borrow().in_segments)
            && let Some(segment) = self.reader_from(next).await?
        {
            let (base, written, until) = {
                let (state, base) = (self.state.borrow(), segment.summary.base);
                let stored = state.tail.stored_bytes_of(base).filter(|&it| it < segment.written);
                let until = stored.map_or(segment.until, |_| segment.until.min(state.in_segments));
                (base, stored.unwrap_or(segment.written), until)
            };
            if let Some((position, _)) = segment.find_offset(next).await?
                && position < written
            {
                let epochs = self.epochs().clone();
                return Ok(Some(BatchRange {
                    base,
                    position,
                    written,
                    from,
                    until,
                    max_bytes,
                    epochs,
                }));
            }
            next = segment.until.max(next.next());
        }
        Ok(None)
    }

    /// Durably makes a damaged log an empty one. Its files are kept if there is room, until
    /// [`Log::discard_damaged_files`]. After a shortage it can be tried again.
    pub async fn start_afresh(&self) -> Result<(), StorageError> {
        self.replace_damaged(false, |disk, stored| {
            let (entry, has_damaged_files) = stored.replace_with_empty(disk)?;
            Ok((Recovered { has_damaged_files, ..Recovered::empty_at(Offset(0)) }, entry, None))
        })
        .await
    }

    /// Durably drops what is damaged, and keeps the rest. After a shortage it can be tried again.
    pub async fn salvage(&self) -> Result<(), StorageError> {
        self.replace_damaged(true, |disk, stored| {
            let (recovered, entry) = (salvage(disk, &stored.path)?, stored.enter(disk)?);
            let incarnation = Incarnation::find_all(&stored.path)?.pop();
            Ok((recovered, entry, incarnation))
        })
        .await
    }

    async fn replace_damaged(
        &self,
        keeps_batches: bool,
        job: fn(&Disk, StoredLog) -> Result<Replaced, StorageError>,
    ) -> Result<(), StorageError> {
        let Some(damage) = self.damage() else { return self.state.borrow().health.check() };
        self.fail(damage);
        let _maintenance = self.maintenance.lock().await;
        // A segment that is gone cannot take them, and a log that starts afresh can do without.
        match self.write_acknowledged().await {
            Err(error) if error.is_damage() || (error.is_shortage() && !keeps_batches) => {}
            outcome => self.failing_unless_shortage(outcome)?,
        }
        if keeps_batches {
            self.failing_unless_shortage(self.renew_incarnation().await)?;
            self.state.borrow_mut().journal.standing = Standing::Outside;
        }
        self.state.borrow().health.check_unless_damage()?;
        self.begin(Phase::Rearranging);
        let (stored, entry) = (self.stored(), self.entry.borrow().clone());
        let replaced = self.disk().run_in_background(move |disk| {
            entry.map_or(Ok(()), |entry| entry.prepare_cut(disk, Offset(0)))?;
            job(disk, stored)
        });
        let result = replaced.await.and_then(|(recovered, entry, incarnation)| {
            let mut state = self.state.borrow_mut();
            state.health.check_unless_damage()?;
            let new = State::new(recovered, state.settings);
            state.replace_with(new);
            self.entry.replace(entry);
            state.journal.standing = incarnation.into();
            Ok(())
        });
        self.state.borrow_mut().leave(Phase::Rearranging);
        self.update_entry();
        self.progress();
        self.tell_journal();
        self.failing_unless_shortage(result)
    }

    pub fn has_damaged_files(&self) -> bool {
        self.state.borrow().damaged_files == DamagedFiles::Kept
    }

    /// Some sound batches of those files that continue this log, and the reader for the next call.
    pub async fn read_damaged_files(
        &self,
        reader: Option<Box<DamagedFilesReader>>,
    ) -> Result<(Vec<Batch>, Box<DamagedFilesReader>), StorageError> {
        let (path, end) = (self.stored().path, self.end());
        let read = move |_: &_| {
            let mut reader =
                reader.map_or_else(|| DamagedFilesReader::open(&path).map(Box::new), Ok)?;
            Ok((reader.take_after(end)?, reader))
        };
        self.disk().run_in_background(read).await
    }

    /// Returns whether there were any. They are removed in the background.
    pub fn discard_damaged_files(&self) -> bool {
        let files =
            std::mem::replace(&mut self.state.borrow_mut().damaged_files, DamagedFiles::None);
        let has_any = files == DamagedFiles::Kept;
        if has_any {
            self.disk().discard(self.stored().path.join(DAMAGED_DIRECTORY));
        }
        has_any
    }
}

impl BatchRange {
    /// No checksum covers a batch's first offset or its epoch. So the epoch is looked up, and a
    /// batch after a gap, which compaction may have left, is sound only once the next fits it.
    fn check(&self, directory: &Path, sound_until: &mut Offset) -> Result<(), StorageError> {
        let mut scanner = Scanner::open(directory, self.base, self.position, self.written)?;
        let (mut next, mut bytes) = (None, 0);
        loop {
            let header = match scanner.advance()? {
                Scanned::Batch(batch) => batch.header,
                Scanned::Torn(fault) | Scanned::Invalid(fault) => {
                    return Err(StorageError::damaged(scanner.path(), fault));
                }
                Scanned::End => {
                    *sound_until = self.until;
                    return Ok(());
                }
            };
            let (first, epoch) = (header.base_offset, header.leader_epoch);
            if first < next.unwrap_or(self.base)
                || header.next_offset() > self.until
                || self.epochs.at(first).is_some_and(|known| known != epoch)
            {
                let fault = format!("offset {first} in epoch {epoch} is out of order");
                return Err(StorageError::damaged(scanner.path(), fault));
            }
            let before = next.replace(header.next_offset()).unwrap_or(self.from);
            *sound_until = if first <= before { header.next_offset() } else { before };
            if bytes > self.max_bytes {
                return Ok(());
            }
            bytes += header.size;
        }
    }
}
