//! What a log makes of the files that it finds.

use std::fs;

use kring_log::{LogSettings, Retention, StorageError};
use kring_wire::ids::{LeaderEpoch, Offset};

use super::rig::{Rig, batch_at, edit, on_shard, segments_of, up_to};

const SIZE: usize = 1000;

fn batch_bytes() -> usize {
    batch_at(0, 0, SIZE).header.size
}

async fn stopped_with(batches: usize, settings: LogSettings) -> Rig {
    let rig = Rig::new(settings);
    rig.append(batches, 0, SIZE).await;
    rig.log.close().await.unwrap();
    rig
}

#[test]
fn a_torn_or_zero_filled_tail_is_cut_and_its_file_never_grows_again() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, i64); 3] = [
        (|file| file.truncate(file.len() - 7), 9),
        (|file| file.extend([0; 5000]), 10),
        (|file| file.extend([0; 3]), 10),
    ];
    on_shard(async move || {
        for (damage, end) in damages {
            let mut rig = Rig::new(LogSettings::default());
            rig.append(10, 0, SIZE).await;
            rig.kill().await;
            edit(&rig.files("log")[0], damage);
            rig.reboot();
            rig.reopen().await.unwrap();
            assert!(!rig.lost_data);
            assert_eq!(rig.last_sequence(), Some(end as i32 - 1));

            rig.append(1, 0, SIZE).await;
            assert_eq!(rig.offsets().await, up_to(end + 1));
            assert_eq!(fs::read(&rig.files("log")[0]).unwrap().len(), end as usize * batch_bytes());
        }
    });
}

#[test]
fn recovery_reads_only_what_follows_the_checkpoint() {
    on_shard(async || {
        let mut rig = Rig::new(LogSettings::default());
        rig.append(10, 0, SIZE).await;
        rig.log.checkpoint().await.unwrap();
        rig.append(10, 1, SIZE).await;
        rig.kill().await;
        edit(&rig.files("log")[0], |file| file[..10 * batch_bytes()].fill(0xff));

        rig.reopen().await.unwrap();
        assert_eq!(rig.log.assigned_end(), Offset(20));
        assert_eq!(
            rig.log.epochs().end_of(LeaderEpoch(0), Offset(20)),
            (LeaderEpoch(0), Offset(10))
        );
        let flushed = rig.log.read_batches(Offset(0)..Offset(20), SIZE).await;
        assert!(matches!(flushed, Err(StorageError::Damaged { .. })));
    });
}

#[test]
fn deleted_and_damaged_indexes_are_rebuilt_as_they_were() {
    on_shard(async || {
        let mut rig = stopped_with(100, segments_of(30_000)).await;
        let indexes = [rig.files("index"), rig.files("timeindex")].concat();
        let contents = || indexes.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
        let original = contents();
        assert_eq!(original.iter().filter(|index| !index.is_empty()).count(), 8);

        indexes.iter().try_for_each(fs::remove_file).unwrap();
        rig.reopen().await.unwrap();
        assert_eq!(contents(), original);

        indexes.iter().for_each(|path| edit(path, |index| index[7] ^= 1));
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(100));
        assert_eq!(contents(), original);
    });
}

#[test]
fn a_log_without_its_checkpoints_is_rebuilt_from_its_batches() {
    on_shard(async || {
        let mut rig = stopped_with(100, segments_of(30_000)).await;
        rig.files("checkpoint").iter().try_for_each(fs::remove_file).unwrap();
        rig.reopen().await.unwrap();
        assert_eq!(rig.offsets().await, up_to(100));
        assert_eq!((rig.last_sequence(), rig.lost_data), (Some(99), true));
    });
}

#[test]
fn damage_in_flushed_data_is_never_taken_for_the_end() {
    let damages: [fn(&Rig); 5] = [
        |rig| fs::remove_file(&rig.files("log")[1]).unwrap(),
        |rig| fs::remove_file(&rig.files("log")[3]).unwrap(),
        |rig| edit(&rig.files("log")[3], |file| file.truncate(file.len() - 1)),
        |rig| edit(&rig.files("log")[1], |file| file.truncate(5000)),
        |rig| {
            edit(&rig.files("log")[3], |file| file[500] ^= 1);
            rig.files("checkpoint").iter().try_for_each(fs::remove_file).unwrap();
        },
    ];
    on_shard(async move || {
        for damage in damages {
            let mut rig = stopped_with(100, segments_of(30_000)).await;
            damage(&rig);
            let segments = |rig: &Rig| {
                rig.files("log").iter().map(|it| fs::read(it).unwrap()).collect::<Vec<_>>()
            };
            let before = segments(&rig);
            assert!(matches!(rig.reopen().await, Err(StorageError::Damaged { .. })));
            assert!(segments(&rig) == before, "the files are left as they were");
        }
    });
}

#[test]
fn a_log_without_its_oldest_segment_serves_the_rest_and_counts_as_damaged() {
    on_shard(async || {
        let mut rig = stopped_with(100, segments_of(30_000)).await;
        fs::remove_file(&rig.files("log")[0]).unwrap();
        rig.reopen().await.unwrap();
        assert!(rig.lost_data && rig.log.damage().is_some());
        assert_eq!(rig.offsets().await, (28..100).collect::<Vec<_>>());
    });
}

#[test]
fn what_follows_damage_in_the_unflushed_tail_is_kept_aside() {
    // In a record, in the last batch, and in a length so that the batch looks torn.
    let flips = [(4, 100), (9, 100), (4, 9), (9, 9)];
    on_shard(async move || {
        for (batch, byte) in flips {
            let mut rig = Rig::new(LogSettings::default());
            rig.append(10, 0, SIZE).await;
            rig.kill().await;
            edit(&rig.files("log")[0], |file| file[batch * batch_bytes() + byte] ^= 1);
            rig.reopen().await.unwrap();
            assert_eq!((rig.offsets().await, rig.lost_data), (up_to(batch as i64), true));
            let kept = rig.files(&format!("cut-at-{}", batch * batch_bytes()));
            assert_eq!(fs::read(&kept[0]).unwrap().len(), (10 - batch) * batch_bytes());
        }
    });
}

#[test]
fn a_checkpoint_in_a_newer_format_is_refused() {
    on_shard(async || {
        let mut rig = stopped_with(1, LogSettings::default()).await;
        edit(rig.files("checkpoint").last().unwrap(), |file| file[7] = 2);
        assert!(matches!(rig.reopen().await, Err(StorageError::NewerFormat { version: 2, .. })));
    });
}

#[test]
fn retention_deletes_committed_segments_by_size_and_then_by_age() {
    on_shard(async || {
        let mut rig = Rig::new(segments_of(10 * batch_bytes() as u64));
        rig.append(45, 0, SIZE).await;
        let by_size = Retention { bytes: Some(12 * batch_bytes() as u64), ms: None };
        rig.log.raise_high_watermark(Offset(25));
        rig.log.enforce(by_size, 0).await.unwrap();
        assert_eq!(rig.log.start(), Offset(20));
        rig.log.raise_high_watermark(Offset(45));
        rig.log.enforce(by_size, 0).await.unwrap();
        assert_eq!((rig.log.start(), rig.files("log").len()), (Offset(30), 2));

        // The records' timestamps are later than their arrival at time 0, which is what counts.
        let by_age = Retention { ms: Some(5), bytes: None };
        rig.log.enforce(by_age, 5).await.unwrap();
        assert_eq!(rig.log.start(), Offset(30));
        rig.log.enforce(by_age, 6).await.unwrap();
        rig.kill().await;
        rig.reopen().await.unwrap();
        assert_eq!((rig.log.start(), rig.log.size_bytes()), (Offset(45), 0));
        assert_eq!(rig.last_sequence(), Some(44));
    });
}

#[test]
fn what_was_committed_is_known_after_a_reboot_unless_it_was_cut() {
    on_shard(async || {
        let mut rig = Rig::new(LogSettings { flush_messages: 1, ..LogSettings::default() });
        rig.append(10, 0, SIZE).await;
        rig.log.raise_high_watermark(Offset(8));
        rig.kill().await;
        rig.reboot();
        rig.reopen().await.unwrap();
        assert_eq!(rig.log.committed_end(), Offset(8));

        rig.disk.manifest_of(rig.root.path()).unwrap().sync(&rig.disk).unwrap();
        rig.log.truncate(Offset(3)).await.unwrap();
        rig.append(7, 1, SIZE).await;
        assert_eq!(rig.after_power_cut().await.log.committed_end(), Offset(3));
    });
}
