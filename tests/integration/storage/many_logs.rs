//! Making and closing logs by the hundred, and what they share.

use std::rc::Rc;

use futures_util::future::join_all;
use kring_log::{
    Disk, Journalled, Log, LogSettings, Manifest, ShardStorage, Shortage, StorageSettings,
    find_logs,
};
use kring_runtime::Piece;
use kring_wire::ids::Offset;

use super::injector::{Fault, Operation};
use super::rig::{Rig, batch_at, files_in, on_shard, storage_on, stored_in};

const LOGS: i32 = 300;

/// Beside the rig's own.
async fn create_many(rig: &Rig) -> Vec<Rc<Log>> {
    rig.log.settled().await.unwrap();
    rig.disk.allow_group_syncs(rig.root.path()).unwrap();
    let create = |index| Log::create(Rc::clone(&rig.storage), stored_in(rig.root.path(), index));
    let logs: Vec<_> = (1..=LOGS).map(create).collect();
    logs.iter().for_each(|log| log.configure(LogSettings::default()));
    join_all(logs.iter().map(|log| log.settled())).await.into_iter().for_each(Result::unwrap);
    logs
}

/// The end of each log that a power cut would leave now, none of which may show a loss.
async fn ends_after_power_cut(rig: &Rig) -> Vec<i64> {
    let (copy, disk) = (
        rig.injector.after_power_cut(rig.root.path()),
        Disk::start(Default::default(), None).unwrap(),
    );
    let (storage, mut ends) = (storage_on(&disk), Vec::new());
    for found in find_logs(&disk, &[Some(copy.path())], |_| true).await.unwrap() {
        let opened = Log::open(Rc::clone(&storage), found.stored, Journalled::default()).await;
        let (log, lost_data) = opened.unwrap();
        assert!(!lost_data && log.failure().is_none());
        ends.push(log.assigned_end().0);
    }
    ends
}

#[test]
fn logs_that_are_made_and_closed_together_survive_a_power_cut() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        let logs = create_many(&rig).await;
        assert_eq!(ends_after_power_cut(&rig).await, [0; LOGS as usize + 1]);

        for offset in 0..2 {
            logs.iter().for_each(|log| log.append(batch_at(offset, 0, 10), 0).unwrap());
        }
        join_all(logs.iter().map(|log| log.close())).await.into_iter().for_each(Result::unwrap);
        assert_eq!(ends_after_power_cut(&rig).await[1..], [2; LOGS as usize]);
    });
}

#[test]
fn a_failed_sync_among_many_fails_its_own_log_only() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        let logs = create_many(&rig).await;
        logs.iter().for_each(|log| log.append(batch_at(0, 0, 10), 0).unwrap());
        rig.injector.inject(Operation::Sync, "t-7/", Fault::Fail(libc::EIO));
        let closed = join_all(logs.iter().map(|log| log.close())).await;
        assert!((1..).zip(closed).filter(|(_, it)| it.is_err()).map(|(index, _)| index).eq([7]));
    });
}

#[test]
fn a_log_that_was_killed_before_its_first_sync_is_synced_by_the_next_start() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.log.settled().await.unwrap();
        let stored = stored_in(rig.root.path(), 1);
        rig.injector.inject(Operation::Sync, "t-1", Fault::Fail(libc::EIO));
        Log::create(Rc::clone(&rig.storage), stored.clone()).settled().await.unwrap_err();
        rig.injector.heal();
        assert_eq!(ends_after_power_cut(&rig).await, [0]);

        Log::open(Rc::clone(&rig.storage), stored, Journalled::default()).await.unwrap();
        assert_eq!(ends_after_power_cut(&rig).await, [0, 0]);
    });
}

#[test]
fn the_oldest_batches_leave_memory_past_the_limit() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        let settings = StorageSettings { tail_bytes: 50_000, ..StorageSettings::default() };
        let storage = Rc::new(ShardStorage::new(rig.disk.clone(), settings));
        let log = Log::create(storage, stored_in(rig.root.path(), 1));
        for offset in 0..20 {
            log.append(batch_at(offset, 0, 10_000), 0).unwrap();
            log.written_behind().await.unwrap();
        }
        let mut in_memory = Vec::new();
        for offset in 0..20 {
            let records = log.read(Offset(offset)..Offset(offset + 1), 0, true, 0).await.unwrap();
            in_memory.extend(matches!(records.pieces[..], [Piece::Memory(_)]).then_some(offset));
        }
        assert_eq!(in_memory, [16, 17, 18, 19]);
    });
}

#[test]
fn a_log_without_its_files_is_not_taken_for_a_new_one_after_a_power_cut() {
    on_shard(async || {
        for (removed, keeps_manifest) in
            [(&["log", "checkpoint"][..], false), (&["log", "checkpoint", "incarnation"], true)]
        {
            let rig = Rig::new(LogSettings { flush_messages: 1, ..LogSettings::default() });
            rig.append(1, 0, 10).await;
            rig.kill().await;
            let copy = rig.injector.after_kill(rig.root.path());
            let files = removed.iter().flat_map(|kind| files_in(&copy.path().join("t-0"), kind));
            files.for_each(|file| std::fs::remove_file(file).unwrap());
            if !keeps_manifest {
                std::fs::remove_file(copy.path().join("kring.manifest")).unwrap();
            }
            let disk = Disk::start(Default::default(), None).unwrap();
            Manifest::open(&disk, copy.path(), "later", false).unwrap();
            let opened =
                Log::open(storage_on(&disk), stored_in(copy.path(), 0), Journalled::default());
            let (log, lost_data) = opened.await.unwrap();
            assert_eq!((lost_data, log.failure().is_some()), (true, keeps_manifest));
        }
    });
}

#[test]
fn reads_go_on_from_memory_when_replies_keep_too_many_files_open() {
    on_shard(async || {
        let rig = Rig::new(LogSettings::default());
        rig.append(1, 0, 600_000).await;
        let read = async |shortage| {
            rig.log.read_or(shortage, Offset(0)..Offset(1), 0, true, 0).await.unwrap()
        };
        let mut replies = Vec::new();
        for (shortage, files) in [(Shortage::CopyEarly, 31), (Shortage::Copy, 64)] {
            while let records = read(shortage).await
                && matches!(records.pieces[..], [Piece::File(_)])
            {
                replies.push(records);
            }
            assert_eq!((replies.len(), read(shortage).await.size), (files, replies[0].size));
        }
        assert_eq!(read(Shortage::Skip).await.size, 0);
    });
}
