//! The journal of a running shard: what it saves, and how it fails.

use std::fs;
use std::rc::Rc;

use kring_log::{FutureLog, Log, LogSettings, StorageError};
use kring_runtime::Piece;
use kring_wire::ids::Offset;

use super::injector::{Fault, Operation};
use super::moves::{other, take_over};
use super::rig::{BOOT_ID, JOURNAL_BYTES, Rig, batch_at, on_shard, segments_of, stored_in, up_to};

pub const JOURNAL: &str = ".journal";
pub const SEGMENT: &str = ".log";

pub fn synced() -> LogSettings {
    LogSettings { flush_messages: 1, ..LogSettings::default() }
}

/// Its first batch, which no journal takes, is in its segment.
pub async fn begun(settings: LogSettings) -> Rig {
    let rig = Rig::new(settings);
    rig.append(1, 0, 10).await;
    rig
}

pub fn batches_in_segments(rig: &Rig) -> usize {
    let size = |path: &_| fs::metadata(path).unwrap().len() as usize;
    rig.files("log").iter().map(size).sum::<usize>() / batch_at(0, 0, 10).header.size
}

#[test]
fn the_batches_of_many_logs_share_one_write_and_one_sync() {
    on_shard(async || {
        let rig = begun(synced()).await;
        let create =
            |index| Log::create(Rc::clone(&rig.storage), stored_in(rig.root.path(), index));
        let logs: Vec<_> = (1..=10).map(create).collect();
        let counts = || {
            [
                (Operation::Write, JOURNAL),
                (Operation::Sync, JOURNAL),
                (Operation::Write, SEGMENT),
                (Operation::Sync, SEGMENT),
            ]
            .map(|(operation, paths)| rig.injector.count(operation, paths))
        };
        let mut before = counts();
        // The first round makes the segments, and the second the journal.
        for offset in 0..3 {
            before = counts();
            for log in &logs {
                log.configure(synced());
                log.append(batch_at(offset, 0, 10), 0).unwrap();
            }
            for log in &logs {
                log.settled().await.unwrap();
            }
        }
        assert_eq!(counts(), [before[0] + 1, before[1] + 1, before[2], before[3]]);
    });
}

#[test]
fn a_batch_is_readable_once_the_journal_has_it_and_reaches_its_segment_later() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.injector.inject(Operation::Write, JOURNAL, Fault::Hold);
        rig.queue(5, 0, 10);
        rig.until_held().await;
        assert_eq!(rig.offsets().await, up_to(1));

        rig.injector.heal();
        rig.log.settled().await.unwrap();
        assert_eq!((rig.offsets().await, batches_in_segments(&rig)), (up_to(6), 1));
        assert_eq!(rig.log.find_timestamp(4, usize::MAX).await.unwrap().unwrap().offset, Offset(4));
        rig.storage.empty_journals().await;
        assert_eq!(
            (batches_in_segments(&rig), rig.injector.count(Operation::Write, SEGMENT)),
            (6, 2)
        );
    });
}

#[test]
fn a_large_batch_is_written_once_and_those_behind_it_wait_for_it() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.injector.inject(Operation::Write, SEGMENT, Fault::Hold);
        rig.queue(1, 0, 20_000);
        rig.until_held().await;
        assert!(rig.journals("journal").is_empty());
        rig.queue(1, 0, 10);
        rig.until(|rig| rig.injector.count(Operation::Write, JOURNAL) == 2).await;
        rig.pause().await;
        assert_eq!(rig.log.readable_end(), Offset(1));

        rig.injector.heal();
        rig.log.settled().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(3));
    });
}

#[test]
fn a_sync_of_the_journal_vouches_for_no_batch_that_it_lacks() {
    type Gap = fn(&Rig);
    let gaps: [Gap; 2] = [|rig| rig.queue(1, 0, 20_000), |rig| rig.queue(1, 0, 10)];
    on_shard(async move || {
        for gap in gaps {
            let rig = begun(synced()).await;
            rig.log.configure(LogSettings::default());
            gap(&rig);
            rig.append(0, 0, 0).await;
            rig.log.configure(LogSettings { flush_messages: 2, ..synced() });
            rig.acknowledge(1, 0, 10).await;
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(3));
        }
    });
}

#[test]
fn the_journal_of_another_shard_vouches_for_nothing_of_the_former() {
    on_shard(async || {
        let rig = begun(synced()).await;
        rig.log.configure(LogSettings { flush_messages: 2, ..synced() });
        rig.acknowledge(1, 0, 10).await;
        let rig = rig.on_another_shard().await;
        rig.acknowledge(1, 0, 10).await;
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(3));
    });
}

#[test]
fn space_is_used_again_only_when_its_batches_are_as_safe_in_their_segments() {
    on_shard(async || {
        for operation in [Operation::Write, Operation::Sync] {
            let rig = begun(synced()).await;
            rig.acknowledge(5, 0, 10).await;
            rig.injector.inject(operation, SEGMENT, Fault::Hold);
            rig.storage.write_behind();
            rig.until_held().await;
            for _ in 0..3 {
                rig.pause().await;
                rig.acknowledge(5, 0, 10).await;
                rig.storage.write_behind();
            }
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(21));

            rig.injector.heal();
            rig.storage.empty_journals().await;
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(21));
        }
    });
}

#[test]
fn a_journal_keeps_to_its_size_lap_after_lap_and_a_full_one_is_bypassed() {
    on_shard(async || {
        let mut rig = begun(LogSettings::default()).await;
        rig.queue(500, 0, 1000);
        let size = |rig: &Rig| {
            rig.journals("journal").first().map_or(0, |it| fs::metadata(it).unwrap().len() as usize)
        };
        rig.until(|rig| size(rig) > JOURNAL_BYTES - 4096).await;
        for _ in 0..10 {
            rig.acknowledge(50, 0, 1000).await;
        }
        assert!(size(&rig) <= JOURNAL_BYTES + 4096);
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!((rig.offsets().await, rig.lost_data), (up_to(1001), false));
    });
}

/// Offsets 1 to 3 are acknowledged, and their segment has no room for them.
async fn without_room(settings: LogSettings) -> Rig {
    let rig = begun(settings).await;
    rig.acknowledge(3, 0, 10).await;
    rig.log.raise_high_watermark(Offset(4));
    rig.injector.inject(Operation::Write, SEGMENT, Fault::FailAfter(100, libc::ENOSPC));
    rig.storage.write_behind();
    rig.until(|rig| rig.log.failure().is_some()).await;
    rig
}

#[test]
fn batches_that_their_segment_has_no_room_for_stay_readable_until_it_has() {
    on_shard(async || {
        let rig = without_room(LogSettings::default()).await;
        assert!(rig.log.append(batch_at(4, 0, 10), 0).unwrap_err().is_shortage());
        assert!(rig.log.repair().await.unwrap_err().is_shortage());
        assert_eq!(rig.offsets().await, up_to(4));
        assert_eq!(rig.log.verify(Offset(2), 1000).await.unwrap(), Offset(4));

        rig.injector.heal();
        rig.log.repair().await.unwrap();
        rig.append(1, 0, 10).await;
        assert_eq!((rig.offsets().await, batches_in_segments(&rig)), (up_to(5), 5));
    });
}

#[test]
fn they_outlast_stops_crashes_and_starts_on_the_full_disk() {
    on_shard(async || {
        for settings in [LogSettings::default(), synced()] {
            let mut rig = without_room(settings).await;
            rig.log.close().await.unwrap();
            assert!(rig.storage.close_journals(&[Rc::clone(&rig.log)]).await.is_empty());
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(4));
            for _ in 0..2 {
                rig.reopen().await.unwrap();
                rig.until(|rig| rig.log.failure().is_some()).await;
                assert_eq!((rig.offsets().await, rig.lost_data), (up_to(4), false));
                rig.kill_at_once().await;
            }
            rig.injector.heal();
            rig.reopen().await.unwrap();
            assert_eq!((batches_in_segments(&rig), rig.journals("kept-journal").len()), (4, 0));
        }
    });
}

#[test]
fn they_move_with_their_log_or_go_with_their_segment() {
    on_shard(async || {
        let rig = without_room(LogSettings::default()).await;
        rig.injector.heal();
        rig.injector.inject(
            Operation::Write,
            &rig.log.stored().path.display().to_string(),
            Fault::Fail(libc::ENOSPC),
        );
        take_over(&mut FutureLog::create(&rig.log, &other(&rig)).await.unwrap()).await.unwrap();
        rig.storage.empty_journals().await;
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(4));

        let rig = without_room(segments_of(1000)).await;
        rig.log.delete_before(Offset(4)).await.unwrap();
        rig.storage.empty_journals().await;
        let survivor =
            Rig::open_in_boot(BOOT_ID, rig.injector.after_kill(rig.root.path()), segments_of(1000))
                .await;
        assert_eq!((survivor.log.start(), survivor.offsets().await), (Offset(4), up_to(0)));
    });
}

#[test]
fn a_journal_without_room_costs_no_batch_and_is_used_again_later() {
    on_shard(async || {
        let mut rig = begun(synced()).await;
        rig.acknowledge(1, 0, 10).await;
        rig.injector.inject(Operation::Write, JOURNAL, Fault::FailAfter(50, libc::ENOSPC));
        rig.acknowledge(2, 0, 10).await;
        rig.acknowledge(1, 0, 10).await;
        assert_eq!(batches_in_segments(&rig), 5);
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(5));

        rig.injector.heal();
        for _ in 0..3 {
            rig.pause().await;
            rig.storage.empty_journals().await;
        }
        rig.acknowledge(1, 0, 10).await;
        assert_eq!(batches_in_segments(&rig), 5);
        let survivor = rig.after_power_cut().await;
        assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(6), false));
        rig.kill().await;
        rig.reopen().await.unwrap();
        rig.log.settled().await.unwrap();
        assert_eq!((rig.offsets().await, rig.lost_data), (up_to(6), false));
    });
}

#[test]
fn a_journal_that_fails_fails_its_logs_and_keeps_what_they_acknowledged() {
    on_shard(async || {
        for operation in [Operation::Write, Operation::Sync] {
            let rig = begun(synced()).await;
            rig.acknowledge(2, 0, 10).await;
            rig.injector.inject(operation, JOURNAL, Fault::Fail(libc::EIO));
            rig.queue(1, 0, 10);
            let error = rig.log.settled().await.unwrap_err();
            assert!(error.is_disk_failure() && error.to_string().contains(JOURNAL), "{error}");
            rig.injector.heal();
            assert!(matches!(
                rig.log.close().await,
                Err(StorageError::Io { .. } | StorageError::Sync { .. })
            ));
            rig.storage.close_journals(&[Rc::clone(&rig.log)]).await;
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(3));
        }
    });
}

#[test]
fn a_failed_sync_for_a_release_is_not_followed_by_an_acknowledgement() {
    on_shard(async || {
        let rig = begun(synced()).await;
        let other = Log::create(Rc::clone(&rig.storage), stored_in(rig.root.path(), 1));
        other.configure(synced());
        other.append(batch_at(0, 0, 10), 0).unwrap();
        other.settled().await.unwrap();
        rig.acknowledge(1, 0, 10).await;
        rig.injector.inject(Operation::Sync, JOURNAL, Fault::Hold);
        rig.storage.write_behind();
        rig.until_held().await;

        other.append(batch_at(1, 0, 10), 0).unwrap();
        rig.pause().await;
        rig.injector.release_into(Fault::FailOnce(libc::EIO));
        assert!(other.settled().await.unwrap_err().is_disk_failure());
        assert_eq!(other.readable_end(), Offset(1));
    });
}

async fn empty_journals_in_time(rig: &Rig) {
    tokio::select! {
        () = rig.storage.empty_journals() => {}
        () = rig.until(|_| false) => {}
    }
}

#[test]
fn a_cut_holds_up_no_release() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.acknowledge(4, 0, 10).await;
        rig.injector.inject(Operation::Change, SEGMENT, Fault::Hold);
        let tick = async {
            rig.until_held().await;
            rig.storage.write_behind();
            rig.pause().await;
            rig.injector.heal();
        };
        tokio::join!(rig.log.truncate(Offset(2)), tick).0.unwrap();
        empty_journals_in_time(&rig).await;
    });
}

#[test]
fn a_log_that_has_moved_holds_up_no_release_of_its_former_journal() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.acknowledge(2, 0, 10).await;
        take_over(&mut FutureLog::create(&rig.log, &other(&rig)).await.unwrap()).await.unwrap();
        rig.acknowledge(2, 0, 10).await;
        empty_journals_in_time(&rig).await;
    });
}

#[test]
fn a_clean_stop_leaves_no_journal() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.acknowledge(2, 0, 10).await;
        assert_eq!(rig.journals("journal").len(), 1);
        rig.log.close().await.unwrap();
        assert!(rig.storage.close_journals(&[Rc::clone(&rig.log)]).await.is_empty());
        assert_eq!((rig.journals("journal").len(), batches_in_segments(&rig)), (0, 3));
    });
}

#[test]
fn memory_that_a_read_has_handed_out_never_shows_later_batches() {
    on_shard(async || {
        let rig = begun(LogSettings::default()).await;
        rig.acknowledge(2, 0, 10).await;
        let records = rig.log.read(Offset(1)..Offset(3), usize::MAX, true, 0).await.unwrap();
        rig.log.truncate(Offset(1)).await.unwrap();
        for _ in 0..4 {
            rig.append(100, 1, 1000).await;
        }
        let [Piece::Memory(bytes)] = &records.pieces[..] else { panic!("{records:?}") };
        assert!(bytes[..] == [1, 2].map(|offset| batch_at(offset, 0, 10).to_bytes()).concat());
    });
}

#[test]
fn a_roll_costs_five_syncs() {
    on_shard(async || {
        let rig = Rig::new(LogSettings { index_interval_bytes: 100, ..segments_of(2000) });
        rig.append(10, 0, 100).await;
        let before = rig.injector.count(Operation::Sync, "");
        rig.append(3, 0, 100).await;
        rig.log.checkpoint().await.unwrap();
        assert_eq!(
            (rig.files("log").len(), rig.injector.count(Operation::Sync, "") - before),
            (2, 5)
        );
    });
}
