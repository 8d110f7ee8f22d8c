//! A log directory's list of its logs, and of how far each was written.
//!
//! A log that has lost its tail looks like one whose last write was torn, and one that is missing
//! like one that was never made. Only something outside the log can tell them apart.
//!
//! The file is mapped, and has a header and then one entry for each log, all of eight little-endian
//! words. Appends do not sync it, so after a power cut its ends are unknown. Its high watermarks
//! still hold, because they only rise between two syncs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kring_runtime::{Mapping, clock, fs};
use kring_wire::ids::{LeaderEpoch, LogEnd, MAX_PARTITIONS, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::Disk;
use super::error::{During, StorageError, if_there_is_room};

const FILE: &str = "kring.manifest";
/// `KRMF` and the version.
const FORMAT: u64 = u64::from_le_bytes(*b"KRMF\x01\0\0\0");
/// A cache line, so that shards share none.
const ENTRY_WORDS: usize = 8;
const ENTRY_BYTES: usize = ENTRY_WORDS * size_of::<u64>();
/// The file grows by a page of entries at a time.
const GROWTH: usize = 64;
const MAX_ENTRIES: usize = MAX_PARTITIONS.next_power_of_two();

/// The header's words.
const HEADER_FORMAT: usize = 0;
const HEADER_BOOT: usize = 1;

/// An entry's words.
const TOPIC_HIGH: usize = 0;
const TOPIC_LOW: usize = 1;
/// The partition's index in the low half, and the flags.
const PARTITION: usize = 2;
const END: usize = 3;
/// The last batch's epoch in the high half, and a check of that and the end in the low one.
const EPOCH: usize = 4;
const HIGH_WATERMARK: usize = 5;
const SCRUBBED_MS: usize = 6;
const SCRUBBED_UNTIL: usize = 7;

const IN_USE: u64 = 1 << 32;
/// In place of the written end.
const DELETING: LogEnd = LogEnd { offset: Offset::NONE, ..LogEnd::EMPTY };
const ASSIGNED: u64 = 1 << 33;
const UNSYNCED: u64 = 1 << 34;
const HAS_FILES: u64 = 1 << 35;

pub struct Manifest {
    path: PathBuf,
    words: Mapping,
    is_new: bool,
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    used: BTreeMap<PartitionId, usize>,
    /// Those of an earlier run whose logs this one has neither opened nor made.
    unclaimed: BTreeSet<PartitionId>,
    free: Vec<usize>,
    /// With the header.
    count: usize,
}

/// One log's part of a manifest. Using it takes no lock and no system call.
#[derive(Clone)]
pub struct Entry {
    manifest: Arc<Manifest>,
    place: usize,
}

/// How far a log has been read back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scrubbed {
    /// When the last round ended, or the log was made.
    pub at_ms: i64,
    /// Where the round that is under way goes on.
    pub until: Offset,
}

impl Manifest {
    /// Opens or makes the manifest that `disk` uses for a log directory from now on. A full disk
    /// may have no room for one.
    pub fn open(
        disk: &Disk,
        directory: &Path,
        boot_id: &str,
        was_synced: bool,
    ) -> Result<Option<Arc<Self>>, StorageError> {
        let path = directory.join(FILE);
        let manifest = match Self::load(&path)? {
            Some(manifest) => Some(manifest),
            None => if_there_is_room(Self::create(&path))?,
        };
        let Some(manifest) = manifest.map(Arc::new) else { return Ok(None) };
        let boot = u64::from(crc_fast::crc32_iscsi(boot_id.as_bytes()));
        if manifest.words.load(HEADER_BOOT) != boot && !was_synced {
            manifest.entries().values().for_each(|entry| entry.store(EPOCH, 0));
        }
        manifest.words.store(HEADER_BOOT, boot);
        disk.use_manifest(Arc::clone(&manifest));
        Ok(Some(manifest))
    }

    fn load(path: &Path) -> Result<Option<Self>, StorageError> {
        let contents = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.during("read", path)?,
        };
        let count = (contents.len() / ENTRY_BYTES).min(MAX_ENTRIES);
        if count == 0 || !contents.starts_with(&FORMAT.to_le_bytes()) {
            return Ok(None);
        }
        let manifest = Self::map(path, false)?;
        let mut places = Places { count, ..Places::default() };
        for place in (1..count).rev() {
            let word = |index| manifest.words.load(place * ENTRY_WORDS + index);
            let topic = TopicId(Uuid::from_u64_pair(word(TOPIC_HIGH), word(TOPIC_LOW)));
            let id = PartitionId { topic, index: word(PARTITION) as i32 };
            if word(PARTITION) & IN_USE == 0 {
                places.free.push(place);
            } else {
                places.used.insert(id, place);
                places.unclaimed.insert(id);
            }
        }
        Ok(Some(Self { places: Mutex::new(places), ..manifest }))
    }

    fn create(path: &Path) -> Result<Self, StorageError> {
        fs::write(path, [0; GROWTH * ENTRY_BYTES]).during("write", path)?;
        let manifest = Self::map(path, true)?;
        manifest.words.store(HEADER_FORMAT, FORMAT);
        *manifest.places() =
            Places { free: (1..GROWTH).rev().collect(), count: GROWTH, ..Places::default() };
        Ok(manifest)
    }

    fn map(path: &Path, is_new: bool) -> Result<Self, StorageError> {
        let file = fs::File::options().read(true).write(true).open(path).during("open", path)?;
        let words = Mapping::new(file, MAX_ENTRIES * ENTRY_WORDS).during("map", path)?;
        Ok(Self { path: path.into(), words, is_new, places: Mutex::default() })
    }

    pub(super) fn is_in(&self, directory: &Path) -> bool {
        self.path.parent() == Some(directory)
    }

    /// It says nothing of the logs of earlier runs.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Of the logs that must be there.
    pub fn written_ends(self: &Arc<Self>) -> BTreeMap<PartitionId, Option<LogEnd>> {
        let ends = self.entries().into_iter().map(|(id, entry)| (id, entry.written()));
        ends.filter(|(_, end)| *end != Some(DELETING)).collect()
    }

    fn entries(self: &Arc<Self>) -> BTreeMap<PartitionId, Entry> {
        self.places().used.iter().map(|(&id, &place)| (id, self.entry_at(place))).collect()
    }

    /// Finds a log's entry, or adds one that knows nothing yet. A blocking call.
    pub(super) fn enter(self: &Arc<Self>, id: PartitionId) -> Result<Entry, StorageError> {
        let mut places = self.places();
        if let Some(&place) = places.used.get(&id) {
            places.unclaimed.remove(&id);
            return Ok(self.entry_at(place));
        }
        if places.free.is_empty() {
            self.grow(&mut places).during("write", &self.path)?;
        }
        let entry = self.entry_at(places.free.pop().expect("it has grown"));
        places.used.insert(id, entry.place);
        let (high, low) = id.topic.0.as_u64_pair();
        entry.store(TOPIC_HIGH, high);
        entry.store(TOPIC_LOW, low);
        entry.forget_written();
        entry.set_high_watermark(Offset(0));
        entry.restart_scrubbing();
        entry.store(PARTITION, IN_USE | u64::from(id.index as u32));
        Ok(entry)
    }

    /// Zeros are written, because a page without a block would fail when the disk is full.
    fn grow(&self, places: &mut Places) -> io::Result<()> {
        let (from, to) = (places.count, places.count + GROWTH);
        if to > MAX_ENTRIES {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        self.words.file().write_all_at(&[0; GROWTH * ENTRY_BYTES], (from * ENTRY_BYTES) as u64)?;
        places.free.extend((from..to).rev());
        places.count = to;
        Ok(())
    }

    /// A crash from now on may leave the log missing, and that is no loss.
    pub(super) fn begin_deletion(self: &Arc<Self>, id: PartitionId) {
        self.places().used.get(&id).inspect(|&&place| self.entry_at(place).set_written(DELETING));
    }

    /// Nobody may use the log's entry any more.
    pub(super) fn remove(&self, id: PartitionId) {
        self.free(&mut self.places(), id);
    }

    /// Drops the entries of logs that are not there. Call it once the controller knows of those.
    pub fn remove_unclaimed(&self) {
        let mut places = self.places();
        std::mem::take(&mut places.unclaimed).into_iter().for_each(|id| self.free(&mut places, id));
    }

    fn free(&self, places: &mut Places, id: PartitionId) {
        if let Some(place) = places.used.remove(&id) {
            self.words.store(place * ENTRY_WORDS + PARTITION, 0);
            places.free.push(place);
        }
    }

    /// Durably forgets which logs the cluster has assigned here, since its store may be another now.
    pub fn forget_assignments(self: &Arc<Self>, disk: &Disk) -> Result<(), StorageError> {
        let forget = |entry: &Entry| entry.set_flag(ASSIGNED, false);
        self.entries().values().for_each(forget);
        self.sync(disk)
    }

    pub fn sync(&self, disk: &Disk) -> Result<(), StorageError> {
        disk.sync(&self.path)
    }

    fn entry_at(self: &Arc<Self>, place: usize) -> Entry {
        Entry { manifest: Arc::clone(self), place }
    }

    fn places(&self) -> MutexGuard<'_, Places> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    /// The end of the last write that was complete. Every acknowledged record is before it.
    pub(super) fn written(&self) -> Option<LogEnd> {
        let epoch = LeaderEpoch((self.load(EPOCH) >> 32) as i32);
        let end = LogEnd { epoch, offset: Offset(self.load(END) as i64) };
        (self.load(EPOCH) == epoch_word(end)).then_some(end)
    }

    pub(super) fn prefetch(&self) {
        self.manifest.words.prefetch(self.place * ENTRY_WORDS);
    }

    pub(super) fn set_written(&self, end: LogEnd) {
        self.store(END, end.offset.0 as u64);
        self.store(EPOCH, epoch_word(end));
    }

    /// Call it before the log is cut at `offset`. A blocking call.
    pub(super) fn prepare_cut(&self, disk: &Disk, offset: Offset) -> Result<(), StorageError> {
        self.forget_written();
        self.limit_high_watermark(disk, offset)
    }

    pub(super) fn forget_written(&self) {
        self.store(EPOCH, 0);
    }

    /// Durably lowers it, since other records will get the offsets from `end` on. A blocking call.
    pub(super) fn limit_high_watermark(
        &self,
        disk: &Disk,
        end: Offset,
    ) -> Result<(), StorageError> {
        if self.high_watermark() <= end {
            return Ok(());
        }
        self.set_high_watermark(end);
        self.manifest.sync(disk)
    }

    pub(super) fn high_watermark(&self) -> Offset {
        Offset(self.load(HIGH_WATERMARK) as i64)
    }

    pub(super) fn set_high_watermark(&self, offset: Offset) {
        self.store(HIGH_WATERMARK, offset.0 as u64);
    }

    /// Whether an image has assigned the log here, so that a later one without it means a deletion.
    pub(super) fn was_assigned(&self) -> bool {
        self.load(PARTITION) & ASSIGNED != 0
    }

    pub(super) fn set_assigned(&self) {
        self.set_flag(ASSIGNED, true);
    }

    /// Whether the log's directory is so new that it may be in the page cache only.
    pub(super) fn is_unsynced(&self) -> bool {
        self.load(PARTITION) & UNSYNCED != 0
    }

    pub(super) fn set_unsynced(&self, is_unsynced: bool) {
        self.set_flag(UNSYNCED, is_unsynced);
    }

    /// Whether a segment was synced. Unlike the written end, this holds after a power cut.
    pub(super) fn has_files(&self) -> bool {
        self.load(PARTITION) & HAS_FILES != 0
    }

    pub(super) fn set_has_files(&self, has_files: bool) {
        self.set_flag(HAS_FILES, has_files);
    }

    fn set_flag(&self, flag: u64, is_set: bool) {
        let others = self.load(PARTITION) & !flag;
        self.store(PARTITION, if is_set { others | flag } else { others });
    }

    pub(super) fn scrubbed(&self) -> Scrubbed {
        let until = Offset(self.load(SCRUBBED_UNTIL) as i64);
        Scrubbed { at_ms: self.load(SCRUBBED_MS) as i64, until }
    }

    pub(super) fn set_scrubbed(&self, scrubbed: Scrubbed) {
        self.store(SCRUBBED_MS, scrubbed.at_ms as u64);
        self.store(SCRUBBED_UNTIL, scrubbed.until.0 as u64);
    }

    pub(super) fn restart_scrubbing(&self) {
        let at_ms = clock::wall_clock().as_millis() as i64;
        self.set_scrubbed(Scrubbed { at_ms, until: Offset(0) });
    }

    fn load(&self, word: usize) -> u64 {
        self.manifest.words.load(self.place * ENTRY_WORDS + word)
    }

    fn store(&self, word: usize, value: u64) {
        self.manifest.words.store(self.place * ENTRY_WORDS + word, value);
    }
}

/// It is never zero, and fits no other end: not after a flipped bit, nor between the two stores.
fn epoch_word(LogEnd { epoch, offset }: LogEnd) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let epoch = u64::from(epoch.0 as u32) << 32;
    let mixed = (offset.0 as u64).wrapping_mul(GOLDEN_RATIO) ^ epoch;
    epoch | (mixed.wrapping_mul(GOLDEN_RATIO) >> 32) | 1
}
