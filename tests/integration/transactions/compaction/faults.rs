//! A pass beside readers, retention, truncation and a failing disk.

use std::fs;

use futures_util::future::join;
use kring_log::{StorageError, compact};
use kring_wire::ids::Offset;

use super::model::{POLICY, Subject};
use crate::storage::injector::{Fault, Operation};
use crate::storage::rig::{edit, on_shard};

/// Three segments of two batches, of which the last is active.
async fn dirty() -> Subject {
    let mut subject = Subject::new(150);
    subject.put([0, 1, 0, 1, 2, 2]);
    subject.prepare_pass().await;
    subject.rig.log.checkpoint().await.unwrap();
    assert_eq!(subject.rig.files("log").len(), 3);
    subject
}

/// Holds a pass at the first sync of a path with `text`, and does `meanwhile`.
async fn interrupt(subject: &Subject, text: &str, meanwhile: impl AsyncFnOnce()) {
    subject.rig.injector.inject(Operation::Sync, text, Fault::Hold);
    let interruption = async {
        subject.rig.until_held().await;
        meanwhile().await;
        subject.rig.injector.heal();
    };
    join(compact(&subject.rig.log, POLICY, subject.model.now_ms), interruption).await.0.unwrap();
    assert!(subject.rig.files("cleaned").is_empty());
}

#[test]
fn readers_do_not_wait_for_the_commit_of_a_pass() {
    on_shard(async || {
        let subject = dirty().await;
        interrupt(&subject, "checkpoint", async || assert_eq!(subject.offsets().await.len(), 6))
            .await;
        assert_eq!(subject.offsets().await, [2, 3, 4, 5]);
    });
}

#[test]
fn a_record_that_truncation_takes_during_a_pass_replaces_nothing() {
    on_shard(async || {
        let mut subject = dirty().await;
        interrupt(&subject, "cleaned", async || subject.rig.log.truncate(Offset(3)).await.unwrap())
            .await;
        subject.model.forget_from(Offset(3));
        assert_eq!(subject.offsets().await, [0, 1, 2]);
    });
}

#[test]
fn records_written_after_a_truncation_count_as_dirty() {
    on_shard(async || {
        let mut subject = Subject::new(150);
        subject.put(0..6);
        subject.compact(POLICY).await;
        subject.rig.log.truncate(Offset(1)).await.unwrap();
        subject.model.forget_from(Offset(1));
        subject.put([0, 0, 9]);
        subject.compact(POLICY).await;
        assert_eq!(subject.offsets().await, [2, 3]);
    });
}

#[test]
fn a_pass_does_not_bring_back_what_retention_deletes_under_it() {
    on_shard(async || {
        let mut subject = dirty().await;
        interrupt(&subject, "cleaned", async || {
            subject.rig.log.delete_before(Offset(3)).await.unwrap()
        })
        .await;
        subject.compact(POLICY).await;
        subject.rig.kill().await;
        subject.rig.reopen().await.unwrap();
        assert_eq!((subject.offsets().await, subject.rig.files("log").len()), (vec![3, 4, 5], 2));
    });
}

#[test]
fn a_full_disk_fails_the_pass_and_not_the_log() {
    on_shard(async || {
        let mut subject = dirty().await;
        subject.rig.injector.inject(
            Operation::Write,
            "cleaned",
            Fault::FailAfter(10, libc::ENOSPC),
        );
        let error = compact(&subject.rig.log, POLICY, subject.model.now_ms).await.unwrap_err();
        assert!(error.is_shortage() && subject.rig.files("cleaned").is_empty(), "{error}");
        subject.put([0]);
        subject.rig.injector.heal();
        subject.compact(POLICY).await;
        assert_eq!(subject.offsets().await, [2, 3, 5, 6]);
    });
}

#[test]
fn a_full_disk_at_the_commit_is_repaired() {
    on_shard(async || {
        let mut subject = dirty().await;
        subject.rig.injector.inject(Operation::Write, "checkpoint", Fault::Fail(libc::ENOSPC));
        compact(&subject.rig.log, POLICY, subject.model.now_ms).await.unwrap_err();
        subject.rig.injector.heal();
        subject.rig.log.repair().await.unwrap();
        assert_eq!(subject.offsets().await.len(), 6);
        subject.compact(POLICY).await;
        // A repair rolls the log, so this pass covers the third segment too.
        assert_eq!(subject.offsets().await, [2, 3, 5]);
    });
}

#[test]
fn a_failed_sync_fails_the_log() {
    on_shard(async || {
        let subject = dirty().await;
        subject.rig.injector.inject(Operation::Sync, "cleaned", Fault::Fail(libc::EIO));
        compact(&subject.rig.log, POLICY, subject.model.now_ms).await.unwrap_err();
        assert!(matches!(subject.rig.log.failure(), Some(StorageError::Sync { .. })));
    });
}

#[test]
fn a_damaged_batch_is_reported_and_nothing_is_rewritten() {
    on_shard(async || {
        let mut subject = dirty().await;
        subject.rig.kill().await;
        subject.rig.reopen().await.unwrap();
        subject.commit().await;
        edit(&subject.rig.files("log")[1], |bytes| bytes[65] ^= 1);
        let contents = |subject: &Subject| {
            subject.rig.files("log").iter().flat_map(fs::read).collect::<Vec<_>>()
        };
        let before = contents(&subject);
        let error = compact(&subject.rig.log, POLICY, subject.model.now_ms).await.unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
        assert_eq!(contents(&subject), before);
    });
}
