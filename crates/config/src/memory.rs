//! How `kring.memory.bytes` is divided among the shards and their uses.

use super::given::Given;
use super::layers::Values;
use super::{Config, Host};

const MIB: usize = 1 << 20;
/// With this, eight shards each get the most of every part. More would only take from the page cache.
const MOST_BY_DEFAULT: u64 = 4 << 30;
const LEAST_BY_DEFAULT: u64 = 16 << 20;

/// One use of the budget.
struct Part {
    /// It gets one part in so many.
    one_in: usize,
    most_per_shard: usize,
}

const PRODUCES: Part = Part { one_in: 4, most_per_shard: 128 * MIB };
const HELD: Part = Part { one_in: 4, most_per_shard: 128 * MIB };
const JOURNALS: Part = Part { one_in: 8, most_per_shard: 32 * MIB };
const COMPACTION: Part = Part { one_in: 8, most_per_shard: 128 * MIB };
const SESSIONS: Part = Part { one_in: 8, most_per_shard: 64 * MIB };
const INDEXES: Part = Part { one_in: 16, most_per_shard: 32 * MIB };
const TAILS: Part = Part { one_in: 32, most_per_shard: 16 * MIB };
const COPIES: Part = Part { one_in: 64, most_per_shard: 8 * MIB };
const SPARES: Part = Part { one_in: 128, most_per_shard: 4 * MIB };

/// What one shard may keep, in bytes, where no key says so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShardMemory {
    /// It can be less than one request.
    pub produces: usize,
    pub sessions: usize,
    pub indexes: usize,
    pub tails: usize,
    pub copies: usize,
    pub spares: usize,
}

impl Part {
    fn of(&self, budget: usize, shards: usize) -> usize {
        (budget / self.one_in / shards).min(self.most_per_shard)
    }
}

/// Half of a small part is left for any shard, so that one large reply still finds room.
fn held_per_shard_and_in_common(budget: usize, shards: usize) -> (usize, usize) {
    match HELD.of(budget, shards) {
        own if own == HELD.most_per_shard => (own, 0),
        own => ((own / 2).max(MIB), budget / HELD.one_in / 2),
    }
}

pub(super) fn derive(
    given: &Given,
    host: &Host,
    (shards, directories): (usize, usize),
    derived: &mut Values,
) {
    // The other half is for the partitions' state, the connections and the page cache.
    let default = (host.memory_bytes / 2).clamp(LEAST_BY_DEFAULT, MOST_BY_DEFAULT) as usize;
    let set = given.get("kring.memory.bytes").and_then(|entry| entry.value.parse().ok());
    let budget = set.unwrap_or(default);
    let defaults = [
        ("kring.memory.bytes", budget),
        ("kring.max.held.bytes.per.shard", held_per_shard_and_in_common(budget, shards).0),
        ("kring.journal.bytes", JOURNALS.of(budget, shards * directories).max(32 << 10)),
        ("log.cleaner.dedupe.buffer.size", COMPACTION.of(budget, 1)),
    ];
    let unset = defaults.into_iter().filter(|(key, _)| given.get(key).is_none());
    derived.extend(unset.map(|(key, bytes)| (key, bytes.to_string())));
}

impl Config {
    pub fn shard_memory(&self) -> ShardMemory {
        let part = |part: Part| part.of(self.memory_bytes, self.shards);
        ShardMemory {
            produces: match usize::try_from(self.queued_max_request_bytes) {
                Ok(0) | Err(_) => part(PRODUCES),
                Ok(bytes) => bytes.div_ceil(self.shards),
            },
            sessions: part(SESSIONS),
            indexes: part(INDEXES),
            tails: part(TAILS),
            copies: part(COPIES),
            spares: part(SPARES),
        }
    }

    /// What the shards together may hold beyond `kring.max.held.bytes.per.shard`.
    pub fn common_held_bytes(&self) -> usize {
        match self.is_set("kring.max.held.bytes.per.shard") {
            true => 0,
            false => held_per_shard_and_in_common(self.memory_bytes, self.shards).1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &[String]) -> Config {
        Config::load(None, settings).unwrap().0
    }

    #[test]
    fn the_parts_stay_within_the_budget() {
        for (mebibytes, shards) in [(64, 1), (256, 8), (512, 64), (4096, 2), (4096, 128)] {
            let budget = format!("kring.memory.bytes={}", mebibytes * MIB);
            let config = config(&[budget, format!("kring.shards={shards}"), "log.dirs=a,b".into()]);
            let ShardMemory { produces, sessions, indexes, tails, copies, spares } =
                config.shard_memory();
            let keyed = config.max_held_bytes_per_shard + 2 * config.journal_bytes;
            let each = produces + sessions + indexes + tails + copies + spares + keyed;
            let common =
                config.common_held_bytes() + config.log_cleaner_dedupe_buffer_size as usize;
            assert!(shards * each + common <= mebibytes * MIB, "{mebibytes} MiB, {shards} shards");
        }
    }

    #[test]
    fn a_roomy_budget_gives_the_most_of_each_and_a_key_overrides_its_part() {
        let settings = ["kring.memory.bytes=4294967296", "kring.shards=8"].map(String::from);
        let roomy = config(&settings);
        let sizes = (roomy.shard_memory().produces, roomy.max_held_bytes_per_shard);
        assert_eq!((sizes, roomy.journal_bytes), ((128 * MIB, 128 * MIB), 32 * MIB));
        let small = ["kring.memory.bytes=16777216", "kring.journal.bytes=99999999"];
        assert_eq!(config(&small.map(String::from)).journal_bytes, 99_999_999);
    }
}
