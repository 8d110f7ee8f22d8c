//! All that a log keeps in memory, and what must hold between its parts.

use std::collections::VecDeque;

use kring_wire::ids::Offset;

use super::LogSettings;
use super::health::Health;
use super::journal::JournalState;
use super::writeback::Writeback;
use crate::contents::Contents;
use crate::recovery::Recovered;
use crate::tail::Tail;

pub(super) struct State {
    /// Describes the log up to its assigned end.
    pub contents: Contents,
    pub settings: LogSettings,
    pub high_watermark: Offset,
    /// The high watermark that an earlier run had reached.
    pub committed_before: Offset,
    /// These two count the journal too, and the next two do not.
    pub written: Offset,
    pub synced: Offset,
    pub in_segments: Offset,
    pub segments_synced: Offset,
    pub readable: Offset,
    /// An earlier run may have acknowledged all before this, although it is not readable yet.
    pub recovered_end: Offset,
    /// The offset ranges of batches that are not readable until they are synced.
    pub barriers: VecDeque<(Offset, Offset)>,
    /// Where the last barrier or sync ended, from which `flush.messages` counts.
    pub flush_counted_from: Offset,
    pub sync_wanted: Offset,
    /// How far the writer and the syncer are to go.
    pub write_wanted: Offset,
    pub segment_sync_wanted: Offset,
    pub tail: Tail,
    pub last_read_ms: i64,
    pub writeback: Writeback,
    pub journal: JournalState,
    pub checkpointed: Offset,
    pub bytes_since_checkpoint: u64,
    /// Rises when segments go away, which tells a read in progress to start again.
    pub generation: u64,

    pub health: Health,
    phase: Phase,
    pub writer: Task,
    pub syncer: Task,
    /// Active from when a checkpoint is asked for until it has the maintenance lock.
    pub checkpointer: Task,
    pub checkpoint: CheckpointState,
    pub directory: Directory,
    pub compaction: Compaction,
    pub damaged_files: DamagedFiles,
    pub origin: Origin,
}

/// Who may use the log's files. Only the holder of the maintenance lock leaves `Serving`, and it
/// comes back before it lets go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Serving,
    /// The log is changing its directory, so appends only queue.
    Held,
    /// Segment files are being renamed or removed, so no read may open one.
    Rearranging,
    /// The same while they are cut and read again. A sync that began now would vouch for offsets
    /// that are about to be used again.
    Rebuilding,
}

/// A log has at most one task of each kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Task {
    Idle,
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CheckpointState {
    /// Only appends have happened since.
    Current,
    /// The next would store something new, although nothing may have been appended.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Directory {
    /// The writer makes it first.
    Missing,
    /// It may list a segment whose name is not durable.
    Unsynced,
    Synced,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compaction {
    Settled,
    /// If it fails from here, only recovery can tell which files are the log's.
    Committing,
}

/// The files that a log which was started afresh has replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DamagedFiles {
    None,
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Assigned,
    /// A start has found it, and no image is known to have assigned it here.
    Unknown,
}

impl Task {
    /// Returns whether the caller has to spawn it.
    pub fn activate(&mut self) -> bool {
        std::mem::replace(self, Self::Active) == Self::Idle
    }

    pub fn end(&mut self) {
        assert_eq!(std::mem::replace(self, Self::Idle), Self::Active);
    }
}

impl Phase {
    pub fn allows_reads(self) -> bool {
        matches!(self, Self::Serving | Self::Held)
    }

    pub fn allows_syncs(self) -> bool {
        matches!(self, Self::Serving | Self::Rearranging)
    }
}

impl State {
    pub fn new(recovered: Recovered, settings: LogSettings) -> Self {
        let Recovered { contents, high_watermark, checkpointed, .. } = recovered;
        Self {
            settings,
            high_watermark,
            committed_before: high_watermark,
            written: contents.end,
            synced: checkpointed,
            in_segments: contents.end,
            segments_synced: checkpointed,
            readable: checkpointed,
            recovered_end: contents.end,
            barriers: VecDeque::new(),
            flush_counted_from: checkpointed,
            sync_wanted: checkpointed,
            write_wanted: contents.end,
            segment_sync_wanted: checkpointed,
            tail: Tail::default(),
            last_read_ms: 0,
            writeback: Writeback::default(),
            journal: JournalState::at(contents.end),
            checkpointed,
            bytes_since_checkpoint: recovered.bytes_since_checkpoint,
            generation: 0,
            health: Health::with_damage(recovered.damage),
            phase: Phase::Serving,
            writer: Task::Idle,
            syncer: Task::Idle,
            checkpointer: Task::Idle,
            checkpoint: CheckpointState::Current,
            directory: match checkpointed == contents.end {
                true => Directory::Synced,
                false => Directory::Unsynced,
            },
            compaction: Compaction::Settled,
            damaged_files: match recovered.has_damaged_files {
                true => DamagedFiles::Kept,
                false => DamagedFiles::None,
            },
            origin: Origin::Assigned,
            contents,
        }
    }

    /// Takes what `new` says of the files, and keeps what concerns the log's tasks and readers.
    pub fn replace_with(&mut self, new: Self) {
        assert!(!self.phase.allows_reads() && !self.has_io_in_flight(), "the files are in use");
        let Self { generation, phase, checkpointer, .. } = *self;
        let standing = self.journal.standing;
        *self = Self { generation, phase, checkpointer, ..new };
        self.journal.standing = standing;
        self.assert_invariants();
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn enter(&mut self, phase: Phase) {
        assert_eq!(self.phase, Phase::Serving, "the maintenance lock allows one at a time");
        self.phase = phase;
        self.assert_invariants();
    }

    pub fn leave(&mut self, phase: Phase) {
        assert_eq!(self.phase, phase);
        self.phase = Phase::Serving;
    }

    pub fn has_io_in_flight(&self) -> bool {
        self.writer == Task::Active || self.syncer == Task::Active
    }

    /// Passes the barriers that a sync has reached.
    pub fn raise_readable_end(&mut self) {
        let synced = self.synced;
        while self.barriers.pop_front_if(|(_, until)| *until <= synced).is_some() {}
        let held_at = self.barriers.front().map_or(self.written, |&(from, _)| from);
        self.readable = self.readable.max(self.written.min(held_at));
        self.assert_invariants();
    }

    /// Two orders that one might expect do not hold. The start passes the synced end until its
    /// checkpoint is stored, and a recovered high watermark can be beyond the readable end until
    /// the log is configured.
    fn assert_invariants(&self) {
        let Self { high_watermark, checkpointed, synced, readable, written, .. } = *self;
        let Self { in_segments, segments_synced, .. } = *self;
        assert!(self.contents.start <= high_watermark && high_watermark <= written);
        assert!(checkpointed <= segments_synced && segments_synced <= synced && synced <= written);
        assert!(segments_synced <= in_segments && in_segments <= written);
        assert!(readable <= written && written <= self.contents.end);
        assert!(self.phase != Phase::Rebuilding || !self.has_io_in_flight());
        assert!(self.phase != Phase::Held || self.compaction == Compaction::Settled);
    }
}
