use std::sync::Arc;

use kring_wire::ids::ClusterId;

use super::*;
use crate::balancer::Snapshot;
use crate::link::{NotMeasured, Traffic};
use crate::metadata::{Broker, Change, PartitionState};

/// The bytes that a partition gets in a millisecond.
const RATE: u64 = 1000;

/// Two brokers that report at their own times, while one of them leads a partition.
struct Rig {
    origin: Instant,
    now_ms: u64,
    image: Image,
    loads: Loads,
    id: PartitionId,
    leader: usize,
    random: fastrand::Rng,
    senders: [Sender; 2],
}

#[derive(Default)]
struct Sender {
    produced: u64,
    from_ms: u64,
    due_ms: u64,
    /// A report on its way, and when it arrives.
    sent: Option<(u64, LoadReport)>,
    is_silent: bool,
}

fn loads(now: Instant) -> Loads {
    let mut loads = Loads::new(now, &Config::default());
    loads.history = History::new(vec![20, 5]);
    loads
}

impl Rig {
    fn new(seed: u64) -> Self {
        let mut image = Image::empty(ClusterId::random());
        image.brokers = [0, 1].map(|id| (BrokerId(id), Broker::default())).into();
        let (origin, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
        let senders = [0, 1].map(|_| Sender { due_ms: random.u64(1..1000), ..Sender::default() });
        let id = PartitionId { topic: TopicId::random(), index: 0 };
        let loads = loads(origin);
        let mut rig = Self { origin, now_ms: 0, image, loads, id, leader: 0, random, senders };
        rig.create_topic("old");
        rig
    }

    fn create_topic(&mut self, name: &str) {
        self.id.topic = TopicId::random();
        let (id, replicas) = (self.id.topic, vec![vec![BrokerId(0), BrokerId(1)]]);
        let overrides = Default::default();
        self.image.apply(&Change::CreateTopic { id, name: name.into(), overrides, replicas });
        self.image.version.sequence += 1;
    }

    fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.now_ms)
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds * 1000 {
            self.now_ms += 1;
            self.senders[self.leader].produced += RATE;
            (0..2).for_each(|broker| self.step(broker));
        }
    }

    /// Reports leave late, some take long to arrive, and each arrives twice.
    fn step(&mut self, broker: usize) {
        let (now, sender) = (self.now(), &mut self.senders[broker]);
        if self.now_ms >= sender.due_ms && !sender.is_silent {
            let traffic = Traffic::of(Flow::Produce, std::mem::take(&mut sender.produced));
            let report = LoadReport {
                broker: BrokerId(broker as i32),
                epoch: BrokerEpoch(0),
                from_us: std::mem::replace(&mut sender.from_ms, self.now_ms) * 1000,
                until_us: self.now_ms * 1000,
                load: Load {
                    replicas: vec![(self.id, traffic)],
                    listeners: vec![Traffic::default(), traffic],
                    sizes: vec![(self.id, 70 + broker as u64)],
                    capacity: Some(Capacity {
                        disk_bytes: 500,
                        network_bytes_per_sec: None,
                        listener_bytes_per_sec: vec![Some(10), Some(9_000_000)],
                    }),
                    ..Load::default()
                },
            };
            let is_slow = report.from_us > 0 && self.random.bool();
            let delay_ms = if is_slow { self.random.u64(..500) } else { 1 };
            sender.sent = Some((self.now_ms + delay_ms, report));
            sender.due_ms = self.now_ms + self.random.u64(1000..1200);
        }
        if let Some((_, report)) = sender.sent.take_if(|(arrival_ms, _)| *arrival_ms <= self.now_ms)
        {
            self.loads.record(now, &self.image, report.clone());
            self.loads.record(now, &self.image, report);
        }
    }

    fn snapshot(&self, drained: &[BrokerId]) -> Result<Snapshot, NotMeasured> {
        self.loads.snapshot(self.now(), &self.image, drained)
    }

    /// The first topic's rates on the long and the short window, as shares of the true one.
    fn shares(&self) -> [f64; 2] {
        let partition = self.snapshot(&[]).unwrap().partitions.remove(0);
        [partition.bytes_in_per_sec, partition.other_windows[0].bytes_in_per_sec]
            .map(|rate| rate / (RATE * 1000) as f64)
    }
}

#[track_caller]
fn assert_near(share: f64, expected: f64, tolerance: f64) {
    assert!((share - expected).abs() <= tolerance, "{share} is not {expected}");
}

#[test]
fn a_steady_rate_is_exact_despite_late_and_repeated_reports() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.run(30);
        for _ in 0..10 {
            rig.run(1);
            rig.shares().into_iter().for_each(|share| assert_near(share, 1.0, 0.001));
        }
    }
}

#[test]
fn a_change_of_leader_neither_loses_nor_repeats_bytes() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.run(30);
        rig.leader = 1;
        rig.run(5);
        rig.shares().into_iter().for_each(|share| assert_near(share, 1.0, 0.002));
    }
}

#[test]
fn a_new_controller_has_no_rates_until_the_shortest_window_is_full() {
    let mut rig = Rig::new(1);
    rig.run(30);
    rig.loads = loads(rig.now());
    assert_eq!(rig.snapshot(&[]), Err(NotMeasured::Missing(BrokerId(0))));
    rig.run(4);
    assert!(matches!(rig.snapshot(&[]), Err(NotMeasured::TooYoung { needed_seconds: 5, .. })));
    rig.run(6);
    assert!(!rig.loads.is_mature());
    rig.shares().into_iter().for_each(|share| assert_near(share, 1.0, 0.005));
    rig.run(16);
    assert!(rig.loads.is_mature());
}

#[test]
fn a_young_partition_is_averaged_over_its_own_life() {
    let mut rig = Rig::new(2);
    rig.run(30);
    rig.create_topic("new");
    rig.run(12);
    assert_near(rig.shares()[0], 1.0, 0.15);
}

#[test]
fn a_silent_broker_is_named_and_leaves_no_gap_in_the_rates() {
    let mut rig = Rig::new(3);
    rig.run(30);
    rig.senders[0].is_silent = true;
    rig.run(40);
    assert_eq!(rig.snapshot(&[]), Err(NotMeasured::Missing(BrokerId(0))));
    rig.senders[0].is_silent = false;
    rig.run(3);
    rig.shares().into_iter().for_each(|share| assert_near(share, 1.0, 0.001));
}

#[test]
fn a_broker_that_is_down_is_marked_or_left_out_if_it_is_empty() {
    let mut rig = Rig::new(4);
    rig.image.brokers.get_mut(&BrokerId(1)).unwrap().fenced = true;
    rig.senders[1].is_silent = true;
    rig.run(10);
    assert!(rig.snapshot(&[]).unwrap().brokers[1].down);
    assert!(rig.snapshot(&[BrokerId(1)]).unwrap().brokers[1].drained);
    rig.image.brokers.remove(&BrokerId(1));
    assert!(rig.snapshot(&[]).unwrap().brokers[1].down);
    let topic = Arc::make_mut(rig.image.topics.get_mut(&rig.id.topic).unwrap());
    topic.partitions = vec![PartitionState::unborn(vec![BrokerId(0)])];
    assert_eq!(rig.snapshot(&[]).unwrap().brokers.len(), 1);
}

#[test]
fn a_snapshot_has_the_largest_replica_and_the_fullest_listener() {
    let mut rig = Rig::new(5);
    rig.run(10);
    let Snapshot { brokers, partitions, .. } = rig.snapshot(&[]).unwrap();
    assert_eq!(partitions[0].size_bytes, 71);
    assert_eq!((brokers[0].listener_bytes_per_sec, brokers[0].disk_bytes), (Some(9e6), Some(500)));
}

#[test]
fn a_partition_too_new_to_have_traffic_weighs_as_much_as_the_others() {
    let mut rig = Rig::new(6);
    assert!(rig.loads.weights(&rig.image).is_none());
    rig.run(30);
    rig.create_topic("new");
    let weights = rig.loads.weights(&rig.image).unwrap();
    assert_near(weights.with_one_more(BrokerId(1)) / (RATE * 1000) as f64, 3.0, 0.01);
}

#[test]
fn an_overview_has_the_last_minutes_and_forgets_a_silent_broker() {
    let mut rig = Rig::new(0);
    rig.run(400);
    let overview = rig.loads.overview(rig.now(), &rig.image);
    let ([leader, follower], rate) =
        ([0, 1].map(|id| &overview.brokers[&BrokerId(id)]), (RATE * 1000) as f64);
    assert_near(leader.recent.ingress / rate, 1.0, 0.001);
    assert_eq!((leader.stored_bytes, follower.stored_bytes), (70, 71));
    assert_eq!((leader.recent.egress, follower.recent.ingress), (0.0, 0.0));
    assert!((298.0..=300.0).contains(&leader.trend[0].0), "{:?}", leader.trend[0]);
    assert_eq!(overview.hot.iter().map(|hot| hot.id).collect::<Vec<_>>(), [rig.id]);
    assert_near(overview.hot[0].produced_bytes_per_sec / rate, 1.0, 0.001);

    rig.senders[0].is_silent = true;
    rig.run(11);
    let overview = rig.loads.overview(rig.now(), &rig.image);
    assert_eq!(overview.brokers[&BrokerId(0)].recent.ingress, 0.0);
}
