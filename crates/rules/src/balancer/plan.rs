//! A plan: Kafka's reassignment file, with extra fields that tie it to the placement it started from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kring_wire::ids::BrokerId;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash32;

use super::file::{self, FileError};
use super::snapshot::MAX_REPLICAS;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In the order to run them. A partition has one move at most.
    pub moves: Vec<Move>,
    /// A digest of each topic's placement. Empty in a plan from another tool.
    pub made_for: BTreeMap<String, u32>,
    /// The brokers that it was asked to empty.
    pub drained: BTreeSet<BrokerId>,
    /// Its file goes on after it.
    pub has_ignored_text: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    /// The first is to lead.
    pub replicas: Vec<BrokerId>,
    /// The replicas before the move. Empty in a plan from another tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<BrokerId>,
    /// For each replica a log directory, or `any`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_dirs: Option<Vec<String>>,
}

impl Move {
    /// How many of its replicas are new.
    pub fn copies(&self) -> usize {
        self.replicas.iter().filter(|id| !self.from.contains(id)).count()
    }

    /// The replicas for which it names a log directory.
    pub fn directories(&self) -> impl Iterator<Item = (BrokerId, &String)> {
        let all = self.replicas.iter().copied().zip(self.log_dirs.iter().flatten());
        all.filter(|(_, path)| *path != "any")
    }

    fn fault(&self) -> Option<String> {
        let (replicas, directories) = (self.replicas.len(), self.log_dirs.as_ref()?.len());
        (replicas != directories)
            .then(|| format!("log_dirs has {directories} entries, and replicas has {replicas}"))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stale {
    #[error("the plan moves {}-{partition}, which does not exist", topic.escape_debug())]
    Gone { topic: String, partition: i32 },
    #[error(
        "the plan is stale: {}-{partition} was on {was:?} and is now on {now:?}; make a new plan",
        topic.escape_debug()
    )]
    Moved { topic: String, partition: i32, was: Vec<i32>, now: Vec<i32> },
    #[error(
        "the plan is stale: the placement of topic {} has changed; make a new plan",
        topic.escape_debug()
    )]
    Changed { topic: String },
}

/// A topic, a partition's number and its replicas.
type Assignment<'a> = (&'a str, i32, &'a [BrokerId]);

impl Plan {
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let (mut document, has_ignored_text) = file::Document::parse_reassignments(bytes)?;
        let moves: Vec<Move> = document.list("partitions")?;
        if moves.len() > MAX_REPLICAS {
            return Err(FileError::new("partitions", format!("more than {MAX_REPLICAS} entries")));
        }
        file::check_partitions(&moves, |m| (&m.topic, m.partition, &m.replicas), Move::fault)?;
        let (made_for, drained) = (document.optional("made_for")?, document.optional("drained")?);
        Ok(Self { moves, made_for, drained, has_ignored_text })
    }

    pub fn to_json(&self) -> String {
        let mut writer = file::Writer::new();
        writer.list("partitions", &self.moves);
        writer.field("made_for", &self.made_for);
        if !self.drained.is_empty() {
            writer.field("drained", &self.drained);
        }
        writer.finish()
    }

    /// Compares the plan with every partition of the cluster. Topics made since do not count.
    pub fn check<'a>(&self, now: impl IntoIterator<Item = Assignment<'a>>) -> Result<(), Stale> {
        let now: HashMap<_, _> =
            now.into_iter().map(|(topic, index, replicas)| ((topic, index), replicas)).collect();
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
        for step in &self.moves {
            let (topic, partition) = (step.topic.clone(), step.partition);
            match now.get(&(&step.topic, partition)) {
                None => return Err(Stale::Gone { topic, partition }),
                Some(&now) if !step.from.is_empty() && step.from != now => {
                    let (was, now) = (numbers(&step.from), numbers(now));
                    return Err(Stale::Moved { topic, partition, was, now });
                }
                Some(_) => {}
            }
        }
        let digests = digests(now.iter().map(|(&(topic, index), &ids)| (topic, index, ids)));
        match self.made_for.iter().find(|&(topic, digest)| digests.get(topic) != Some(digest)) {
            Some((topic, _)) => Err(Stale::Changed { topic: topic.clone() }),
            None => Ok(()),
        }
    }
}

/// A sum of hashes, so the partitions may come in any order.
pub(super) fn digests<'a>(all: impl Iterator<Item = Assignment<'a>>) -> BTreeMap<String, u32> {
    let mut sums = BTreeMap::<&str, u32>::new();
    for (topic, partition, replicas) in all {
        let bytes: Vec<u8> = replicas.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        let numbered = [&partition.to_be_bytes(), &bytes[..]].concat();
        let sum = sums.entry(topic).or_default();
        *sum = sum.wrapping_add(XxHash32::oneshot(0, &numbered));
    }
    sums.into_iter().map(|(topic, sum)| (topic.to_owned(), sum)).collect()
}
