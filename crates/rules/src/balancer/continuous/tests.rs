use kring_wire::ids::{ClusterId, PartitionId, TopicId};
use uuid::Uuid;

use super::*;
use crate::balancer::{Broker, Partition, Rates};
use crate::metadata::{BalancingChange, Change};

const TOPIC: TopicId = TopicId(Uuid::nil());
const MINUTE_MS: u64 = 60_000;
const SIZE: u64 = 1_000_000;

fn settings(pairs: &[(&str, &str)]) -> Config {
    let pairs = pairs.iter().map(|(key, it)| (format!("kring.balancer.{key}"), it.to_string()));
    Config::default().with_dynamic(&pairs.collect(), &Default::default())
}

/// Partitions of one replica each, alike in size and load, dealt to the first `used` brokers.
fn cluster(brokers: i32, used: i32, partitions: i32) -> Snapshot {
    let partition = |index| Partition {
        topic: "t".into(),
        partition: index,
        replicas: vec![BrokerId(index % used)],
        size_bytes: SIZE,
        bytes_in_per_sec: 100_000.0,
        ..Partition::default()
    };
    Snapshot {
        brokers: (0..brokers).map(|id| Broker { id: BrokerId(id), ..Broker::default() }).collect(),
        partitions: (0..partitions).map(partition).collect(),
        ..Snapshot::default()
    }
}

fn image() -> Image {
    let mut image = Image::empty(ClusterId::from(Uuid::nil()));
    let (name, overrides) = ("t".into(), Default::default());
    image.apply(&Change::CreateTopic { id: TOPIC, name, overrides, replicas: Vec::new() });
    image
}

/// The seconds at which the trigger asks for a plan, with the default windows and patience, while
/// broker 0 gets `load` times what broker 1 does.
fn due_at(mut load: impl FnMut(usize) -> f64) -> Vec<usize> {
    let (start, settings) = (Instant::now(), Config::default());
    let loads: Vec<_> = (0..2_400).map(&mut load).collect();
    let (mut trigger, mut snapshot) = (Trigger::default(), cluster(2, 2, 2));
    let is_due = |&second: &usize| {
        let mean =
            |length| 1e5 * loads[second - length..second].iter().sum::<f64>() / length as f64;
        let short = Rates { bytes_in_per_sec: mean(60), bytes_out_per_sec: 0.0 };
        let first = &mut snapshot.partitions[0];
        (first.bytes_in_per_sec, first.other_windows) = (mean(900), vec![short]);
        let now = start + Duration::from_secs(second as u64);
        trigger.check(now, &snapshot, &settings) == Finding::Due
    };
    (900..loads.len()).step_by(6).filter(is_due).collect()
}

#[test]
fn noise_and_spikes_shorter_than_the_patience_ask_for_no_plan() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (length, height) = (random.usize(1..50), 2.0 + 1_000.0 * random.f64());
        let load = |second| if second % 400 < length { height } else { 0.8 + 0.5 * random.f64() };
        assert_eq!(due_at(load), [0; 0], "seed {seed}");
    }
}

#[test]
fn a_lasting_imbalance_asks_for_a_plan_and_again_only_after_the_same_wait() {
    let due = due_at(|second| if second < 1_000 { 1.0 } else { 30.0 });
    assert_eq!(due[..2], [1_128, 1_254]);
}

#[test]
fn a_drain_does_not_wait_but_a_failed_one_is_not_retried_at_once() {
    let (start, mut trigger, mut snapshot) = (Instant::now(), Trigger::default(), cluster(3, 3, 6));
    snapshot.brokers[2].drained = true;
    let findings = [0, 30, 60].map(|second| {
        trigger.check(start + Duration::from_secs(second), &snapshot, &Config::default())
    });
    assert_eq!(findings, [Finding::Due, Finding::Waiting, Finding::Due]);
}

#[test]
fn every_goal_can_be_set() {
    let names = Goal::ALL.map(|goal| goal.name).join(",");
    assert_eq!(goals(&settings(&[("goals", &names)])).count(), Goal::ALL.len());
}

/// Plans, and if there are steps does them and stores their round.
fn round(snapshot: &mut Snapshot, image: &mut Image, settings: &Config, now_ms: u64) -> Vec<Step> {
    let steps = Job::new(snapshot.clone(), image, settings, now_ms).run().unwrap_or_default();
    let done = steps.into_iter().map(|step| {
        let index = step.partition.index;
        snapshot.partitions[index as usize].replicas.clone_from(&step.to);
        step.known_as(PartitionId { topic: TOPIC, index })
    });
    let steps: Vec<_> = done.collect();
    let balancing = Balancing { pages: vec![steps[..].into()], ..image.balancing.clone() };
    let run = Run { id: Uuid::from_u128(now_ms.into()), begun: steps.len(), ..Run::default() };
    let rounds = remember(&balancing, &run, settings, now_ms);
    image.apply(&Change::Balancing(BalancingChange::Rounds(rounds)));
    steps
}

#[test]
fn under_shifting_load_no_hour_exceeds_the_budget_and_no_partition_moves_while_it_cools() {
    let settings = settings(&[
        ("max.bytes.per.hour", "5000000"),
        ("goals", "ingress"),
        ("threshold", "0.3"),
        ("target", "0.3"),
    ]);
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut snapshot, mut image, mut moves) = (cluster(3, 2, 12), image(), Vec::new());
        for now_ms in (0..180).step_by(15).map(|minute| minute * MINUTE_MS) {
            for partition in &mut snapshot.partitions {
                partition.bytes_in_per_sec = 1e6 * random.f64().powi(3);
            }
            for step in round(&mut snapshot, &mut image, &settings, now_ms) {
                let since =
                    |minutes| moves.iter().filter(move |(at, _)| now_ms - at < minutes * MINUTE_MS);
                assert!(since(30).all(|(_, id)| *id != step.partition), "seed {seed}");
                assert!(since(60).count() < 5, "seed {seed}");
                moves.push((now_ms, step.partition));
            }
        }
        assert!(moves.len() > 5, "seed {seed}: the budget comes back");
        assert!(image.balancing.rounds.len() <= 4, "old rounds are forgotten");
    }
}

#[test]
fn a_drain_overrides_the_cool_down_but_not_the_budget_or_the_throttle() {
    let settings = settings(&[("max.bytes.per.hour", "7000000"), ("goals", "ingress")]);
    let (mut snapshot, mut image) = (cluster(3, 2, 12), image());
    let filled = round(&mut snapshot, &mut image, &settings, 0);
    assert_eq!(filled.iter().filter(|step| step.to == [BrokerId(2)]).count(), 4);

    snapshot.brokers[2].drained = true;
    let too_busy = filled[0].partition;
    snapshot.partitions[too_busy.index as usize].bytes_in_per_sec = 1e8;
    let drained = round(&mut snapshot, &mut image, &settings, MINUTE_MS);
    assert_eq!(drained.len(), 3);
    assert!(drained.iter().all(|it| it.from == [BrokerId(2)] && it.partition != too_busy));
    let refusal = Job::new(snapshot, &image, &settings, 2 * MINUTE_MS).run().unwrap_err();
    assert!(refusal.contains("with 0 bytes"), "{refusal}");
}

#[test]
fn only_so_many_partitions_move_within_an_hour() {
    let (settings, mut snapshot, mut image) =
        (settings(&[("goals", "ingress")]), cluster(3, 2, 12), image());
    let partitions = (0..3998).map(|index| PartitionId { topic: TopicId(Uuid::max()), index });
    let earlier =
        Round { run: Uuid::nil(), ended_ms: 0, bytes: 0, partitions: partitions.collect() };
    image.apply(&Change::Balancing(BalancingChange::Rounds([earlier].into())));
    let moves = [1, 2, 61]
        .map(|minute| round(&mut snapshot, &mut image, &settings, minute * MINUTE_MS).len());
    assert_eq!(moves, [2, 0, 2]);
}
