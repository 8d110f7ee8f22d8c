//! Latencies in microseconds, to three significant digits.
//!
//! A run keeps thousands of histograms, and a dense one takes 100 KB. So they are held sparse, in
//! HdrHistogram's own buckets, and become dense only to be queried or written.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use hdrhistogram::serialization::{self as wire, Serializer as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::clock::{MICROSECOND, Nanos};

pub type Histogram = hdrhistogram::Histogram<u64>;

pub fn histogram() -> Histogram {
    Histogram::new(3).expect("three digits are within the library's range")
}

/// Each power of two is cut into 1,024 buckets.
fn bucket(micros: u64) -> u16 {
    let shift = (u64::BITS - micros.leading_zeros()).saturating_sub(11);
    ((u64::from(shift) << 10) + (micros >> shift)) as u16
}

fn lowest(bucket: u16) -> u64 {
    let shift = (bucket >> 10).saturating_sub(1);
    u64::from(bucket - (shift << 10)) << shift
}

/// The form that a worker records into.
#[derive(Default)]
pub struct Samples(HashMap<u16, u32>);

impl Samples {
    pub fn record(&mut self, latency: Nanos) {
        *self.0.entry(bucket(latency / MICROSECOND)).or_default() += 1;
    }
}

/// The form that is kept: counts in the order of their buckets. In JSON it is HdrHistogram's
/// compressed encoding, in base 64.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution(Vec<(u16, u32)>);

impl From<Samples> for Distribution {
    fn from(samples: Samples) -> Self {
        let mut cells = Vec::from_iter(samples.0);
        cells.sort_unstable();
        Self(cells)
    }
}

impl Distribution {
    pub fn add(&mut self, other: &Self) {
        if other.0.is_empty() {
            return;
        }
        self.0.extend_from_slice(&other.0);
        // The stable sort finds the two sorted runs and merges them.
        self.0.sort_by_key(|(bucket, _)| *bucket);
        self.0.dedup_by(|later, kept| {
            let sum = kept.1.checked_add(later.1).filter(|_| later.0 == kept.0);
            sum.map(|sum| kept.1 = sum).is_some()
        });
        self.0.shrink_to_fit();
    }

    pub fn add_to(&self, histogram: &mut Histogram) {
        // The highest comes first, so that the histogram grows once.
        for &(bucket, count) in self.0.iter().rev() {
            histogram
                .record_n(lowest(bucket), count.into())
                .expect("the histogram grows as needed");
        }
    }

    /// In microseconds, or 0 if it is empty.
    pub fn max(&self) -> u64 {
        self.0.last().map_or(0, |&(bucket, _)| lowest(bucket))
    }

    pub fn count_from(&self, micros: u64) -> u64 {
        let slow = self.0.iter().filter(|(bucket, _)| lowest(*bucket) >= micros);
        slow.map(|&(_, count)| u64::from(count)).sum()
    }

    pub fn to_histogram(&self) -> Histogram {
        let mut dense = histogram();
        self.add_to(&mut dense);
        dense
    }

    fn decode(text: &str) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(text)?;
        let dense: Histogram = wire::Deserializer::new().deserialize(&mut bytes.as_slice())?;
        let cells = dense.iter_recorded().map(|step| {
            let micros = Some(step.value_iterated_to())
                .filter(|micros| *micros <= u64::MAX / MICROSECOND)?;
            Some((bucket(micros), step.count_at_value().try_into().ok()?))
        });
        cells.collect::<Option<_>>().map(Self).ok_or_else(|| anyhow!("a histogram is out of range"))
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        wire::V2DeflateSerializer::new()
            .serialize(&self.to_histogram(), &mut bytes)
            .map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Distribution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_and_stored_halves_equal_one_dense_histogram() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut halves, mut dense) = ([Samples::default(), Samples::default()], histogram());
        for index in 0..20_000 {
            let digits = random.u32(1..36);
            let micros = random.u64(..1 << digits);
            halves[index % 2].record(micros * MICROSECOND);
            dense.record(micros).unwrap();
        }
        let [mut merged, other] = halves.map(Distribution::from);
        merged.add(&other);
        let stored: Distribution =
            serde_json::from_value(serde_json::to_value(&merged).unwrap()).unwrap();
        assert_eq!(stored, merged);
        assert_eq!(stored.to_histogram(), dense);
    }
}
