//! Seeded histories with a crash before every write, sync, rename, truncation and deletion.
//!
//! Each crash is tried three ways: as `kill -9`, as a power cut that leaves only what was synced,
//! and as one that leaves every name and a part of the unsynced bytes. `KRING_CRASH_SEEDS` says
//! how many histories there are.

use std::collections::HashSet;
use std::rc::Rc;

use fastrand::Rng;
use kring_log::{Disk, FutureLog, Log, LogSettings, compact, find_logs};
use kring_wire::ids::{LeaderEpoch, Offset, ProducerEpoch};
use kring_wire::{Batch, BatchBuilder};
use tempfile::TempDir;

use super::moves::{batches, other, take_over};
use super::rig::{BOOT_ID, PRODUCER, Rig, files_under, on_shard, segments_of, up_to};
use crate::transactions::compaction::model::POLICY;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Append,
    WriteBehind,
    Roll,
    Truncate,
    Compact,
    Move,
    DeleteRecords,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Crash {
    PowerCut,
    Kill,
    TornPowerCut,
}

struct Picture {
    start: Offset,
    end: Offset,
    batches: Vec<Batch>,
}

impl Picture {
    async fn of(log: &Log) -> Self {
        Self { start: log.start(), end: log.assigned_end(), batches: batches(log).await }
    }
}

struct History {
    rig: Rig,
    settings: LogSettings,
    random: Rng,
    epoch: i32,
    /// What a power cut must leave.
    durable: Offset,
}

impl History {
    fn new(seed: u64) -> Self {
        let settings = LogSettings { index_interval_bytes: 100, ..segments_of(400) };
        let rig = Rig::new(settings);
        other(&rig);
        Self { rig, settings, random: Rng::with_seed(seed), epoch: 0, durable: Offset(0) }
    }

    /// Three batches of one record fill a segment. A batch's sequence is its offset.
    async fn append(&mut self, count: usize) {
        let log = &self.rig.log;
        for _ in 0..count {
            let offset = log.assigned_end();
            let mut builder =
                BatchBuilder::new().producer(PRODUCER, ProducerEpoch(0), offset.0 as i32);
            builder.push(0, Some(&[self.random.u8(..4)]), Some(&[self.random.u8(..); 50]));
            let mut batch = builder.finish();
            (batch.header.base_offset, batch.header.leader_epoch) =
                (offset, LeaderEpoch(self.epoch));
            log.append(batch, 0).unwrap();
            log.settled().await.unwrap();
        }
        log.raise_high_watermark(log.assigned_end());
    }

    async fn take(&mut self, step: Step) {
        let log = Rc::clone(&self.rig.log);
        match step {
            Step::Append => self.append(2).await,
            Step::WriteBehind => {
                for _ in 0..2 {
                    self.append(2).await;
                    self.rig.storage.empty_journals().await;
                }
            }
            Step::Roll => {
                self.append(3).await;
                log.checkpoint().await.unwrap();
            }
            // Compacted records are committed, so a cut takes only some of the latest six.
            Step::Truncate => {
                log.truncate(log.assigned_end() + -self.random.i64(1..5)).await.unwrap()
            }
            Step::Compact => compact(&log, POLICY, 5000).await.unwrap(),
            Step::DeleteRecords => {
                let start = self.random.i64(log.start().0 + 1..=log.assigned_end().0);
                log.delete_before(Offset(start)).await.unwrap();
            }
            Step::Move => {
                let mut future = FutureLog::create(&log, &other(&self.rig)).await.unwrap();
                future.copy(self.random.u64(..1000)).await.unwrap();
                take_over(&mut future).await.unwrap();
            }
        }
    }

    async fn crash_throughout(&mut self, step: Step, is_synced: bool) -> usize {
        self.epoch += 1;
        self.settings.flush_messages = if is_synced { 1 } else { i64::MAX };
        self.rig.log.configure(self.settings);
        self.append(4).await;
        self.rig.log.checkpoint().await.unwrap();
        self.durable = self.rig.log.assigned_end();
        // At least one of these is in the journal only, unless a roll has written it behind.
        self.append(2).await;
        if is_synced {
            self.durable = self.rig.log.assigned_end();
        }

        let (before, injector) = (Picture::of(&self.rig.log).await, self.rig.injector.clone());
        injector.record_torn_points(self.random.u64(..));
        injector.record_crash_points(self.rig.root.path());
        self.take(step).await;
        let (points, torn) = (injector.crash_points(), injector.torn_points());
        let (after, count) = (Picture::of(&self.rig.log).await, torn.len());

        let kinds = [Crash::PowerCut, Crash::Kill].into_iter().cycle();
        let whole = kinds.zip(points).enumerate().map(|(place, point)| (place / 2, point));
        let torn = torn.into_iter().map(|root| (Crash::TornPowerCut, root)).enumerate();
        let mut seen = HashSet::new();
        for (place, (crash, root)) in whole.chain(torn) {
            // Many points leave the same files, of which most is asked after a kill and at the end.
            let files = files_under(root.path());
            let is_covered = seen.contains(&(true, files.clone()));
            if (is_covered || !seen.insert((crash == Crash::Kill, files))) && place + 1 < count {
                continue;
            }
            println!("{crash:?} at point {place} of {step:?}");
            let found = self.check(step, crash, root, [&before, &after]).await;
            if place + 1 == count {
                assert_eq!(found.start, after.start, "the step had returned");
                let may_lose = crash != Crash::Kill && !is_synced;
                assert!(found.end == after.end || (found.end < after.end && may_lose));
            }
        }
        count
    }

    async fn check(
        &self,
        step: Step,
        crash: Crash,
        root: TempDir,
        [before, after]: [&Picture; 2],
    ) -> Picture {
        let boot_id = if crash == Crash::Kill { BOOT_ID } else { "later" };
        let survivor = Rig::open_in_boot(boot_id, root, self.settings).await;
        let found = Picture::of(&survivor.log).await;
        assert!(survivor.log.damage().is_none());
        assert!(!survivor.lost_data || crash == Crash::TornPowerCut);
        assert!((before.start..=after.start).contains(&found.start));
        let promised = if crash == Crash::Kill { before.end } else { self.durable };
        assert!(found.end >= promised.min(after.end), "it ends at {}", found.end);

        let known = || before.batches.iter().chain(&after.batches);
        assert!(found.batches.iter().all(|batch| known().any(|it| it == batch)));
        let replaced = if step == Step::Compact { before.batches.len() } else { 0 };
        for batch in known().skip(replaced) {
            let offset = batch.header.base_offset;
            let is_within = (found.start..found.end).contains(&offset);
            let is_found = found.batches.iter().any(|it| it.header.base_offset == offset);
            assert_eq!(is_found, is_within, "offset {offset}");
        }
        assert_eq!(survivor.last_sequence(), Some(found.end.0 as i32 - 1));
        if let Some(last) = found.batches.last() {
            assert_eq!(survivor.log.last_epoch(), last.header.leader_epoch);
        }
        survivor.append(1, self.epoch, 10).await;
        assert_eq!(survivor.offsets().await.len(), found.batches.len() + 1);
        survivor.kill().await;
        found
    }
}

#[test]
fn a_crash_at_any_point_leaves_the_log_as_it_was_or_as_it_was_to_be() {
    let seeds = std::env::var("KRING_CRASH_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    on_shard(async move || {
        for seed in 0..seeds {
            println!("seed {seed}");
            let mut history = History::new(seed);
            let twice = [Step::Append, Step::WriteBehind, Step::Truncate].repeat(2);
            let once = [Step::Roll, Step::Compact, Step::Move, Step::DeleteRecords];
            let parity = [true, false].into_iter().cycle().skip(seed as usize % 2);
            let mut steps: Vec<_> = twice.into_iter().chain(once).zip(parity).collect();
            history.random.shuffle(&mut steps);
            for (step, is_synced) in steps {
                assert!(
                    history.crash_throughout(step, is_synced).await > 1,
                    "{step:?} did nothing"
                );
                // The next start then finds the log in the journals of several shards.
                if history.random.bool() {
                    history.rig = history.rig.on_another_shard().await;
                }
            }
        }
    });
}

#[test]
fn a_crash_while_a_log_is_deleted_leaves_all_of_it_or_nothing() {
    on_shard(async || {
        let (rig, disk) =
            (Rig::new(segments_of(400)), Disk::start(Default::default(), None).unwrap());
        rig.append(5, 0, 100).await;
        rig.log.checkpoint().await.unwrap();
        rig.injector.record_torn_points(0);
        rig.injector.record_crash_points(rig.root.path());
        rig.log.delete().await.unwrap();

        let mut counts = Vec::new();
        for point in rig.injector.crash_points().into_iter().chain(rig.injector.torn_points()) {
            if *counts
                .push_mut(find_logs(&disk, &[Some(point.path())], |_| true).await.unwrap().len())
                > 0
            {
                assert_eq!(Rig::open(point, segments_of(400)).await.offsets().await, up_to(5));
            }
        }
        assert!(counts.starts_with(&[1, 1]) && counts.ends_with(&[0, 0]), "{counts:?}");
    });
}
