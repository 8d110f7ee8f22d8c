//! Moves between log directories: beside everything else that a log does, and through crashes.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::join;
use kring_log::{
    DirectoryError, Disk, FutureLog, Log, LogSettings, MoveError, StorageError, compact, find_logs,
};
use kring_wire::Batch;
use kring_wire::ids::Offset;

use super::injector::{Fault, Operation};
use super::rig::{Rig, on_shard, segments_of, up_to};
use crate::transactions::compaction::model::{POLICY, Subject};

const DESTINATION: &str = "/other/";

/// A second log directory, inside the rig's own so that crash points have both.
pub fn other(rig: &Rig) -> PathBuf {
    let path = rig.root.path().join("other");
    fs::create_dir_all(&path).unwrap();
    path
}

pub async fn take_over(future: &mut FutureLog<'_>) -> Result<(), MoveError> {
    let switchover = future.take_over(|| ()).await?.expect("the log is ready");
    switchover.delete_original().await.unwrap();
    switchover.finish().await.map_err(MoveError::Copy)
}

pub async fn batches(log: &Log) -> Vec<Batch> {
    let (mut all, mut next) = (Vec::new(), log.start());
    while let batches = log.read_batches(next..Offset(i64::MAX), usize::MAX).await.unwrap()
        && let Some(last) = batches.last()
    {
        next = last.header.next_offset();
        all.extend(batches);
    }
    all
}

fn names(directory: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    fs::read_dir(directory).into_iter().flatten().flatten().map(name).collect()
}

#[test]
fn a_copy_follows_appends_cuts_retention_and_compaction() {
    on_shard(async || {
        for seed in 0..6 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut subject = Subject::new(400);
            let log = Rc::clone(&subject.rig.log);
            let mut future = FutureLog::create(&log, &other(&subject.rig)).await.unwrap();
            for _ in 0..40 {
                let between = |share: f64| {
                    log.start() + ((log.readable_end() - log.start()) as f64 * share) as i64
                };
                let (step, share, bytes) = (random.u8(..12), random.f64(), random.u64(..1500));
                let change = async {
                    match step {
                        0 => log.truncate(between(0.5 + share / 2.0)).await.unwrap(),
                        1 => log.delete_before(between(share / 2.0)).await.unwrap(),
                        2 | 3 => compact(&log, POLICY, 5000).await.unwrap(),
                        4 => log.checkpoint().await.unwrap(),
                        _ => subject.put((0..4).map(|_| random.u8(..12))),
                    }
                };
                join(future.copy(bytes), change).await.0.unwrap();
                subject.commit().await;
            }
            let (start, expected) = (log.start(), batches(&log).await);
            take_over(&mut future).await.unwrap();
            assert_eq!(log.stored().log_directory(), other(&subject.rig));
            assert_eq!(batches(&log).await, expected, "seed {seed}");

            let survivor = subject.rig.after_power_cut().await;
            assert_eq!((survivor.log.start(), survivor.lost_data), (start, false), "seed {seed}");
            assert_eq!(batches(&survivor.log).await, expected, "seed {seed}");
        }
    });
}

#[test]
fn a_crash_at_any_step_leaves_one_whole_log() {
    on_shard(async || {
        let settings = LogSettings { flush_messages: 1, ..segments_of(400) };
        let rig = Rig::new(settings);
        let destination = other(&rig);
        rig.append(5, 0, 100).await;
        rig.log.checkpoint().await.unwrap();
        rig.injector.record_crash_points(rig.root.path());
        let mut future = FutureLog::create(&rig.log, &destination).await.unwrap();
        future.copy(500).await.unwrap();
        take_over(&mut future).await.unwrap();

        let mut seen = Vec::new();
        for point in rig.injector.crash_points() {
            let directories = [point.path().to_owned(), point.path().join("other")];
            let copies = || directories.iter().filter(|it| it.join("t-0").exists()).count();
            let copies_before = copies();
            let survivor = Rig::open(point, settings).await;
            assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(5), false));
            assert_eq!(survivor.last_sequence(), Some(4));
            assert_eq!(copies(), 1);
            assert!(!names(&directories[1]).iter().any(|name| name.ends_with("-future")));
            assert!(!survivor.log.stored().path.join("supersedes").exists());
            seen.push((copies_before, survivor.log.stored().log_directory() == directories[1]));
        }
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen, [(1, false), (1, true), (2, true)], "before, after and amid the commit");
    });
}

#[test]
fn appends_wait_until_the_original_is_gone_and_reads_do_not() {
    on_shard(async || {
        let rig = Rig::new(segments_of(400));
        rig.append(3, 0, 100).await;
        let mut future = FutureLog::create(&rig.log, &other(&rig)).await.unwrap();
        let switchover = future.take_over(|| rig.queue(2, 0, 100)).await.unwrap().unwrap();
        rig.queue(2, 0, 100);
        rig.pause().await;
        assert_eq!(rig.offsets().await, up_to(3));

        switchover.delete_original().await.unwrap();
        switchover.finish().await.unwrap();
        rig.log.settled().await.unwrap();
        rig.log.checkpoint().await.unwrap();
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(7));
    });
}

#[test]
fn a_log_leaves_a_full_disk_without_being_copied_twice() {
    on_shard(async || {
        let rig = Rig::new(segments_of(400));
        rig.append(5, 0, 100).await;
        let mut future = FutureLog::create(&rig.log, &other(&rig)).await.unwrap();
        let full = rig.log.stored().path.display().to_string();
        rig.injector.inject(Operation::Write, &full, Fault::Fail(libc::ENOSPC));
        for _ in 0..2 {
            rig.log.repair().await.unwrap();
            rig.queue(1, 0, 20_000);
            assert!(rig.log.settled().await.unwrap_err().is_shortage());
            assert!(future.copy(u64::MAX).await.unwrap().is_caught_up);
        }
        take_over(&mut future).await.unwrap();
        assert_eq!(future.bytes_written(), rig.log.size_bytes());

        rig.log.repair().await.unwrap();
        rig.append(2, 0, 100).await;
        assert_eq!(rig.offsets().await, up_to(7));
    });
}

#[test]
fn a_failing_destination_leaves_the_log_where_it_is() {
    on_shard(async || {
        for (operation, code) in [(Operation::Write, libc::ENOSPC), (Operation::Sync, libc::EIO)] {
            let rig = Rig::new(segments_of(400));
            rig.append(5, 0, 100).await;
            let mut future = FutureLog::create(&rig.log, &other(&rig)).await.unwrap();
            rig.injector.inject(operation, DESTINATION, Fault::Fail(code));
            assert!(matches!(take_over(&mut future).await, Err(MoveError::Copy(_))));
            future.discard().await.unwrap();
            rig.until(|rig| names(&other(rig)).is_empty()).await;

            rig.append(1, 0, 100).await;
            assert_eq!(rig.log.stored().log_directory(), rig.root.path());
            assert_eq!(rig.offsets().await, up_to(6));
        }
    });
}

#[test]
fn a_commit_whose_sync_fails_stops_the_log_and_loses_nothing() {
    on_shard(async || {
        let rig = Rig::new(LogSettings { flush_messages: 1, ..segments_of(400) });
        let destination = other(&rig);
        rig.append(3, 0, 100).await;
        let mut future = FutureLog::create(&rig.log, &destination).await.unwrap();
        // The first fault that matches applies, so only the log directory itself fails.
        rig.injector.inject(Operation::Sync, DESTINATION, Fault::Shorten(usize::MAX));
        rig.injector.inject(Operation::Sync, "/other", Fault::Fail(libc::EIO));
        let failure = take_over(&mut future).await;
        assert!(matches!(failure, Err(MoveError::Copy(StorageError::Sync { .. }))));
        assert!(rig.log.failure().is_some_and(|failure| failure.is_disk_failure()));
        assert!(rig.root.path().join("t-0").exists() && destination.join("t-0").exists());
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(3));
    });
}

#[test]
fn two_logs_of_one_partition_that_no_move_explains_are_refused_untouched() {
    on_shard(async || {
        let rigs = [(); 2].map(|()| Rig::new(LogSettings::default()));
        for rig in &rigs {
            rig.append(1, 0, 100).await;
        }
        let found = find_logs(
            &Disk::start(Default::default(), None).unwrap(),
            &rigs.each_ref().map(|it| Some(it.root.path())),
            |_| true,
        )
        .await;
        assert!(matches!(found, Err(DirectoryError::DuplicateLog(..))));
        assert!(rigs.iter().all(|rig| rig.files("log").len() == 1));
    });
}

#[test]
fn a_copy_gives_way_to_an_original_that_was_used_while_it_was_away_and_is_kept() {
    on_shard(async || {
        for (original_batches, is_copy_current) in [(5, true), (2, false)] {
            let rigs @ [original, copy] = &[(); 2].map(|()| Rig::new(LogSettings::default()));
            original.append(original_batches, 0, 100).await;
            copy.append(3, 0, 100).await;
            fs::write(copy.log.stored().path.join("supersedes"), "").unwrap();
            let paths = rigs.each_ref().map(|it| Some(it.root.path()));
            let found = find_logs(&copy.disk, &paths, |place| place == 0 || is_copy_current).await;
            assert_eq!(found.unwrap()[0].directory, 0);
            assert_eq!(names(&copy.root.path().join("set-aside")).len(), 1);
        }
    });
}

#[test]
fn the_copy_of_an_empty_log_has_the_checkpoint_that_a_first_write_would_make() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.log.settled().await.unwrap();
        take_over(&mut FutureLog::create(&rig.log, &other(&rig)).await.unwrap()).await.unwrap();
        assert!(names(&rig.log.stored().path).iter().any(|name| name.ends_with(".checkpoint")));
        assert!(!rig.after_power_cut().await.lost_data);
    });
}
