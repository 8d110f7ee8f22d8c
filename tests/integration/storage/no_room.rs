//! What a log must manage without writing a byte.

use std::fs;

use kring_log::{LogSettings, Retention};
use kring_wire::ids::Offset;

use super::injector::{Fault, Operation};
use super::rig::{Rig, edit, on_shard, segments_of, up_to};

/// Six committed batches in three segments, after a write that has failed. No checkpoint has been
/// stored since the log was made.
async fn full() -> Rig {
    let rig = Rig::new(segments_of(2000));
    rig.log.settled().await.unwrap();
    rig.injector.inject(Operation::Write, ".checkpoint", Fault::Fail(libc::ENOSPC));
    rig.append(6, 0, 900).await;
    rig.log.raise_high_watermark(Offset(6));
    rig.injector.inject(Operation::Write, "", Fault::Fail(libc::ENOSPC));
    rig.queue(1, 0, 10);
    assert!(rig.log.settled().await.unwrap_err().is_shortage());
    rig
}

#[test]
fn deleting_records_keeps_the_rest_and_never_takes_the_offsets_back() {
    on_shard(async || {
        for start in [2, 4, 6] {
            let mut rig = full().await;
            assert!(rig.log.delete_before(Offset(start)).await.unwrap_err().is_shortage());
            rig.queue(1, 0, 10);
            rig.log.settled().await.unwrap_err();
            rig.log.repair().await.unwrap();
            assert_eq!(rig.offsets().await, (start..6).collect::<Vec<_>>());
            assert!(rig.log.damage().is_none());

            rig.kill().await;
            rig.reopen().await.unwrap();
            assert_eq!((rig.log.start(), rig.log.assigned_end()), (Offset(start), Offset(6)));
        }
    });
}

#[test]
fn the_room_that_retention_makes_goes_to_the_producers_of_the_deleted_batches() {
    on_shard(async || {
        let mut rig = full().await;
        rig.injector.inject(Operation::Change, "0.log", Fault::Hold);
        let make_room = async {
            rig.until_held().await;
            rig.injector.heal();
        };
        let expired = Retention { ms: Some(0), bytes: None };
        tokio::join!(rig.log.enforce(expired, 100), make_room).0.unwrap();
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!((rig.log.start(), rig.last_sequence()), (Offset(6), Some(5)));
        assert!(!rig.lost_data);
    });
}

#[test]
fn a_log_closes_and_opens_with_all_its_records() {
    on_shard(async || {
        let mut rig = full().await;
        rig.log.close().await.unwrap();
        assert_eq!(rig.after_power_cut().await.offsets().await, up_to(6));

        rig.files("checkpoint").iter().try_for_each(fs::remove_file).unwrap();
        edit(&rig.files("log")[2], |file| file.extend([0; 3]));
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(6));
    });
}

#[test]
fn a_log_is_deleted_where_it_cannot_be_renamed() {
    on_shard(async || {
        let rig = full().await;
        // The first fault that matches applies, so only the directory itself fails.
        rig.injector.inject(Operation::Change, "/t-0/", Fault::Shorten(0));
        rig.injector.inject(Operation::Change, "/t-0", Fault::Fail(libc::ENOSPC));
        rig.log.delete().await.unwrap();
        rig.storage.close_journals(&[]).await;
        let left = fs::read_dir(rig.root.path()).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["kring.manifest"]);
    });
}

#[test]
fn a_shortage_does_not_roll_back_what_an_earlier_run_acknowledged() {
    on_shard(async || {
        let mut rig = Rig::new(LogSettings { flush_messages: 1, ..LogSettings::default() });
        rig.append(3, 0, 10).await;
        rig.kill().await;
        rig.injector.inject(Operation::Write, "", Fault::Fail(libc::ENOSPC));
        rig.injector.inject(Operation::Sync, ".log", Fault::Hold);
        rig.reopen().await.unwrap();
        rig.queue(1, 0, 10);
        assert!(rig.log.settled().await.unwrap_err().is_shortage());
        rig.injector.heal();
        rig.log.repair().await.unwrap();
        rig.log.settled().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(3));
    });
}
