//! How long a plan for ingress and egress takes, on generated clusters.

#[path = "../src/balancer/planner/tests/skewed.rs"]
mod skewed;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use kring::balancer::{Broker, Partition, Request, Snapshot, plan};
use kring::ids::BrokerId;

use self::skewed::{Shape, skewed};

fn planning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (replicas, brokers, replication_factor) in
        [(3_000, 12, 3), (3_000, 12, 1), (100_000, 100, 3), (100_000, 100, 1)]
    {
        let partitions = replicas / replication_factor;
        let shape =
            Shape { brokers, empty: brokers / 10, racks: 4, partitions, replication_factor };
        let (snapshot, request) = (skewed(&shape, 1), Request::default());
        let name = format!("{replicas}_replicas/{brokers}_brokers/factor_{replication_factor}");
        group.bench_function(name, |bencher| {
            bencher.iter(|| assert_eq!(plan(&snapshot, &request).unwrap().obstacles, []));
        });
    }
}

criterion_group!(benches, planning);
criterion_main!(benches);
