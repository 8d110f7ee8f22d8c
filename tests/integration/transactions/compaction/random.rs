//! Seeded histories of writes, transactions, passes and crashes.

use std::ops::Range;

use fastrand::Rng;
use kring_log::CompactionPolicy;
use kring_wire::Codec;
use kring_wire::ids::ProducerId;

use super::model::{POLICY, RETENTION_MS, Subject, batches};
use crate::storage::rig::{Rig, on_shard};

const PRODUCERS: Range<i64> = 1..4;
const KEYS: u8 = 10;

fn write(subject: &mut Subject, rng: &mut Rng) {
    let producer = ProducerId(rng.i64(PRODUCERS));
    let entries: Vec<_> = (0..rng.u8(1..6)).map(|_| (rng.u8(..KEYS), rng.u8(..4) > 0)).collect();
    let codec = if rng.u8(..8) == 0 { Codec::Snappy } else { Codec::None };
    match rng.u8(..10) {
        0..3 => subject.write(None, &entries, codec),
        3..6 => subject.write(Some(producer), &entries, codec),
        _ => subject.end(producer, rng.bool()),
    }
}

/// A table of a few keys makes a pass stop in the middle of a batch.
fn any_policy(rng: &mut Rng) -> CompactionPolicy {
    let key_table_bytes = if rng.bool() { rng.usize(..300) } else { POLICY.key_table_bytes };
    CompactionPolicy { key_table_bytes, keeps_deletions: rng.u8(..8) == 0, ..POLICY }
}

async fn live(subject: &mut Subject, rng: &mut Rng, steps: usize) {
    for _ in 0..steps {
        match rng.u8(..100) {
            0..10 => subject.compact(any_policy(rng)).await,
            10..16 => subject.model.now_ms += rng.i64(0..2 * RETENTION_MS),
            16 => {
                subject.rig.kill().await;
                subject.rig.reopen().await.unwrap();
            }
            _ => {
                write(subject, rng);
                continue;
            }
        }
        subject.check().await;
    }
}

/// Left alone, a log shrinks to one record for each key, and then needs no more passes.
async fn check_convergence(subject: &mut Subject, policy: CompactionPolicy) {
    PRODUCERS.for_each(|id| subject.end(ProducerId(id), true));
    subject.put([KEYS]);
    subject.rig.log.expire_producers(i64::MAX);
    for passes in 0.. {
        assert!(passes < 100, "the passes never end");
        subject.model.now_ms += RETENTION_MS;
        if !subject.is_due(CompactionPolicy { max_lag_ms: 1, ..policy }).await {
            break;
        }
        subject.compact(policy).await;
    }
    assert_eq!(subject.check().await.len(), subject.model.live_keys());
    let left = batches(&subject.rig.log).await;
    let markers = left.iter().filter(|batch| batch.header.is_control()).count();
    let transactional = left.iter().filter(|batch| batch.header.is_transactional()).count();
    assert!(markers <= transactional - markers, "a marker is left without records");
    assert!(left.iter().all(|batch| batch.header.record_count > 0));
    let log = &subject.rig.log;
    assert_eq!(log.producers().aborted_within(log.start(), log.assigned_end()), []);
}

#[test]
fn compaction_never_changes_what_a_log_says() {
    on_shard(async || {
        for seed in 0..12 {
            println!("seed {seed}");
            let mut rng = Rng::with_seed(seed);
            let mut subject = Subject::new(rng.u64(500..3000));
            live(&mut subject, &mut rng, 100).await;
            subject.commit().await;
            subject.check_new_replica().await;
            let policy = CompactionPolicy { key_table_bytes: 300, ..POLICY };
            check_convergence(&mut subject, policy).await;
            subject.check_new_replica().await;
        }
    });
}

#[test]
fn a_crash_at_any_point_of_a_pass_changes_nothing_that_the_log_says() {
    on_shard(async || {
        for seed in 0..2 {
            let mut rng = Rng::with_seed(seed);
            let mut subject = Subject::new(1200);
            live(&mut subject, &mut rng, 30).await;
            (0..20).for_each(|_| write(&mut subject, &mut rng));
            subject.model.now_ms += RETENTION_MS;
            subject.rig.log.checkpoint().await.unwrap();
            let checkpointed = subject.rig.log.assigned_end();
            subject.put([0]);

            subject.rig.injector.record_crash_points(subject.rig.root.path());
            subject.compact(POLICY).await;
            let crashes = subject.rig.injector.crash_points();
            assert!(crashes.len() > 20);
            for (point, root) in crashes.into_iter().enumerate() {
                println!("seed {seed}, crash {point}");
                let rig = Rig::open(root, subject.settings).await;
                assert!(!rig.lost_data && rig.log.assigned_end() >= checkpointed);
                assert!(rig.files("cleaned").is_empty());
                let mut recovered = Subject { rig, model: subject.model.clone(), ..subject };
                // A follower cuts its tail before anything else, which needs an earlier checkpoint.
                recovered.rig.log.truncate(checkpointed).await.unwrap();
                recovered.model.forget_from(checkpointed);
                recovered.check().await;
            }
        }
    });
}
