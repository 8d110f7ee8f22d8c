//! Chooses a record's partition as the Java client does.

use fastrand::Rng;

use crate::plan::content::Weights;

/// Keeps records without a key on one partition until they would fill a batch.
#[derive(Default)]
pub struct Sticky {
    partition: usize,
    bytes_left: usize,
}

impl Sticky {
    /// `queued` gives the batches waiting for each partition, or `None` where there is no leader.
    pub fn choose(
        &mut self,
        batch_bytes: usize,
        random: &mut Rng,
        queued: impl FnOnce() -> Vec<Option<usize>>,
    ) -> usize {
        if self.bytes_left == 0 {
            let queued = queued();
            let weight = |longest: usize, one: &Option<usize>| {
                one.map_or(0.0, |length| (longest + 1 - length) as f64)
            };
            self.partition = match queued.iter().flatten().max() {
                Some(longest) => {
                    Weights::new(queued.iter().map(|one| weight(*longest, one))).draw(random)
                }
                None => random.usize(..queued.len()),
            };
            self.bytes_left = batch_bytes;
        }
        self.partition
    }

    /// Notes the bytes that a record took.
    pub fn spend(&mut self, bytes: usize) {
        // Moving on before a batch overflows avoids a batch of one record.
        self.bytes_left =
            self.bytes_left.checked_sub(bytes).filter(|left| *left >= bytes).unwrap_or(0);
    }
}

pub fn by_key(key: &[u8], partitions: usize) -> usize {
    (murmur2(key) & 0x7fff_ffff) as usize % partitions
}

fn murmur2(bytes: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = 0x9747_b28c ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte)))
            .wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_java() {
        assert_eq!(
            [&b"21"[..], b"foobar", b"abc"].map(|key| murmur2(key) as i32),
            [-973_932_308, -790_332_482, 479_470_107]
        );
    }

    #[test]
    fn it_sticks_for_one_batch_and_avoids_partitions_without_a_leader() {
        let (mut sticky, mut random) = (Sticky::default(), Rng::with_seed(1));
        let mut send = |queued: [Option<usize>; 2]| {
            let partition = sticky.choose(350, &mut random, || queued.to_vec());
            sticky.spend(100);
            partition
        };
        assert_eq!(send([None, Some(9)]), 1);
        assert_eq!([(); 3].map(|()| send([Some(0), None])), [1, 1, 0]);
    }
}
