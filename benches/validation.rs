//! What it costs to validate a producer's batch. Throughput counts the records' values, uncompressed.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use fastrand::Rng;
use kring::protocol::{BatchBuilder, Codec, ProduceRules, validate_produced};

const NOW_MS: i64 = 1_800_000_000_000;

const RULES: ProduceRules = ProduceRules {
    max_batch_bytes: 1 << 20,
    inflate_limit: 2 << 20,
    require_keys: false,
    log_append_time: false,
    now_ms: NOW_MS,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    allow_zstd: true,
    target_codec: None,
    target_level: None,
};

/// Values are words drawn from a vocabulary, so that the codecs have both matches and literals to decode.
fn batch(codec: Codec, records: usize, value_bytes: usize) -> Bytes {
    let mut rng = Rng::with_seed(1);
    let words: Vec<[u8; 8]> =
        (0..500).map(|_| [(); 8].map(|()| rng.alphanumeric() as u8)).collect();
    let mut builder = BatchBuilder::new().codec(codec);
    for index in 0..records {
        let text = std::iter::repeat_with(|| words[rng.usize(..words.len())]).flatten();
        let value: Vec<u8> = text.take(value_bytes).collect();
        builder.push(NOW_MS + index as i64 / 100, None, Some(&value));
    }
    builder.finish().to_bytes()
}

fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validation");
    for (records, value_bytes) in [(1, 100), (1_200, 100), (128, 1_024)] {
        group.throughput(Throughput::Bytes((records * value_bytes) as u64));
        for codec in Codec::ALL {
            let batch = batch(codec, records, value_bytes);
            let id = BenchmarkId::new(format!("{records}x{value_bytes}B"), codec);
            group.bench_function(id, |bencher| {
                bencher.iter(|| {
                    validate_produced(batch.clone(), black_box(&RULES)).expect("the batch is valid")
                });
            });
        }
    }
}

criterion_group!(benches, validation);
criterion_main!(benches);
