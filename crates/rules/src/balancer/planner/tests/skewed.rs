//! Generated clusters whose load is skewed as real ones' is. The benchmark uses them too.

use fastrand::Rng;

use super::{Broker, BrokerId, Partition, Snapshot};

pub struct Shape {
    pub brokers: usize,
    /// How many of the brokers are new, and hold nothing.
    pub empty: usize,
    pub racks: usize,
    pub partitions: usize,
    pub replication_factor: usize,
}

/// Rates are log-normal, topics differ in retention and readers, and low ids get more replicas.
pub fn skewed(shape: &Shape, seed: u64) -> Snapshot {
    let rng = &mut Rng::with_seed(seed);
    let rack = |id: usize| Some(format!("rack-{}", id % shape.racks));
    let broker = |id| Broker { id: BrokerId(id as i32), rack: rack(id), ..Broker::default() };
    let mut partitions = Vec::new();
    while partitions.len() < shape.partitions {
        let topic = format!("topic-{}", partitions.len());
        let usual_rate = 200_000.0 * log_normal(rng);
        let retention_secs = [600.0, 3_600.0, 21_600.0][rng.usize(..3)];
        let readers = f64::from(rng.u8(..4));
        for partition in 0..rng.usize(1..=12).min(shape.partitions - partitions.len()) {
            let rate = (usual_rate * log_normal(rng).sqrt()).round();
            partitions.push(Partition {
                topic: topic.clone(),
                partition: partition as i32,
                replicas: replicas(shape, rng),
                size_bytes: (rate * retention_secs) as u64,
                bytes_in_per_sec: rate,
                bytes_out_per_sec: rate * readers,
                ..Partition::default()
            });
        }
    }
    Snapshot { estimated: false, brokers: (0..shape.brokers).map(broker).collect(), partitions }
}

fn log_normal(rng: &mut Rng) -> f64 {
    ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0).exp()
}

fn replicas(shape: &Shape, rng: &mut Rng) -> Vec<BrokerId> {
    let (old, limit) =
        (shape.brokers - shape.empty, shape.replication_factor.div_ceil(shape.racks));
    let mut chosen: Vec<usize> = Vec::new();
    while chosen.len() < shape.replication_factor {
        let id = if rng.u8(..4) == 0 {
            rng.usize(..old).min(rng.usize(..old))
        } else {
            rng.usize(..old)
        };
        let beside = chosen.iter().filter(|&&other| other % shape.racks == id % shape.racks);
        if !chosen.contains(&id) && beside.count() < limit {
            chosen.push(id);
        }
    }
    chosen.into_iter().map(|id| BrokerId(id as i32)).collect()
}
