//! Recovery of a log's directory. The input's parts are its files: a byte for the kind, one for the
//! offset in the name, and the contents.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::{LazyLock, mpsc};

use bytes::{Buf, Bytes};
use kring_log::{
    Disk, Journalled, Log, LogSettings, ShardStorage, StorageError, StorageSettings, StoredLog,
};
use kring_runtime as runtime;
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, TopicId};
use kring_wire::{Batch, BatchBuilder, Epochs, Marker};
use uuid::Uuid;

use super::{SEPARATOR, batches, parts, scratch_directory};

const EXTENSIONS: [&str; 6] =
    ["log", "checkpoint", "index", "timeindex", "log.cleaned", "checkpoint.tmp"];
const SEGMENT: usize = 0;
const CHECKPOINT: usize = 1;
/// In the kind: each batch gets the checksum of its bytes.
const SEAL: u8 = 0x80;
const MAX_FILES: usize = 16;

/// By the kind and the offset.
type Files = BTreeMap<(usize, i64), Vec<u8>>;
type Job = Box<dyn FnOnce(Disk) -> std::pin::Pin<Box<dyn Future<Output = ()>>> + Send>;

/// What clients and followers can learn of a log.
#[derive(Debug, PartialEq)]
struct View {
    start: Offset,
    end: Offset,
    epochs: Epochs,
    /// Each with its last sequence and its open transaction.
    producers: Vec<(ProducerId, i32, Option<Offset>)>,
    /// `None` if damage is met under a checkpoint, where recovery does not look.
    batches: Option<Vec<Batch>>,
}

/// Says whether the log was opened with all of its bytes.
pub fn check(input: &[u8]) -> bool {
    let file = |part: &[u8]| {
        let &[kind, offset, ref contents @ ..] = part else { return None };
        let mut contents = contents.to_vec();
        if kind & SEAL != 0 {
            seal_all(&mut contents);
        }
        Some(((usize::from(kind & !SEAL) % EXTENSIONS.len(), offset.into()), contents))
    };
    let files: Files = parts(input).filter_map(file).take(MAX_FILES).collect();
    on_a_shard(async move |disk| {
        let directory = scratch_directory();
        let stored = stored_in(directory.path());
        fs::create_dir(&stored.path).unwrap();
        // A start opens only logs that have this file, which it has read by then.
        fs::write(stored.path.join("partition.metadata"), "").unwrap();
        for ((kind, offset), contents) in &files {
            let name = format!("{offset:020}.{}", EXTENSIONS[*kind]);
            fs::write(stored.path.join(name), contents).unwrap();
        }
        check_directory(&disk, &stored, &files).await
    })
}

fn seal_all(mut segment: &mut [u8]) {
    while let Some(size) = segment.get(8..12).map(|mut length| length.get_u32() as usize + 12)
        && let Some(batch) = segment.split_off_mut(..size)
    {
        batches::seal(batch);
    }
}

async fn check_directory(disk: &Disk, stored: &StoredLog, before: &Files) -> bool {
    let opened = open(disk, stored).await;
    let after = list(&stored.path);
    let log = match opened {
        Ok(log) => log,
        Err(error) => {
            assert!(!error.is_disk_failure(), "damage is taken for a failed disk: {error}");
            assert!(segments(&after).eq(segments(before)), "a log that is refused has changed");
            assert!(open(disk, stored).await.is_err(), "a second start hides this: {error}");
            return false;
        }
    };
    for (name, kept) in segments(&after) {
        assert!(before[name].starts_with(kept), "recovery may only cut a segment");
    }
    let recovered = view(&log).await;
    assert!((recovered.start..=recovered.end).contains(&log.high_watermark()));
    let is_replayed = !before.keys().any(|name| name.0 == CHECKPOINT);
    if is_replayed {
        check_replay(&recovered, before, &after);
    }

    // As after `kill -9`, and then as after a clean stop.
    drop(log);
    let log = open(disk, stored).await.expect("a recovered log opens");
    assert_eq!(view(&log).await, recovered, "a second recovery differs");
    let appended = append(&log, LeaderEpoch(i32::MAX), batch_of(BatchBuilder::new())).await;
    log.close().await.unwrap();
    let log = open(disk, stored).await.expect("a closed log opens");
    assert_eq!(log.assigned_end(), appended.header.next_offset());
    if let Some(mut expected) = recovered.batches.filter(|_| is_replayed) {
        expected.push(appended);
        assert_eq!(view(&log).await.batches, Some(expected));
    }
    segments(&after).eq(segments(before))
}

/// Without a checkpoint every batch is checked, so the log serves exactly what its files hold.
fn check_replay(recovered: &View, before: &Files, after: &Files) {
    let batches = recovered.batches.as_ref().expect("what was replayed can be read");
    let served: Vec<u8> = batches.iter().flat_map(Batch::to_bytes).collect();
    assert!(segments(after).flat_map(|(_, contents)| contents).eq(&served));
    let mut end = recovered.start;
    for batch in batches {
        assert!(batch.header.base_offset >= end, "the offsets do not rise");
        end = batch.header.next_offset();
    }
    assert!(end <= recovered.end);

    let Some((&(_, base), first)) = segments(before).next() else { return };
    let (mut unread, mut end, mut kept) =
        (Bytes::from(first.clone()), Offset(base), batches.iter());
    while let Ok(Some(sound)) = Batch::split_from(&mut unread)
        && sound.header.base_offset == end
        && sound.header.last_offset().0 < i32::MAX.into()
    {
        assert_eq!(kept.next(), Some(&sound), "a batch before any damage is lost");
        end = sound.header.next_offset();
    }
}

fn storage_on(disk: Disk) -> Rc<ShardStorage> {
    let settings = StorageSettings {
        max_open_files: MAX_FILES,
        journal_bytes: 1 << 16,
        reads_memory: false,
        ..Default::default()
    };
    Rc::new(ShardStorage::new(disk, settings))
}

async fn open(disk: &Disk, stored: &StoredLog) -> Result<Rc<Log>, StorageError> {
    let (log, _) =
        Log::open(storage_on(disk.clone()), stored.clone(), Journalled::default()).await?;
    if let Some(failure) = log.failure() {
        return Err(failure);
    }
    log.configure(LogSettings::default());
    log.settled().await?;
    Ok(log)
}

async fn view(log: &Log) -> View {
    let producers = (log.producers().iter())
        .map(|(id, producer)| (id, producer.last_sequence(), producer.open_transaction))
        .collect();
    let (start, end, epochs) = (log.start(), log.assigned_end(), log.epochs().clone());
    View { start, end, epochs, producers, batches: read_all(log).await }
}

async fn read_all(log: &Log) -> Option<Vec<Batch>> {
    let (mut all, mut from, end) = (Vec::new(), log.start(), log.assigned_end());
    while from < end {
        let batches = log.read_batches(from..end, 1 << 20).await.ok()?;
        let Some(last) = batches.last() else { break };
        from = Some(last.header.next_offset()).filter(|&next| next > from)?;
        all.extend(batches);
    }
    Some(all)
}

async fn append(log: &Rc<Log>, epoch: LeaderEpoch, mut batch: Batch) -> Batch {
    (batch.header.base_offset, batch.header.leader_epoch) = (log.assigned_end(), epoch);
    log.append(batch.clone(), 0).unwrap();
    log.written_behind().await.unwrap();
    batch
}

fn batch_of(mut builder: BatchBuilder) -> Batch {
    builder.push(1000, Some(b"a"), Some(b"b"));
    builder.push(1001, None, None);
    builder.finish()
}

fn segments(files: &Files) -> impl Iterator<Item = (&(usize, i64), &Vec<u8>)> {
    files.iter().filter(|(name, contents)| name.0 == SEGMENT && !contents.is_empty())
}

fn list(directory: &Path) -> Files {
    let file = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let (offset, extension) = path.file_name()?.to_str()?.split_once('.')?;
        let kind = EXTENSIONS.iter().position(|known| *known == extension)?;
        Some(((kind, offset.parse().ok()?), fs::read(&path).unwrap()))
    };
    fs::read_dir(directory).unwrap().filter_map(file).collect()
}

fn stored_in(directory: &Path) -> StoredLog {
    StoredLog::new(directory, "t".into(), PartitionId { topic: TopicId(Uuid::max()), index: 0 })
}

/// One executor serves every input, because starting it would cost more than the input does.
fn on_a_shard<T: Send + 'static>(work: impl AsyncFnOnce(Disk) -> T + Send + 'static) -> T {
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let ((sender, jobs), disk) =
            (mpsc::channel::<Job>(), Disk::start(Default::default(), None).unwrap());
        let serve = async move || {
            for job in jobs {
                job(disk.clone()).await;
            }
        };
        runtime::start_executor("shard".into(), Default::default(), serve).unwrap();
        sender
    });
    let (sender, outcome) = mpsc::channel();
    let job: Job = Box::new(|disk| Box::pin(async move { sender.send(work(disk).await).unwrap() }));
    JOBS.send(job).unwrap();
    outcome.recv().expect("the shard has panicked")
}

/// Logs of one segment and of several: as they are written, as a crash leaves them, and without
/// anything but their segments.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for segment_bytes in [1 << 20, 250] {
        let (mut crashed, closed) = on_a_shard(async move |disk| write(disk, segment_bytes).await);
        crashed.extend(segments(&closed).map(|(name, contents)| (*name, contents.clone())));
        let bare = segments(&closed).map(|(name, contents)| (*name, contents.clone())).collect();
        for files in [closed, crashed, bare] {
            for seal in [0, SEAL] {
                let part = |(&(kind, offset), contents): (&(usize, i64), &Vec<u8>)| {
                    let kind = if kind == SEGMENT { seal } else { kind as u8 };
                    [&[kind, offset as u8][..], contents].concat()
                };
                seeds.push(files.iter().map(part).collect::<Vec<_>>().join(SEPARATOR));
            }
        }
    }
    seeds
}

/// Gives the files at a checkpoint within an open transaction, and at the end.
async fn write(disk: Disk, segment_bytes: u64) -> (Files, Files) {
    let directory = scratch_directory();
    let stored = stored_in(directory.path());
    let log = Log::create(storage_on(disk), stored.clone());
    log.configure(LogSettings { segment_bytes, index_interval_bytes: 100, ..Default::default() });
    let (id, epoch) = (ProducerId(7), ProducerEpoch(0));
    let transactional =
        |sequence| BatchBuilder::new().producer(id, epoch, sequence).transactional();
    let marker =
        |committed| Batch::marker_for(id, epoch, Marker { committed, coordinator_epoch: 1 }, 1002);
    for batch in [batch_of(BatchBuilder::new()), batch_of(transactional(0))] {
        append(&log, LeaderEpoch(1), batch).await;
    }
    log.checkpoint().await.unwrap();
    let early = list(&stored.path);
    for batch in
        [marker(false), batch_of(transactional(2)), marker(true), batch_of(transactional(4))]
    {
        append(&log, LeaderEpoch(2), batch).await;
    }
    log.close().await.unwrap();
    (early, list(&stored.path))
}
