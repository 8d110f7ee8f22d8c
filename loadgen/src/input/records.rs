//! The fields of a workload that say what its records hold: sizes, payloads and keys.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::yaml::{Field, Fields};
use super::{text, values};

const MAX_KEYS: usize = 10_000_000;
const MAX_POOL_BYTES: usize = 4 << 30;
/// A record must hold the stamp by which it is verified.
const RECORD_BYTES: RangeInclusive<usize> = 24..=1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keys {
    pub count: usize,
    pub order: KeyOrder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyOrder {
    RoundRobin,
    Uniform,
    Zipf(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    File(Vec<u8>),
    /// A pool of payloads, each random for `ratio` of its length and then zero.
    Random {
        ratio: f64,
        pool: usize,
    },
}

pub(super) fn mean(sizes: &[(RangeInclusive<usize>, f64)]) -> f64 {
    let total: f64 = sizes.iter().map(|(_, weight)| weight).sum();
    sizes
        .iter()
        .map(|(range, weight)| (range.start() + range.end()) as f64 / 2.0 * weight / total)
        .sum()
}

pub(super) fn exponent(fields: &mut Fields, name: &'static str) -> Result<f64> {
    Ok(fields.read(name, |field| field.number(0.0..=10.0))?.unwrap_or(1.0))
}

pub(super) fn read_keys(fields: &mut Fields) -> Result<Option<Keys>> {
    let count = fields.read("keyCount", |field| field.count(1..=MAX_KEYS))?.unwrap_or(10_000);
    let choices = [
        ("NO_KEY", None),
        ("KEY_ROUND_ROBIN", Some(KeyOrder::RoundRobin)),
        ("RANDOM_NANO", Some(KeyOrder::Uniform)),
        ("UNIFORM", Some(KeyOrder::Uniform)),
        ("ZIPF", Some(KeyOrder::Zipf(exponent(fields, "keyZipfExponent")?))),
    ];
    Ok(fields.choose("keyDistributor", &choices)?.map(|order| Keys { count, order }))
}

pub(super) fn read_sizes(fields: &mut Fields) -> Result<Vec<(RangeInclusive<usize>, f64)>> {
    let Some(distribution) = fields.take("messageSizeDistribution") else {
        let size = fields.read("messageSize", |field| field.count(RECORD_BYTES))?;
        return Ok(Vec::from_iter(size.map(|size| (size..=size, 1.0))));
    };
    fields.take("messageSize");
    let class = |entry: &Field| {
        let (least, most) = entry.name().split_once('-').unwrap_or((entry.name(), entry.name()));
        let range = values::bytes(least).ok().zip(values::bytes(most).ok());
        let range =
            range.map(|(least, most)| (least as usize).max(*RECORD_BYTES.start())..=most as usize);
        let range = range
            .filter(|range| !range.is_empty() && RECORD_BYTES.contains(range.end()))
            .with_context(|| {
            format!(
                "{}: {:?} is not a size; allowed: 24 to 1GB, or a range such as 100-4KB",
                entry.place(),
                entry.name()
            )
        })?;
        Ok((range, entry.number(0.0..=1e15)?))
    };
    let mut sizes = distribution.entries()?.iter().map(class).collect::<Result<Vec<_>>>()?;
    sizes.retain(|(_, weight)| *weight > 0.0);
    ensure!(!sizes.is_empty(), distribution.wrong("sizes with at least one weight above 0"));
    Ok(sizes)
}

pub(super) fn read_payload(
    path: &Path,
    fields: &mut Fields,
    sizes: &[(RangeInclusive<usize>, f64)],
) -> Result<Payload> {
    let largest = sizes.iter().map(|(range, _)| *range.end()).max().unwrap_or(0);
    let most = MAX_POOL_BYTES / largest.max(1);
    let randomized =
        fields.read("useRandomizedPayloads", |field| field.parse(values::boolean))? == Some(true);
    let ratio = fields.read("randomBytesRatio", |field| field.number(0.0..=1.0))?.unwrap_or(1.0);
    let pool = fields
        .read("randomizedPayloadPoolSize", |field| field.count(usize::from(randomized)..=most))?;
    let Some(field) = fields.take("payloadFile").filter(|_| !randomized && largest > 0) else {
        let pool = pool.filter(|pool| *pool > 0).unwrap_or((most / 64).clamp(1, 1000));
        return Ok(Payload::Random { ratio, pool });
    };
    let mut bytes = text::read_bytes(&field.locate(path)?)?;
    // An editor may have ended the line.
    let fits = bytes.get(largest..).is_some_and(|rest| matches!(rest, b"" | b"\n" | b"\r\n"));
    ensure!(
        fits,
        field
            .wrong(format!("a file of messageSize, {largest} bytes; this one has {}", bytes.len()))
    );
    bytes.truncate(largest);
    Ok(Payload::File(bytes))
}
