//! One pass over a log, in slices that let the shard go on with other work.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use kring_runtime as runtime;
use kring_wire::ids::Offset;
use kring_wire::{Batch, BatchError, Codec};

use super::filter::{Candidate, Filter, Sifted, Survey};
use super::output::{self, Output};
use super::plan::{CompactionPolicy, Progress, Source, take_group};
use crate::log::Replacement;
use crate::{Disk, Log, StorageError};

const SLICE_BYTES: usize = 512 << 10;
/// A batch cannot be interrupted, so one that is larger or compressed goes to a worker thread.
const SHARD_BATCH_BYTES: usize = 32 << 10;

/// Runs one pass. It gives up without an error if the log is cut, shortened or moved under it.
pub async fn compact(
    log: &Rc<Log>,
    policy: CompactionPolicy,
    now_ms: i64,
) -> Result<(), StorageError> {
    let path = log.stored().path;
    let outcome = run(log, policy, now_ms).await;
    if log.stored().path != path {
        return Ok(());
    }
    // The log's own files are unharmed, but a disk that has lost a sync cannot be trusted.
    if let Err(error @ StorageError::Sync { .. }) = &outcome {
        log.fail(error.clone());
    }
    outcome
}

async fn run(log: &Rc<Log>, policy: CompactionPolicy, now_ms: i64) -> Result<(), StorageError> {
    let plan = log.compaction_plan(&policy, now_ms);
    let Some(end) = plan.sources.last().map(|source| source.end) else { return Ok(()) };
    let mut pass = Pass { log, disk: log.disk(), start: plan.start, end };

    let survey = pass.survey(plan.progress.clean_until.max(plan.start), &policy).await?;
    let surveyed = plan.sources.partition_point(|source| source.summary.base < survey.until);
    let mut sources = &plan.sources[..surveyed];
    pass.end = sources.last().map_or(end, |source| source.end);

    let mut filter = Filter::new(survey, policy, now_ms);
    while let Some(group) = take_group(&mut sources, log.settings().segment_bytes, &policy) {
        let path = output::new_path(&log.stored().path, group[0].summary.base);
        let replacement;
        (filter, replacement) = match pass.rewrite(group, path.clone(), filter).await {
            Ok(rewritten) => rewritten,
            Err(error) => return pass.discard(path).await.and(Err(error)),
        };
        let is_needed = replacement.is_some();
        let is_current = match replacement {
            Some(replacement) => log.replace(replacement).await?,
            None => log.has_all(group),
        };
        if is_current && sources.is_empty() {
            log.record_compaction(group[0].summary.base, filter.progress);
        }
        if !(is_needed && is_current) {
            pass.discard(path).await?;
        }
        if !is_current {
            break;
        }
    }
    // Returning the table's pages takes a while.
    pass.disk.run(move |_| drop(filter)).await;
    log.checkpoint().await
}

struct Pass<'a> {
    log: &'a Rc<Log>,
    disk: &'a Disk,
    start: Offset,
    end: Offset,
}

impl Pass<'_> {
    async fn survey(
        &self,
        from: Offset,
        policy: &CompactionPolicy,
    ) -> Result<Survey, StorageError> {
        let mut survey = Survey::new(from, self.end, policy);
        let mut offsets = from..self.end;
        while !survey.is_full
            && let Some(slice) = self.read(&mut offsets).await?
        {
            survey = self.work(survey, slice, Survey::note).await?;
        }
        if !survey.is_full {
            survey.until = from.max(self.end);
        }
        Ok(survey)
    }

    /// Gives no replacement for a single segment that would stay as it is.
    async fn rewrite(
        &self,
        group: &[Source],
        path: PathBuf,
        mut filter: Filter,
    ) -> Result<(Filter, Option<Replacement>), StorageError> {
        let (base, end) = (group[0].summary.base, group[group.len() - 1].end);
        let index_interval_bytes = self.log.settings().index_interval_bytes;
        let mut output = Output::create(self.log.disk(), path, base).await?;
        let mut offsets = base.max(self.start)..end;
        while let Some(slice) = self.read(&mut offsets).await? {
            filter = self.work(filter, slice, Filter::sift).await?;
            output
                .append(self.disk, std::mem::take(&mut filter.sifted.kept), index_interval_bytes)
                .await?;
        }
        let Sifted { removed_markers, has_changed, .. } = std::mem::take(&mut filter.sifted);
        if !has_changed && group.len() == 1 {
            return Ok((filter, None));
        }
        output.sync(self.disk).await?;

        let Output { path, mut segment, .. } = output;
        let appended_ms = group.iter().map(|source| source.summary.appended_ms);
        segment.summary.appended_ms = appended_ms.fold(0, i64::max);
        segment.summary.compaction = Progress::latest(group.iter().map(|source| &source.summary));
        Ok((filter, Some(Replacement { sources: group.to_vec(), path, segment, removed_markers })))
    }

    /// Takes the next slice off `offsets`.
    async fn read(
        &self,
        offsets: &mut Range<Offset>,
    ) -> Result<Option<Vec<Candidate>>, StorageError> {
        self.log.failure().map_or(Ok(()), Err)?;
        let batches = self.log.read_batches(offsets.clone(), SLICE_BYTES).await?;
        let Some(last) = batches.last() else { return Ok(None) };
        let from = std::mem::replace(&mut offsets.start, last.header.next_offset());

        let (producers, epochs) = (self.log.producers(), self.log.epochs());
        let aborted =
            producers.aborted_within(from.min(batches[0].header.base_offset), offsets.start);
        let aborted: BTreeMap<_, _> =
            aborted.iter().map(|it| ((it.producer, it.first), it.marker)).collect();
        let judge = |batch: Batch| {
            let (id, last) = (batch.header.producer_id, batch.header.last_offset());
            let mut begun = aborted.range((id, Offset::NONE)..=(id, last));
            let is_aborted = begun.next_back().is_some_and(|(_, &marker)| last < marker);
            let is_producers_last = producers.get(id).is_some_and(|producer| {
                producer.last_offset().max(producer.last_marker) == Some(last)
                    || producer.last_offset() == Some(last)
            });
            // No replica can have diverged before epoch 0.
            let (epoch, before) = (batch.header.leader_epoch, batch.header.base_offset + -1);
            let starts_epoch = epoch.0 > 0 && epochs.at(before) != Some(epoch);
            let is_pinned = is_producers_last || starts_epoch || last.next() == self.end;
            Candidate { batch, is_aborted, is_pinned }
        };
        Ok(Some(batches.into_iter().map(judge).collect()))
    }

    async fn work<T: Send + 'static>(
        &self,
        mut state: T,
        slice: Vec<Candidate>,
        step: fn(&mut T, Candidate) -> Result<(), BatchError>,
    ) -> Result<T, StorageError> {
        let is_light = |Candidate { batch, .. }: &Candidate| {
            batch.header.size <= SHARD_BATCH_BYTES && batch.header.codec() == Ok(Codec::None)
        };
        let path = self.log.stored().path;
        let step = move |state: &mut T, candidate: Candidate| {
            let offset = candidate.batch.header.base_offset;
            step(state, candidate).map_err(|fault| {
                StorageError::damaged(&path, format!("at offset {offset}, {fault}"))
            })
        };
        if !slice.iter().all(is_light) {
            let all = move |_: &Disk| {
                slice.into_iter().try_for_each(|candidate| step(&mut state, candidate))?;
                Ok(state)
            };
            return self.disk.run(all).await;
        }
        for candidate in slice {
            step(&mut state, candidate)?;
            runtime::yield_if_needed().await;
        }
        Ok(state)
    }

    async fn discard(&self, path: PathBuf) -> Result<(), StorageError> {
        self.disk.run(move |disk| disk.remove_if_present(&path)).await
    }
}
