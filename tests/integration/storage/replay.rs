//! What a start makes of the journals that it finds.

use std::fs;
use std::rc::Rc;

use kring_log::{Disk, FutureLog, Log, LogSettings, Manifest, Replay, StorageError};
use kring_wire::ids::{LeaderEpoch, Offset};

use super::injector::{Fault, Operation};
use super::journal::{SEGMENT, batches_in_segments, begun, synced};
use super::moves::{other, take_over};
use super::rig::{BOOT_ID, Rig, batch_at, edit, files_in, on_shard, stored_in, up_to};

/// Offsets 1 to 4 are in the journal only, each in a frame of its own.
async fn journalled(settings: LogSettings) -> Rig {
    let rig = begun(settings).await;
    for _ in 0..4 {
        rig.acknowledge(1, 0, 10).await;
    }
    rig
}

fn flip_in_frame_of(offset: i64, journal: &mut [u8]) {
    let batch = batch_at(offset, 0, 10).to_bytes();
    let position = journal.windows(batch.len()).position(|it| it == batch).unwrap();
    journal[position] ^= 1;
}

#[test]
fn a_crash_at_any_step_of_a_replay_changes_nothing() {
    on_shard(async || {
        for settings in [LogSettings::default(), synced()] {
            let rig = journalled(settings).await.on_another_shard().await;
            rig.acknowledge(2, 0, 10).await;
            let mut rig = rig.on_another_shard().await;
            rig.acknowledge(1, 0, 10).await;
            rig.acknowledge(2, 0, 10).await;
            rig.kill().await;
            assert!(rig.journals("journal").len() == 3 && batches_in_segments(&rig) < 10);

            rig.injector.record_torn_points(1);
            rig.injector.record_crash_points(rig.root.path());
            rig.reopen().await.unwrap();
            assert_eq!((rig.journals("journal").len(), batches_in_segments(&rig)), (0, 10));
            let points = [false, true].into_iter().cycle().zip(rig.injector.crash_points());
            let torn = rig.injector.torn_points().into_iter().map(|point| (false, point));
            for (is_kill, point) in points.chain(torn) {
                let boot_id = if is_kill { BOOT_ID } else { "later" };
                let survivor = Rig::open_in_boot(boot_id, point, settings).await;
                let end = survivor.log.assigned_end().0;
                assert!(
                    end == 10 || !(is_kill || settings.flush_messages == 1),
                    "it ends at {end}"
                );
                assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(end), false));
            }
        }
    });
}

#[test]
fn a_replay_brings_back_nothing_that_was_cut() {
    on_shard(async || {
        for cut in [1, 3] {
            let mut rig = journalled(synced()).await;
            rig.log.truncate(Offset(cut)).await.unwrap();
            assert_eq!(rig.after_power_cut().await.offsets().await, up_to(cut));
            rig.acknowledge(2, 1, 10).await;
            rig.kill().await;
            rig.reopen().await.unwrap();
            rig.log.settled().await.unwrap();
            assert_eq!((rig.offsets().await, rig.lost_data), (up_to(cut + 2), false));
            assert_eq!(rig.log.epochs().at(Offset(cut)), Some(LeaderEpoch(1)));
        }
    });
}

#[test]
fn a_log_that_is_made_anew_gets_nothing_of_its_predecessor() {
    on_shard(async || {
        let mut rig = journalled(synced()).await;
        rig.log.delete().await.unwrap();
        rig.log = Log::create(Rc::clone(&rig.storage), stored_in(rig.root.path(), 0));
        rig.acknowledge(1, 0, 10).await;
        rig.kill().await;
        rig.reopen().await.unwrap();
        rig.log.settled().await.unwrap();
        assert_eq!((rig.offsets().await, rig.lost_data), (up_to(1), false));
    });
}

#[test]
fn a_log_that_is_cut_in_another_directory_and_comes_back_stays_cut() {
    on_shard(async || {
        let mut rig = journalled(LogSettings::default()).await;
        take_over(&mut FutureLog::create(&rig.log, &other(&rig)).await.unwrap()).await.unwrap();
        rig.log.truncate(Offset(2)).await.unwrap();
        take_over(&mut FutureLog::create(&rig.log, rig.root.path()).await.unwrap()).await.unwrap();
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!((rig.offsets().await, rig.lost_data), (up_to(2), false));
    });
}

#[test]
fn a_released_frame_is_not_replayed() {
    on_shard(async || {
        let mut rig = journalled(LogSettings::default()).await;
        rig.storage.empty_journals().await;
        rig.kill().await;
        let writes = rig.injector.count(Operation::Write, SEGMENT);
        rig.reopen().await.unwrap();
        assert_eq!(rig.injector.count(Operation::Write, SEGMENT), writes);
    });
}

#[test]
fn a_replay_mends_what_a_power_cut_has_made_of_a_write_behind() {
    on_shard(async || {
        let rig = journalled(synced()).await;
        let survivor = rig.injector.after_power_cut(rig.root.path());
        edit(&files_in(&survivor.path().join("t-0"), "log")[0], |file| {
            file.extend([0, 0, 0, 7].repeat(50))
        });
        let survivor = Rig::open(survivor, synced()).await;
        assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(5), false));
    });
}

#[test]
fn a_segment_with_its_size_but_not_its_blocks_loses_nothing_on_a_full_disk() {
    on_shard(async || {
        let mut rig = journalled(synced()).await;
        rig.kill().await;
        edit(&rig.files("log")[0], |file| file.resize(5 * file.len(), 0));
        rig.injector.inject(Operation::Write, SEGMENT, Fault::Fail(libc::ENOSPC));
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(5));
        rig.kill_at_once().await;

        rig.injector.heal();
        rig.reopen().await.unwrap();
        assert_eq!((batches_in_segments(&rig), rig.lost_data), (5, false));
    });
}

#[test]
fn a_kept_journal_goes_when_its_log_is_deleted() {
    on_shard(async || {
        let mut rig = journalled(synced()).await;
        rig.kill().await;
        rig.injector.inject(Operation::Write, SEGMENT, Fault::Fail(libc::ENOSPC));
        rig.reopen().await.unwrap();
        assert_eq!(rig.journals("kept-journal").len(), 1);
        rig.log.delete().await.unwrap();
        Replay::read(rig.root.path(), true).unwrap().finish(&rig.disk, |_| false).unwrap();
        assert_eq!(
            (rig.journals("kept-journal"), rig.journals("orphaned-journal")),
            (vec![], vec![])
        );
    });
}

#[test]
fn a_log_is_not_missed_after_a_crash_in_its_deletion() {
    on_shard(async || {
        let rig = journalled(LogSettings::default()).await;
        rig.log.settled().await.unwrap();
        let expected_after_kill = || {
            let copy = rig.injector.after_kill(rig.root.path());
            let manifest = Manifest::open(
                &Disk::start(Default::default(), None).unwrap(),
                copy.path(),
                BOOT_ID,
                false,
            );
            manifest.unwrap().unwrap().written_ends().len()
        };
        assert_eq!(expected_after_kill(), 1);
        rig.injector.inject(Operation::Sync, "", Fault::Hold);
        let crash = async {
            rig.until_held().await;
            assert_eq!(expected_after_kill(), 0);
            rig.injector.heal();
        };
        tokio::join!(rig.log.delete(), crash).0.unwrap();
    });
}

#[test]
fn damage_in_a_journal_is_a_loss_and_a_torn_last_frame_is_none() {
    on_shard(async || {
        for (offset, is_kill, is_loss) in
            [(2, true, true), (4, true, true), (2, false, true), (4, false, false)]
        {
            let rig = journalled(synced()).await;
            let (copy, boot_id) = match is_kill {
                true => (rig.injector.after_kill(rig.root.path()), BOOT_ID),
                false => (rig.injector.after_power_cut(rig.root.path()), "later"),
            };
            edit(&files_in(copy.path(), "journal")[0], |file| flip_in_frame_of(offset, file));
            let survivor = Rig::open_in_boot(boot_id, copy, synced()).await;
            assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(offset), is_loss));
        }
    });
}

#[test]
fn a_power_cut_that_tears_a_later_lap_is_no_damage() {
    on_shard(async || {
        let rig = journalled(synced()).await;
        rig.storage.empty_journals().await;
        let copy = rig.injector.after_power_cut(rig.root.path());
        edit(&files_in(copy.path(), "journal")[0], |file| flip_in_frame_of(1, file));
        let survivor = Rig::open(copy, synced()).await;
        assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(5), false));
    });
}

#[test]
fn a_journal_that_is_missing_is_a_loss_and_one_without_its_header_is_none() {
    on_shard(async || {
        for is_removed in [true, false] {
            let mut rig = journalled(LogSettings::default()).await;
            rig.kill().await;
            let journal = &rig.journals("journal")[0];
            if is_removed {
                fs::remove_file(journal).unwrap()
            } else {
                edit(journal, |it| it[9] ^= 1)
            }
            rig.reopen().await.unwrap();
            let end = if is_removed { 1 } else { 5 };
            assert_eq!((rig.offsets().await, rig.lost_data), (up_to(end), is_removed));
        }
    });
}

#[test]
fn batches_behind_a_lost_tail_wait_for_it_to_be_put_back_unless_their_offsets_are_used_again() {
    on_shard(async || {
        for is_put_back in [true, false] {
            let mut rig = journalled(LogSettings::default()).await;
            rig.kill().await;
            let segment = rig.files("log").remove(0);
            let original = fs::read(&segment).unwrap();
            edit(&segment, Vec::clear);
            rig.reopen().await.unwrap();
            assert_eq!((rig.offsets().await, rig.lost_data), (up_to(0), true));
            rig.kill().await;
            rig.reopen().await.unwrap();
            match is_put_back {
                true => fs::write(&segment, original).unwrap(),
                false => rig.acknowledge(1, 0, 10).await,
            }
            rig.kill().await;
            rig.reopen().await.unwrap();
            assert_eq!(rig.offsets().await, up_to(if is_put_back { 5 } else { 1 }));
            assert!(rig.journals("kept-journal").is_empty());
        }
    });
}

#[test]
fn a_journal_is_kept_for_a_log_that_is_missing() {
    on_shard(async || {
        let mut rig = journalled(LogSettings::default()).await;
        rig.kill().await;
        for is_listed in [true, false] {
            Replay::read(rig.root.path(), true).unwrap().finish(&rig.disk, |_| is_listed).unwrap();
        }
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(5));
    });
}

#[test]
fn a_journal_in_a_newer_format_is_refused() {
    on_shard(async || {
        let mut rig = journalled(LogSettings::default()).await;
        rig.kill().await;
        edit(&rig.journals("journal")[0], |file| {
            file[4] = 2;
            let checksum = crc_fast::crc32_iscsi(&file[..16]);
            file[16..20].copy_from_slice(&checksum.to_le_bytes());
        });
        assert!(matches!(rig.reopen().await, Err(StorageError::NewerFormat { version: 2, .. })));
    });
}
