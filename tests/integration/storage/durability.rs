//! The orderings that keep acknowledged records safe, each against a disk that misbehaves.

use std::fs;

use kring_log::{LogSettings, Retention, StorageError};
use kring_runtime::Piece;
use kring_wire::ids::{LeaderEpoch, Offset};

use super::injector::{Fault, Operation};
use super::rig::{Rig, batch_at, on_shard, segments_of, up_to};

const SEGMENT: &str = ".log";

fn flushing_every(flush_messages: i64) -> LogSettings {
    LogSettings { flush_messages, segment_bytes: 2000, ..LogSettings::default() }
}

#[test]
fn a_batch_is_not_readable_until_it_is_written_and_those_behind_it_share_a_write() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.injector.inject(Operation::Write, SEGMENT, Fault::Hold);
        rig.queue(1, 0, 10);
        rig.until_held().await;
        rig.queue(50, 0, 10);
        assert_eq!((rig.log.assigned_end(), rig.log.readable_end()), (Offset(51), Offset(0)));
        assert_eq!(rig.offsets().await, up_to(0));

        rig.injector.heal();
        rig.log.written_behind().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(51));
        assert_eq!(rig.injector.count(Operation::Write, SEGMENT), 2);
    });
}

#[test]
fn with_a_flush_for_every_message_only_what_is_synced_is_readable() {
    on_shard(async || {
        let rig = Rig::new(LogSettings { flush_messages: 1, ..LogSettings::default() });
        rig.injector.inject(Operation::Sync, SEGMENT, Fault::Hold);
        rig.queue(1, 0, 10);
        rig.until_held().await;
        rig.queue(50, 0, 10);
        rig.until(|rig| rig.log.size_bytes() == 51 * batch_at(0, 0, 10).header.size as u64).await;
        assert_eq!(rig.offsets().await, up_to(0));

        rig.injector.heal();
        rig.log.settled().await.unwrap();
        assert_eq!(rig.injector.count(Operation::Sync, SEGMENT), 2, "one sync serves all who wait");
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(51));
    });
}

#[test]
fn a_power_cut_takes_nothing_that_was_flushed_in_any_segment() {
    on_shard(async || {
        let rig = Rig::new(flushing_every(1));
        // Without checkpoints nothing else syncs the directory.
        rig.injector.inject(Operation::Write, "index", Fault::Fail(libc::ENOSPC));
        for end in 1..=8 {
            rig.append(1, 0, 700).await;
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(end));
        }
    });
}

#[test]
fn a_flush_interval_bounds_what_a_power_cut_takes() {
    on_shard(async || {
        let rig = Rig::new(flushing_every(3));
        for end in 1..=7 {
            rig.append(1, 0, 10).await;
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(end / 3 * 3));
        }
    });
}

#[test]
fn what_a_killed_process_left_unsynced_is_synced_before_it_counts_as_flushed() {
    on_shard(async || {
        let mut rig = Rig::new(flushing_every(1));
        rig.log.configure(LogSettings::default());
        rig.append(3, 0, 10).await;
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!(rig.log.readable_end(), Offset(0));
        rig.log.settled().await.unwrap();
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(3));
    });
}

#[test]
fn short_writes_are_finished() {
    on_shard(async || {
        let mut rig = Rig::new(LogSettings::default());
        rig.injector.inject(Operation::Write, SEGMENT, Fault::Shorten(777));
        rig.queue(20, 0, 100);
        rig.append(1, 0, 20_000).await;
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(21));
    });
}

#[test]
fn a_failed_write_fails_all_behind_it_and_is_rolled_back() {
    on_shard(async || {
        let mut rig = Rig::new(segments_of(2000));
        rig.append(3, 0, 100).await;
        rig.injector.inject(Operation::Write, SEGMENT, Fault::FailAfter(400, libc::ENOSPC));
        rig.queue(30, 1, 100);
        assert!(rig.log.settled().await.unwrap_err().is_shortage());
        rig.log.append(batch_at(33, 1, 100), 0).unwrap_err();
        assert_eq!(rig.offsets().await, up_to(3), "reads go on");

        rig.log.repair().await.unwrap();
        assert_eq!(rig.log.assigned_end(), Offset(3));
        assert_eq!((rig.last_sequence(), rig.log.last_epoch()), (Some(2), LeaderEpoch(0)));
        rig.injector.heal();
        rig.append(2, 2, 50).await;
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(5));
    });
}

#[test]
fn retention_frees_a_full_disk() {
    on_shard(async || {
        let rig = Rig::new(segments_of(2000));
        rig.append(6, 0, 900).await;
        rig.log.raise_high_watermark(Offset(6));
        rig.injector.inject(Operation::Write, "", Fault::Fail(libc::ENOSPC));
        let by_size = Retention { bytes: Some(1000), ms: None };
        assert!(rig.log.enforce(by_size, 0).await.unwrap_err().is_shortage());
        assert_eq!(rig.files("log").len(), 1);
        rig.injector.heal();
        rig.append(1, 0, 900).await;
        assert_eq!(rig.offsets().await, [4, 5, 6]);
    });
}

#[test]
fn after_a_failed_sync_no_later_one_is_trusted() {
    on_shard(async || {
        let rig = Rig::new(flushing_every(1));
        rig.injector.inject(Operation::Sync, SEGMENT, Fault::Fail(libc::ENOSPC));
        rig.queue(1, 0, 10);
        assert!(rig.log.settled().await.unwrap_err().is_disk_failure());
        rig.injector.heal();
        assert!(matches!(rig.log.repair().await, Err(StorageError::Sync { .. })));
        assert!(matches!(rig.log.close().await, Err(StorageError::Sync { .. })));
        assert_eq!(rig.log.readable_end(), Offset(0));
    });
}

#[test]
fn a_truncation_waits_for_the_write_in_flight() {
    on_shard(async || {
        for (files, size) in [(SEGMENT, 20_000), (".journal", 10)] {
            let mut rig = Rig::new(LogSettings::default());
            rig.append(5, 0, 10).await;
            rig.injector.inject(Operation::Write, files, Fault::Hold);
            rig.queue(5, 0, size);
            rig.until_held().await;
            let release = async {
                rig.pause().await;
                // A write to the journal need not be waited for, since the cut voids its batches.
                assert!(rig.log.assigned_end() == Offset(10) || files != SEGMENT);
                rig.injector.heal();
            };
            tokio::join!(rig.log.truncate(Offset(2)), release).0.unwrap();
            rig.pause().await;
            rig.kill().await;
            rig.reopen().await.unwrap();
            assert_eq!(rig.offsets().await, up_to(2));
        }
    });
}

#[test]
fn a_checkpoint_claims_only_what_was_there_when_its_sync_began() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.append(5, 0, 10).await;
        rig.injector.inject(Operation::Sync, SEGMENT, Fault::Hold);
        let append_meanwhile = async {
            rig.until_held().await;
            rig.append(5, 0, 10).await;
            rig.injector.heal();
        };
        tokio::join!(rig.log.checkpoint(), append_meanwhile).0.unwrap();
        let survivor = rig.after_power_cut().await;
        assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(5), false));
    });
}

#[test]
fn a_crash_at_any_step_of_a_truncation_leaves_a_whole_log() {
    on_shard(async || {
        let rig = Rig::new(segments_of(2000));
        for epoch in 0..4 {
            rig.append(5, epoch, 500).await;
            rig.log.checkpoint().await.unwrap();
        }
        rig.injector.record_crash_points(rig.root.path());
        rig.log.truncate(Offset(7)).await.unwrap();

        let mut ends = Vec::new();
        for point in rig.injector.crash_points() {
            let survivor = Rig::open(point, segments_of(2000)).await;
            let end = survivor.log.assigned_end().0;
            assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(end), false));
            assert_eq!(survivor.last_sequence(), Some(end as i32 - 1));
            assert_eq!(survivor.log.last_epoch(), LeaderEpoch((end as i32 - 1) / 5));
            ends.push(end);
        }
        assert!(ends.starts_with(&[20, 20]) && ends.ends_with(&[7, 7]), "{ends:?}");
        assert!(ends.iter().all(|&end| end >= 7), "{ends:?}");
    });
}

#[test]
fn a_crash_at_any_step_of_deleting_records_keeps_the_rest_and_the_producers() {
    on_shard(async || {
        let rig = Rig::new(segments_of(2000));
        rig.append(20, 0, 500).await;
        rig.log.checkpoint().await.unwrap();
        rig.log.raise_high_watermark(Offset(20));
        rig.injector.record_crash_points(rig.root.path());
        rig.log.delete_before(Offset(13)).await.unwrap();

        let mut starts = Vec::new();
        for point in rig.injector.crash_points() {
            let survivor = Rig::open(point, segments_of(2000)).await;
            let start = survivor.log.start().0;
            assert_eq!(survivor.offsets().await, (start..20).collect::<Vec<_>>());
            assert_eq!((survivor.last_sequence(), survivor.lost_data), (Some(19), false));
            starts.push(start);
        }
        assert!(starts.starts_with(&[0, 0]) && starts.ends_with(&[13, 13]), "{starts:?}");
    });
}

#[test]
fn a_range_that_was_handed_out_never_shows_later_records() {
    on_shard(async || {
        for cut in [0, 2] {
            let rig = Rig::new(LogSettings::default());
            // Too large to be served from memory.
            rig.append(4, 0, 600_000).await;
            let original = fs::read(&rig.files("log")[0]).unwrap();
            let records = rig.log.read(Offset(2)..Offset(4), usize::MAX, true, 0).await.unwrap();
            let [Piece::File(range)] = &records.pieces[..] else { panic!("{records:?}") };

            rig.log.truncate(Offset(cut)).await.unwrap();
            rig.append(4, 1, 600_000).await;
            if let Ok(bytes) = range.file.read_exact_at(range.position, range.length).await {
                assert!(original.ends_with(&bytes));
            }
            assert_eq!(rig.offsets().await, up_to(cut + 4));
        }
    });
}

#[test]
fn a_log_reopens_after_retention_has_outrun_its_checkpoints() {
    on_shard(async || {
        let mut rig = Rig::new(segments_of(2000));
        rig.append(1, 0, 900).await;
        rig.log.checkpoint().await.unwrap();
        rig.injector.inject(Operation::Write, ".checkpoint", Fault::Fail(libc::ENOSPC));
        rig.append(5, 0, 900).await;
        rig.log.raise_high_watermark(Offset(6));
        rig.log.delete_before(Offset(4)).await.unwrap_err();
        rig.kill().await;
        rig.injector.heal();
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, [4, 5]);
    });
}

#[test]
fn a_sync_asked_for_during_a_truncation_does_not_vouch_for_reused_offsets() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.append(10, 0, 10).await;
        rig.injector.inject(Operation::Sync, SEGMENT, Fault::Hold);
        let sync_meanwhile = async {
            rig.until_held().await;
            rig.log.request_sync();
            rig.pause().await;
            assert_eq!(rig.injector.count(Operation::Sync, SEGMENT), 1);
            rig.injector.heal();
        };
        tokio::join!(rig.log.truncate(Offset(2)), sync_meanwhile).0.unwrap();
        rig.log.configure(flushing_every(1));
        rig.append(3, 1, 10).await;
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(5));
    });
}
