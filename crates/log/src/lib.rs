//! Partition logs on disk. `docs/storage.md` gives the formats, and what is durable when.

mod checkpoint;
mod compaction;
mod contents;
mod damage_note;
mod damaged_files;
mod directory;
mod disk;
mod error;
mod group_sync;
mod incarnation;
mod index;
mod journal;
mod last_batch;
mod layout;
mod log;
mod manifest;
mod moves;
mod producers;
mod recovery;
mod salvage;
mod scan;
mod segment;
mod shard_storage;
mod tail;

pub use compaction::{CompactionPolicy, compact};
pub use damaged_files::DamagedFilesReader;
pub use directory::{DirectoryError, LogDirectory, RunState};
pub use disk::{Disk, DiskSettings, Faults};
pub use error::StorageError;
pub use journal::{Journalled, Record, Replay, live_records};
pub use layout::{LogName, StoredLog};
pub use log::{
    CopyProgress, FutureLog, Log, LogSettings, MoveError, MovingLog, Records, Retention, Shortage,
    Switchover, TimestampedOffset,
};
pub use manifest::{Manifest, Scrubbed};
pub use moves::{FoundLog, find_logs};
pub use producers::{AbortedTransaction, Admission, Producer, Producers};
pub use shard_storage::{ShardStorage, StorageSettings};
