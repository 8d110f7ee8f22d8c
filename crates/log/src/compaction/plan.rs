//! When a log is compacted, how far, and which of its segments become one.

use kring_wire::ids::Offset;
use serde::{Deserialize, Serialize};

use crate::contents::Contents;
use crate::segment::{SegmentId, Summary};

/// Leaves room for batches that grow when they are rewritten, since positions have 31 bits.
const MAX_GROUP_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct CompactionPolicy {
    pub delete_retention_ms: i64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
    /// Set if segments also expire. Merging old records with ever newer ones would keep them alive.
    pub retention_ms: Option<i64>,
    /// Another replica may still have what the tombstones and markers delete.
    pub keeps_deletions: bool,
    pub key_table_bytes: usize,
    pub inflate_limit: usize,
}

/// What a log remembers from one pass to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Below this offset, no key has two records.
    pub(super) clean_until: Offset,
    /// When the last of the tombstones and markers below it may go.
    pub(super) horizon_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub id: SegmentId,
    pub summary: Summary,
    pub end: Offset,
}

/// The segments that a pass may rewrite, which are the log's oldest.
pub struct Plan {
    pub sources: Vec<Source>,
    pub start: Offset,
    pub progress: Progress,
}

impl CompactionPolicy {
    /// Whether the segment's first record has waited for longer than it may.
    pub(crate) fn is_overdue(&self, segment: &Summary, now_ms: i64) -> bool {
        segment.size > 0 && now_ms.saturating_sub(oldest_ms(segment)) > self.max_lag_ms
    }
}

impl Progress {
    pub fn of(contents: &Contents) -> Self {
        Self::latest(contents.segments.iter().map(|segment| &segment.summary))
    }

    pub(super) fn latest<'a>(segments: impl Iterator<Item = &'a Summary>) -> Self {
        segments
            .map(|segment| segment.compaction)
            .max_by_key(|it| it.clean_until)
            .unwrap_or_default()
    }

    pub fn clean_until(self) -> Offset {
        self.clean_until
    }
}

impl Plan {
    /// Everything below `decided` is committed, and part of no open transaction.
    pub fn new(
        contents: &Contents,
        decided: Offset,
        policy: &CompactionPolicy,
        now_ms: i64,
    ) -> Self {
        let progress = Progress::of(contents);
        let sealed = contents.segments.iter().zip(contents.segments.iter().skip(1));
        let sources = sealed
            .map(|(segment, next)| Source {
                id: segment.id,
                summary: segment.summary,
                end: next.base(),
            })
            .take_while(|source| {
                let age_ms = now_ms.saturating_sub(source.summary.retained_since_ms()).max(0);
                let is_old = source.end <= progress.clean_until || age_ms >= policy.min_lag_ms;
                is_old && source.end <= decided
            });
        let mut sources: Vec<_> = sources.collect();
        // A pass that stopped short of the last one would not meet all that has a horizon.
        if sources.last().is_some_and(|last| last.end < progress.clean_until) {
            sources.clear();
        }
        Self { sources, start: contents.start, progress }
    }

    /// The share of the bytes that no pass has covered, if a pass is due.
    pub fn urgency(&self, policy: &CompactionPolicy, now_ms: i64) -> Option<f64> {
        let clean = self.sources.partition_point(|source| source.end <= self.progress.clean_until);
        let dirty = &self.sources[clean..];
        let ratio = size_of_all(dirty) as f64 / size_of_all(&self.sources).max(1) as f64;
        let has_expired = self.progress.horizon_ms.is_some_and(|horizon_ms| horizon_ms <= now_ms);
        let is_due = ratio > policy.min_dirty_ratio
            || dirty.iter().any(|source| policy.is_overdue(&source.summary, now_ms))
            || (has_expired && clean > 0 && !policy.keeps_deletions);
        is_due.then_some(ratio)
    }
}

/// Takes the segments that the next rewritten one replaces.
pub fn take_group<'a>(
    sources: &mut &'a [Source],
    segment_bytes: u64,
    policy: &CompactionPolicy,
) -> Option<&'a [Source]> {
    let first = sources.first()?;
    let (mut size, mut oldest) = (0, i64::MAX);
    let fitting = sources.iter().take_while(|Source { summary, end, .. }| {
        size += summary.size;
        if summary.size > 0 {
            oldest = oldest.min(oldest_ms(summary));
        }
        let span_ms = summary.retained_since_ms().saturating_sub(oldest);
        size <= segment_bytes.min(MAX_GROUP_BYTES)
            && *end - first.summary.base <= i32::MAX.into()
            && policy.retention_ms.is_none_or(|retention_ms| span_ms <= retention_ms)
    });
    let count = fitting.count().max(1);
    sources.split_off(..count)
}

fn size_of_all(sources: &[Source]) -> u64 {
    sources.iter().map(|source| source.summary.size).sum()
}

/// A timestamp in the future does not put compaction off.
fn oldest_ms(segment: &Summary) -> i64 {
    match segment.first_timestamp {
        ..0 => segment.appended_ms,
        timestamp => timestamp.min(segment.appended_ms),
    }
}
