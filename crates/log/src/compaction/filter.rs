//! Decides what stays of each batch, with no I/O.

use kring_runtime::hash::HashMap;
use kring_wire::ids::{Offset, ProducerId};
use kring_wire::{Batch, BatchError};

use super::keys::Keys;
use super::plan::{CompactionPolicy, Progress};

/// A batch, with what only the log knows about it.
pub struct Candidate {
    pub batch: Batch,
    pub is_aborted: bool,
    /// It stays even without records: a replica learns from it a producer's epoch and sequence
    /// or where a leader epoch starts, or a reader that nothing else follows.
    pub is_pinned: bool,
}

/// The first half of a pass.
pub struct Survey {
    keys: Keys,
    from: Offset,
    /// Every record from the clean part's end up to here is noted.
    pub until: Offset,
    pub is_full: bool,
    inflate_limit: usize,
}

impl Survey {
    pub fn new(from: Offset, until: Offset, policy: &CompactionPolicy) -> Self {
        let keys = Keys::new(policy.key_table_bytes, (until - from).try_into().unwrap_or(0));
        Self { keys, from, until: from, is_full: false, inflate_limit: policy.inflate_limit }
    }

    pub fn note(
        &mut self,
        Candidate { batch, is_aborted, .. }: Candidate,
    ) -> Result<(), BatchError> {
        if self.is_full {
            return Ok(());
        }
        if !is_aborted && !batch.header.is_control() {
            for record in batch.records(self.inflate_limit)?.iter() {
                let record = record?;
                if let Some(key) = record.key.filter(|_| record.offset >= self.until)
                    && !self.keys.insert(key, record.offset)
                {
                    (self.until, self.is_full) = (record.offset, true);
                    return Ok(());
                }
            }
        }
        self.until = batch.header.next_offset();
        Ok(())
    }
}

/// The second half of a pass, which must see every batch from the log's start, in order.
pub struct Filter {
    keys: Keys,
    policy: CompactionPolicy,
    now_ms: i64,
    /// Where the clean part ended before this pass. The policy speaks only for deletions below it.
    was_clean_until: Offset,
    /// For each transaction whose marker is still to come, whether any of its batches stays.
    open: HashMap<ProducerId, bool>,
    pub progress: Progress,
    pub sifted: Sifted,
}

/// What has come of the batches so far. The caller takes it away.
#[derive(Default)]
pub struct Sifted {
    pub kept: Vec<Batch>,
    pub removed_markers: Vec<Offset>,
    pub has_changed: bool,
}

impl Filter {
    pub fn new(survey: Survey, policy: CompactionPolicy, now_ms: i64) -> Self {
        Self {
            keys: survey.keys,
            policy,
            now_ms,
            was_clean_until: survey.from,
            open: HashMap::default(),
            progress: Progress { clean_until: survey.until, horizon_ms: None },
            sifted: Sifted::default(),
        }
    }

    pub fn sift(&mut self, candidate: Candidate) -> Result<(), BatchError> {
        let header = candidate.batch.header;
        let kept = if header.base_offset >= self.progress.clean_until {
            Some(candidate.batch)
        } else if header.is_control() {
            self.sift_marker(candidate)?
        } else {
            let kept = self.sift_records(candidate)?;
            if header.is_transactional() {
                *self.open.entry(header.producer_id).or_default() |= kept.is_some();
            }
            kept
        };
        self.sifted.has_changed |= kept.as_ref().is_none_or(|batch| batch.header != header);
        self.sifted.kept.extend(kept);
        Ok(())
    }

    fn sift_records(&mut self, candidate: Candidate) -> Result<Option<Batch>, BatchError> {
        let Candidate { batch, is_aborted, is_pinned } = candidate;
        // A tombstone that the survey did not reach has not removed its key's records yet.
        let is_surveyed = batch.header.next_offset() <= self.progress.clean_until;
        let drops_tombstones = is_surveyed && self.has_expired(&batch);
        let mut has_tombstone = false;
        let sifted = batch.retain(self.policy.inflate_limit, |record| {
            let is_latest = record.key.is_some_and(|key| !self.keys.has_later(key, record.offset));
            let stays = is_latest && !is_aborted && (record.value.is_some() || !drops_tombstones);
            has_tombstone |= stays && record.value.is_none();
            stays
        })?;
        if has_tombstone && is_surveyed {
            return self.with_horizon(sifted).map(Some);
        }
        Ok((sifted.header.record_count > 0 || is_pinned).then_some(sifted))
    }

    /// A marker outlives its transaction's last batch by a pass, and by the tombstones' retention.
    fn sift_marker(&mut self, candidate: Candidate) -> Result<Option<Batch>, BatchError> {
        let Candidate { batch, is_pinned, .. } = candidate;
        match self.open.remove(&batch.header.producer_id) {
            _ if is_pinned => Ok(Some(batch)),
            Some(true) => Ok(Some(batch)),
            None if self.has_expired(&batch) => {
                self.sifted.removed_markers.push(batch.header.base_offset);
                Ok(None)
            }
            Some(false) | None => self.with_horizon(batch).map(Some),
        }
    }

    fn has_expired(&self, batch: &Batch) -> bool {
        let has_passed = |horizon_ms| horizon_ms <= self.now_ms;
        !self.policy.keeps_deletions
            && batch.header.next_offset() <= self.was_clean_until
            && batch.header.delete_horizon().is_some_and(has_passed)
    }

    /// Starts the time for which readers can still see a deletion, unless it is running.
    fn with_horizon(&mut self, mut batch: Batch) -> Result<Batch, BatchError> {
        if batch.header.delete_horizon().is_none() {
            let horizon_ms = self.now_ms.saturating_add(self.policy.delete_retention_ms);
            batch = batch.with_delete_horizon(horizon_ms, self.policy.inflate_limit)?;
        }
        self.progress.horizon_ms = self.progress.horizon_ms.max(batch.header.delete_horizon());
        Ok(batch)
    }
}
