//! Giving a generation's space back, once its logs can do without it.

use std::rc::{Rc, Weak};

use kring_runtime as runtime;

use super::space::Extents;
use super::{Journal, State, Status, format, upgraded};
use crate::log::JournalUse;
use crate::{Log, StorageError};

/// So many logs write or sync at once. More would hold the shard's requests up.
const WRITES_AT_ONCE: usize = 16;
const SYNCS_AT_ONCE: usize = 32;

pub struct Generation {
    number: u64,
    /// The sequence of its first frame.
    pub from: u64,
    /// A log leaves its shard only when it needs no journal, so this need not hold it there.
    pub logs: Vec<Weak<Log>>,
}

impl Generation {
    pub fn first() -> Self {
        Self { number: 1, from: 0, logs: Vec::new() }
    }

    /// `last` is the number of the last generation that has listed the log, or 0.
    pub fn list(&mut self, log: &Rc<Log>, last: &mut u64) {
        if std::mem::replace(last, self.number) != self.number {
            self.logs.push(Rc::downgrade(log));
        }
    }
}

impl Journal {
    /// Whether [`Self::tick`] has nothing to do.
    pub fn is_idle(&self) -> bool {
        let state = self.state.borrow();
        state.status == Status::Stopped
            || (state.status == Status::Open && state.generation.logs.is_empty())
    }

    /// Has all that it holds written behind, and tries again what a shortage has held up.
    pub fn tick(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        self.end_generation(&mut state);
        if state.status == Status::Paused && state.released == state.sealed {
            state.status = Status::Open;
        }
        state.ticks += 1;
        self.progressed.notify();
    }

    /// Call it when a log has written or synced its segments, or cannot.
    pub fn note_progress(&self) {
        self.progressed.notify();
    }

    /// Waits for the generations that have ended.
    pub async fn released(&self) {
        let ended = self.state.borrow().generation.from;
        self.until(&self.progressed, |state| state.released >= ended).await;
    }

    pub(super) fn end_generation(self: &Rc<Self>, state: &mut State) {
        if state.generation.logs.is_empty() {
            return;
        }
        state.seal(self.id);
        let (until, extents) = (state.sealed, state.space.end_generation());
        let next =
            Generation { number: state.generation.number + 1, from: until, logs: Vec::new() };
        let (journal, ended) = (Rc::clone(self), std::mem::replace(&mut state.generation, next));
        runtime::spawn_background(async move { _ = journal.release(ended, until, extents).await });
    }

    /// The writes wait for no earlier generation, so slow syncs keep no batch from its segment.
    async fn release(
        self: Rc<Self>,
        ended: Generation,
        until: u64,
        extents: Extents,
    ) -> Option<()> {
        let mut uses = Vec::with_capacity(ended.logs.len());
        for logs in ended.logs.chunks(WRITES_AT_ONCE) {
            let started = uses.len();
            // A log that has moved to another directory has taken all its batches along.
            let here = upgraded(logs).filter(|log| log.uses_journal(&self));
            uses.extend(here.filter_map(|log| log.end_journal_use()));
            self.progress(|_| !uses[started..].iter().any(JournalUse::is_being_written)).await?;
        }
        self.progress(|state| state.released == ended.from).await?;
        for uses in uses.chunks(SYNCS_AT_ONCE) {
            uses.iter().for_each(JournalUse::sync_if_promised);
            self.progress(|_| uses.iter().all(JournalUse::is_over)).await?;
        }
        self.progress(|state| state.written >= until).await?;
        while let Err(error) = self.store_released(until, ended.from).await {
            self.on_error(error.clone());
            if !error.is_shortage() {
                self.fail(upgraded(&ended.logs), &error);
            }
            let ticks = self.state.borrow().ticks;
            self.progress(|state| state.ticks > ticks).await?;
        }
        let mut state = self.state.borrow_mut();
        state.released = until;
        state.space.give_back(extents);
        self.progressed.notify();
        Some(())
    }

    async fn progress(&self, condition: impl FnMut(&State) -> bool) -> Option<()> {
        self.until(&self.progressed, condition).await.then_some(())
    }

    /// A replay takes the lack of a synced frame for damage. So if some from `from` on are synced,
    /// the header must be durable before they are overwritten.
    async fn store_released(&self, released: u64, from: u64) -> Result<(), StorageError> {
        let Some(file) = self.file.borrow().clone() else { return Ok(()) };
        let header = &mut vec![format::encode_header(released)];
        self.disk.write_all(&file, || self.path.clone(), 0, header).await?;
        // A sync that is under way may cover those frames, and not the header.
        drop(self.is_name_synced.lock().await);
        if self.state.borrow().synced > from {
            self.sync().await?;
        }
        Ok(())
    }
}
