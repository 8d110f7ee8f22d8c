//! The log's side of compaction: what may be rewritten, and putting the result in its place.
//!
//! The checkpoint that lists the new file is the commit. Before it, recovery deletes that file;
//! after it, recovery renames the file and deletes the old ones, as is done here.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use kring_runtime::fs;
use kring_wire::ids::Offset;

use super::state::{CheckpointState, Compaction, Phase, State};
use super::{Log, LogSettings};
use crate::checkpoint::Checkpoint;
use crate::compaction::{CompactionPolicy, Plan, Progress, Source};
use crate::error::During;
use crate::layout::remove_segment;
use crate::segment::Segment;
use crate::{Disk, Producers, StorageError};

pub struct Replacement {
    pub sources: Vec<Source>,
    /// The new file, which is synced.
    pub path: PathBuf,
    pub segment: Segment,
    /// In rising order.
    pub removed_markers: Vec<Offset>,
}

impl Replacement {
    /// Makes `checkpoint` describe the log as it will be.
    pub(super) fn amend(&self, checkpoint: &mut Checkpoint) {
        let first = checkpoint.segments.partition_point(|it| it.base < self.segment.base());
        let replaced = first..first + self.sources.len();
        checkpoint.indexes.retain(|(place, _)| !replaced.contains(place));
        for (place, _) in checkpoint.indexes.iter_mut().filter(|(place, _)| *place > first) {
            *place -= replaced.len() - 1;
        }
        // Readers still use the old index files, so the next checkpoint writes the new ones.
        let mut summary = self.segment.summary;
        summary.index = self.segment.index.as_ref().map_or(summary.index, |index| index.digest());
        checkpoint.segments.splice(replaced, [summary]);
        checkpoint.replacement = self.path.file_name().map(|name| name.display().to_string());
        self.forget_aborted(&mut checkpoint.producers);
    }

    /// Without its marker, a reader would take the producer's later records for aborted too.
    fn forget_aborted(&self, producers: &mut Producers) {
        producers.forget_aborted(|it| self.removed_markers.binary_search(&it.marker).is_ok());
    }
}

impl Log {
    /// The share of the log that is not compacted, if a pass is due. A record that has waited for
    /// too long in the active segment makes that segment roll.
    pub fn compaction_urgency(&self, policy: &CompactionPolicy, now_ms: i64) -> Option<f64> {
        let mut state = self.state.borrow_mut();
        state.health.check().ok().filter(|()| state.phase().allows_reads())?;
        if policy.is_overdue(&state.contents.active().summary, now_ms) {
            state.contents.roll();
            state.checkpoint = CheckpointState::Stale;
        }
        drop(state);
        self.compaction_plan(policy, now_ms).urgency(policy, now_ms)
    }

    /// Below this offset, compaction has left no key with two records.
    pub fn compacted_until(&self) -> Offset {
        let contents = &self.state.borrow().contents;
        Progress::of(contents).clean_until().max(contents.start)
    }

    pub(crate) fn compaction_plan(&self, policy: &CompactionPolicy, now_ms: i64) -> Plan {
        Plan::new(&self.state.borrow().contents, self.last_stable_offset(), policy, now_ms)
    }

    pub(crate) fn disk(&self) -> &Disk {
        &self.storage.disk
    }

    pub(crate) fn settings(&self) -> LogSettings {
        self.state.borrow().settings
    }

    /// False once retention has taken any of them, or the log has been truncated.
    pub(crate) fn has_all(&self, sources: &[Source]) -> bool {
        sources.iter().all(|source| self.has_segment(source.id, source.summary.base))
    }

    pub(crate) fn record_compaction(&self, last: Offset, progress: Progress) {
        let mut state = self.state.borrow_mut();
        let place = state.contents.place_of(last);
        state.contents.segments[place].summary.compaction = progress;
        state.checkpoint = CheckpointState::Stale;
    }

    /// Returns false, and leaves the new file to the caller, if the log has changed under it.
    pub(crate) async fn replace(
        self: &Rc<Self>,
        replacement: Replacement,
    ) -> Result<bool, StorageError> {
        let _maintenance = self.maintenance.lock().await;
        if !self.has_all(&replacement.sources) || self.failure().is_some() {
            return Ok(false);
        }
        // Part of the way, only recovery can tell which files are the log's.
        let result = self.commit(replacement).await;
        result.map(|()| true).inspect_err(|error| self.fail(error.clone()))
    }

    async fn commit(self: &Rc<Self>, replacement: Replacement) -> Result<(), StorageError> {
        let (new, appended_ms) =
            (replacement.path.clone(), replacement.segment.summary.appended_ms);
        let (directory, target) =
            (self.stored().path, self.segment_path(replacement.segment.base()));
        let preparing = (new.clone(), directory.clone());
        self.disk()
            .run(move |disk| backdate(&preparing.0, appended_ms).and(disk.sync(&preparing.1)))
            .await?;
        self.state.borrow_mut().compaction = Compaction::Committing;
        self.store_checkpoint(Some(&replacement)).await?;

        self.begin(Phase::Rearranging);
        let renamed = self.disk().run(move |disk| rename_over(disk, &new, &target)).await;
        let sources = replacement.sources.clone();
        {
            let mut state = self.state.borrow_mut();
            state.leave(Phase::Rearranging);
            if renamed.is_ok() {
                state.put_in_place(replacement);
            }
        }
        self.changed.notify();

        let old_file = renamed?;
        sources.iter().for_each(|source| self.storage.forget(source.id));
        let removal = move |disk: &Disk| {
            drop(old_file);
            sources[1..]
                .iter()
                .try_for_each(|it| remove_segment(disk, &directory, it.summary.base))?;
            disk.sync(&directory)
        };
        self.disk().run(removal).await
    }
}

impl State {
    fn put_in_place(&mut self, replacement: Replacement) {
        replacement.forget_aborted(&mut self.contents.producers);
        let first = self.contents.place_of(replacement.segment.base());
        let replaced: Range<usize> = first..first + replacement.sources.len();
        self.tail.evict_before(self.contents.end_of(replaced.end - 1));
        self.contents.segments.drain(replaced);
        self.contents.segments.insert(first, replacement.segment);
        (self.checkpoint, self.compaction) = (CheckpointState::Stale, Compaction::Settled);
    }
}

/// Without a checkpoint, recovery takes a segment's age from its file.
pub(super) fn backdate(path: &Path, appended_ms: i64) -> Result<(), StorageError> {
    let time = UNIX_EPOCH + Duration::from_millis(appended_ms.try_into().unwrap_or(0));
    fs::File::open(path).and_then(|file| file.set_modified(time)).during("date", path)
}

/// Returns the old file, open, so that its blocks are not freed while readers wait.
fn rename_over(disk: &Disk, new: &Path, target: &Path) -> Result<fs::File, StorageError> {
    let old = fs::File::open(target).during("open", target)?;
    disk.rename_unsynced(new, target)?;
    Ok(old)
}
