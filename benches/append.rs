//! Appending to one log through io_uring, from the batch to its stable end.

use std::rc::Rc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use kring::ids::{PartitionId, TopicId};
use kring::protocol::{Batch, BatchBuilder};
use kring::runtime;
use kring::storage::{Disk, Log, LogSettings, Retention, ShardStorage, StoredLog};

/// The record's size, and how many batches arrive together and so share a write.
const SHAPES: [(usize, u64); 4] = [(100, 1), (100, 16), (128 << 10, 1), (128 << 10, 5)];
const SEGMENT_BYTES: u64 = 256 << 20;

fn append(criterion: &mut Criterion) {
    let disk = Disk::start(None).unwrap();
    let mut group = criterion.benchmark_group("append");
    for (size, together) in SHAPES {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(&vec![7; size]));
        let batch = builder.finish();
        group.throughput(Throughput::Bytes(batch.header.size as u64 * together));
        group.bench_function(BenchmarkId::new(format!("{size} bytes"), together), |bencher| {
            bencher.iter_custom(|rounds| {
                let (disk, batch) = (disk.clone(), batch.clone());
                let run = move || time_appends(disk, batch, together, rounds);
                runtime::start_executor("bench".into(), None, run).unwrap().join().unwrap().unwrap()
            });
        });
    }
    group.finish();
}

async fn time_appends(disk: Disk, mut batch: Batch, together: u64, rounds: u64) -> Duration {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let id = PartitionId { topic: TopicId::random(), index: 0 };
    let storage = Rc::new(ShardStorage::new(disk, 16, true));
    let log = Log::create(storage, StoredLog::new(directory.path(), "bench".into(), id));
    log.configure(LogSettings { segment_bytes: SEGMENT_BYTES, ..LogSettings::default() });
    log.settled().await.unwrap();

    let mut spent = Duration::ZERO;
    for _ in 0..rounds {
        let started = Instant::now();
        for _ in 0..together {
            batch.header.base_offset = log.assigned_end();
            log.append(batch.clone(), 0).unwrap();
        }
        log.settled().await.unwrap();
        spent += started.elapsed();

        log.raise_high_watermark(log.stable_end());
        log.enforce(Retention { bytes: Some(SEGMENT_BYTES), ms: None }, 0).await.unwrap();
    }
    log.close().await.unwrap();
    spent
}

criterion_group!(benches, append);
criterion_main!(benches);
