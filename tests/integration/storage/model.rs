//! Holds the log to a list of batches under random appends, reads, rolls, cuts and restarts.

use std::fs;

use kring_log::LogSettings;
use kring_wire::ids::{LeaderEpoch, Offset, ProducerEpoch};
use kring_wire::{Batch, BatchBuilder};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::rig::{PRODUCER, Rig, on_shard};

#[derive(Clone, Debug)]
enum Step {
    /// The records' timestamps and size, the offsets skipped before them, and the epoch's rise.
    Append(Vec<i64>, usize, i64, bool),
    /// From where, up to where, at most how many bytes, and whether one batch may be more.
    Read(f64, f64, usize, bool),
    FindTime(i64),
    Truncate(f64),
    DeleteBefore(f64),
    Checkpoint,
    Sync,
    WriteBehind,
    Stop,
    Kill,
    KillAndDeleteIndexes,
    PowerCut,
}

fn step() -> impl Strategy<Value = Step> {
    let place = || 0.0..1.0;
    let size = prop_oneof![8 => 0..200_usize, 2 => 1000..3000_usize, 1 => 17_000..20_000_usize];
    let gap = prop_oneof![9 => Just(0), 1 => 1..5_i64];
    let append = (prop::collection::vec(0..1000_i64, 1..4), size, gap, prop::bool::weighted(0.1));
    prop_oneof![
        40 => append.prop_map(|(times, size, gap, rises)| Step::Append(times, size, gap, rises)),
        14 => (place(), 0.0..1.5, 0..12_000_usize, any::<bool>()).prop_map(|(a, b, c, d)| Step::Read(a, b, c, d)),
        5 => (0..1000_i64).prop_map(Step::FindTime),
        2 => (0.5..1.0).prop_map(Step::Truncate),
        1 => (0.0..0.6).prop_map(Step::DeleteBefore),
        4 => prop::sample::select(vec![Step::Checkpoint, Step::Sync, Step::Sync, Step::WriteBehind]),
        3 => prop::sample::select(vec![Step::Stop, Step::Kill, Step::KillAndDeleteIndexes, Step::PowerCut]),
    ]
}

#[derive(Default)]
struct Model {
    /// Each with its records' timestamps.
    batches: Vec<(Batch, Vec<i64>)>,
    start: Offset,
    end: Offset,
    /// What a power cut must leave.
    durable: Offset,
    epoch: i32,
}

impl Model {
    fn at(&self, place: f64) -> Offset {
        self.start + ((self.end - self.start + 1) as f64 * place) as i64
    }

    fn cut_at(&mut self, offset: Offset) {
        self.batches.retain(|(batch, _)| batch.header.next_offset() <= offset);
        self.end =
            self.batches.last().map_or(self.start, |it| it.0.header.next_offset()).max(self.start);
        self.durable = self.durable.min(self.end);
    }

    fn records(&self) -> impl Iterator<Item = (Offset, i64)> {
        let records = self.batches.iter().flat_map(|(batch, times)| {
            (0..).map(|place| batch.header.base_offset + place).zip(times.iter().copied())
        });
        records.filter(|&(offset, _)| offset >= self.start)
    }

    fn next_batch(&mut self, times: &[i64], size: usize, gap: i64, epoch_rises: bool) -> Batch {
        self.epoch += i32::from(epoch_rises);
        let base_offset = self.end + gap;
        let mut builder =
            BatchBuilder::new().producer(PRODUCER, ProducerEpoch(0), base_offset.0 as i32);
        times.iter().for_each(|&time| {
            builder.push(time, None, Some(&vec![self.batches.len() as u8; size]))
        });
        let mut batch = builder.finish();
        (batch.header.base_offset, batch.header.leader_epoch) =
            (base_offset, LeaderEpoch(self.epoch));
        self.end = batch.header.next_offset();
        self.batches.push((batch.clone(), times.to_vec()));
        batch
    }
}

async fn take(step: Step, rig: &mut Rig, model: &mut Model) {
    if let Step::Append(times, size, gap, epoch_rises) = step {
        return rig.log.append(model.next_batch(&times, size, gap, epoch_rises), 0).unwrap();
    }
    rig.log.settled().await.unwrap();
    match step {
        Step::Append(..) => unreachable!(),
        Step::Read(from, until, max_bytes, at_least_one) => {
            check_read(rig, model, model.at(from), model.at(until), max_bytes, at_least_one).await;
        }
        Step::FindTime(time) => check_times(rig, model, time).await,
        Step::Truncate(place) => {
            rig.log.truncate(model.at(place)).await.unwrap();
            model.cut_at(model.at(place));
        }
        Step::DeleteBefore(place) => {
            rig.log.raise_high_watermark(model.end);
            model.start = model.at(place);
            rig.log.delete_before(model.start).await.unwrap();
        }
        Step::Checkpoint => {
            rig.log.checkpoint().await.unwrap();
            model.durable = model.end;
        }
        Step::Sync => {
            rig.log.request_sync();
            rig.until(|rig| rig.log.synced_end() == rig.log.assigned_end()).await;
            model.durable = model.end;
        }
        Step::WriteBehind => rig.storage.empty_journals().await,
        Step::Stop => {
            rig.log.close().await.unwrap();
            model.durable = model.end;
            rig.reopen().await.unwrap();
        }
        Step::Kill | Step::KillAndDeleteIndexes => {
            rig.kill().await;
            if matches!(step, Step::KillAndDeleteIndexes) {
                [rig.files("index"), rig.files("timeindex")]
                    .concat()
                    .iter()
                    .try_for_each(fs::remove_file)
                    .unwrap();
            }
            rig.reopen().await.unwrap();
        }
        Step::PowerCut => {
            rig.kill().await;
            *rig = rig.after_power_cut().await;
            assert!(rig.log.assigned_end() >= model.durable);
            model.cut_at(rig.log.assigned_end());
        }
    }
    assert!(!rig.lost_data);
    assert_eq!((rig.log.start(), rig.log.assigned_end()), (model.start, model.end));
    if let Some((last, _)) = model.batches.last().filter(|_| model.start < model.end) {
        assert_eq!(rig.log.last_epoch(), last.header.leader_epoch);
        assert_eq!(rig.last_sequence(), Some(last.header.last_sequence()));
    }
}

/// A read may stop early only at the end of a segment.
async fn check_read(
    rig: &Rig,
    model: &Model,
    from: Offset,
    until: Offset,
    max_bytes: usize,
    at_least_one: bool,
) {
    let records = rig.log.read(from..until, max_bytes, at_least_one, 0).await.unwrap();
    let roll_points: Vec<i64> = rig
        .files("log")
        .iter()
        .map(|path| path.file_stem().unwrap().to_str().unwrap().parse().unwrap())
        .collect();
    let (mut expected, mut size) = (Vec::<&Batch>::new(), 0);
    for (batch, _) in
        model.batches.iter().filter(|it| from < until && it.0.header.next_offset() > from)
    {
        let fits = size + batch.header.size <= max_bytes || (size == 0 && at_least_one);
        let rolled =
            expected.last().is_some_and(|last| roll_points.contains(&last.header.next_offset().0));
        if !fits || rolled || batch.header.next_offset() > until {
            break;
        }
        size += batch.header.size;
        expected.push(batch);
    }
    assert_eq!(records.size, size);
    if size > 0 {
        let batches = rig.log.read_batches(from..records.until, size).await.unwrap();
        assert!(
            batches.iter().map(Batch::to_bytes).eq(expected.iter().map(|batch| batch.to_bytes()))
        );
    }
}

async fn check_times(rig: &Rig, model: &Model, time: i64) {
    let first_from = |time| model.records().find(|&(_, timestamp)| timestamp >= time);
    let found = rig.log.find_timestamp(time, usize::MAX).await.unwrap();
    assert_eq!(found.map(|it| (it.offset, it.timestamp)), first_from(time));
    let highest = rig.log.find_max_timestamp(usize::MAX).await.unwrap();
    let expected = model.records().map(|(_, timestamp)| timestamp).max().and_then(first_from);
    assert_eq!(highest.map(|it| (it.offset, it.timestamp)), expected);
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 400, ..Config::default() })]

    #[test]
    fn the_log_behaves_like_a_list_of_batches(
        steps in prop::collection::vec(step(), 1..120),
        segment_bytes in prop_oneof![2_000..30_000_u64, Just(1 << 20)],
        index_interval_bytes in prop::sample::select(vec![0, 300, 4096]),
    ) {
        on_shard(async move || {
            let settings = LogSettings { segment_bytes, index_interval_bytes, ..LogSettings::default() };
            let (mut rig, mut model) = (Rig::new(settings), Model::default());
            for step in steps.into_iter().chain([Step::Stop]) {
                take(step, &mut rig, &mut model).await;
            }
            let kept = model.batches.iter().map(|it| it.0.header).filter(|it| it.next_offset() > model.start);
            assert_eq!(rig.offsets().await, kept.map(|it| it.base_offset.0).collect::<Vec<_>>());
        });
    }
}
