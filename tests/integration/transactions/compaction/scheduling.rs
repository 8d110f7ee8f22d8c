//! When a pass is due, and how far it goes.

use kring_log::CompactionPolicy;
use kring_wire::Codec;
use kring_wire::ids::ProducerId;

use super::model::{POLICY, RETENTION_MS, Subject, batches};
use crate::storage::rig::{on_shard, segments_of};

const ONE_BATCH: u64 = 1;

#[test]
fn a_pass_is_due_above_the_dirty_ratio_and_a_restart_remembers_the_last() {
    on_shard(async || {
        let policy = CompactionPolicy { min_dirty_ratio: 0.5, ..POLICY };
        let mut subject = Subject::new(ONE_BATCH);
        subject.put(0..4);
        assert!(subject.is_due(policy).await);
        subject.compact(policy).await;
        subject.rig.kill().await;
        subject.rig.reopen().await.unwrap();
        subject.put(4..7);
        assert!(!subject.is_due(policy).await);
        subject.put([7]);
        assert!(subject.is_due(policy).await);
    });
}

#[test]
fn records_within_the_minimum_lag_stay_and_replace_nothing() {
    on_shard(async || {
        let policy = CompactionPolicy { min_lag_ms: 100, ..POLICY };
        let mut subject = Subject::new(ONE_BATCH);
        subject.put([0, 0]);
        subject.model.now_ms += 100;
        subject.put([0, 0, 1]);
        subject.model.now_ms += 99;
        subject.compact(policy).await;
        assert_eq!(subject.offsets().await, [1, 2, 3, 4]);
        assert!(!subject.is_due(policy).await);
        subject.model.now_ms += 1;
        subject.compact(policy).await;
        assert_eq!(subject.offsets().await, [3, 4]);
    });
}

#[test]
fn the_maximum_lag_reaches_an_idle_active_segment_despite_timestamps_in_the_future() {
    on_shard(async || {
        let policy =
            CompactionPolicy { min_lag_ms: 10, max_lag_ms: 100, min_dirty_ratio: 1.0, ..POLICY };
        let mut subject = Subject::new(1 << 20);
        subject.clock_skew_ms = 1_000_000;
        subject.put([0, 0]);
        subject.model.now_ms += 100;
        assert!(!subject.is_due(policy).await);
        subject.model.now_ms += 1;
        assert!(subject.is_due(policy).await);
        subject.compact(policy).await;
        assert_eq!(subject.offsets().await, [1]);
    });
}

#[test]
fn an_idle_log_loses_its_tombstones_but_not_while_a_replica_is_behind() {
    on_shard(async || {
        let mut subject = Subject::new(ONE_BATCH);
        subject.write(None, &[(0, true), (0, false)], Codec::Gzip);
        subject.put([1]);
        subject.compact(POLICY).await;
        subject.model.now_ms += RETENTION_MS - 1;
        assert!(!subject.is_due(POLICY).await);

        subject.model.now_ms += 1;
        let degraded = CompactionPolicy { keeps_deletions: true, ..POLICY };
        assert!(!subject.is_due(degraded).await);
        subject.compact(degraded).await;
        assert_eq!(subject.offsets().await, [1, 2]);

        assert!(subject.is_due(POLICY).await);
        subject.compact(POLICY).await;
        assert_eq!(subject.offsets().await, [2]);
        let last = batches(&subject.rig.log).await[0].header;
        assert_eq!((last.record_count, last.last_offset().0), (0, 1), "the last batch stays");
    });
}

#[test]
fn a_pass_stops_before_an_open_transaction() {
    on_shard(async || {
        let mut subject = Subject::new(ONE_BATCH);
        subject.put([0, 0]);
        subject.write(Some(ProducerId(1)), &[(1, true)], Codec::None);
        subject.put([0, 2]);
        subject.compact(POLICY).await;
        assert_eq!(subject.rig.offsets().await, [1, 2, 3, 4]);
    });
}

#[test]
fn small_segments_become_one_unless_that_would_put_off_their_expiry() {
    on_shard(async || {
        for (retention_ms, files) in [(None, 2), (Some(250), 3)] {
            let mut subject = Subject::new(ONE_BATCH);
            for key in 0..7 {
                subject.put([key]);
                subject.model.now_ms += 100;
            }
            subject.rig.log.configure(segments_of(1 << 20));
            subject.compact(CompactionPolicy { retention_ms, ..POLICY }).await;
            assert_eq!(subject.rig.files("log").len(), files);
            assert_eq!(subject.offsets().await, Vec::from_iter(0..7));
        }
    });
}

#[test]
fn the_first_batch_of_a_leader_epoch_stays_for_new_replicas() {
    on_shard(async || {
        let mut subject = Subject::new(ONE_BATCH);
        subject.put([1]);
        subject.epoch = subject.epoch.next();
        subject.put([0, 0, 0, 2]);
        subject.compact(POLICY).await;
        assert_eq!(subject.offsets().await, [0, 3, 4]);
        assert_eq!(subject.rig.offsets().await, [0, 1, 3, 4]);
        subject.check_new_replica().await;
    });
}
