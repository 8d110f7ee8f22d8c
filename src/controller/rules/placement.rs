//! Spreads new partitions over brokers, and each partition's replicas over racks.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::ResponseError;

use crate::ids::{BrokerId, TopicId};
use crate::link::Refusal;
use crate::metadata::Image;

/// A broker and its rack.
type Site<'a> = (BrokerId, Option<&'a str>);

pub(super) struct Placement<'a> {
    /// The active brokers, taking one from each rack in turn.
    ring: Vec<Site<'a>>,
    /// Used only when the active ones are too few, so that a topic can be made during an outage.
    absent: Vec<Site<'a>>,
    factor: usize,
    /// From the topic's id, so that small topics do not all start on one broker.
    seed: usize,
}

impl<'a> Placement<'a> {
    pub fn new(image: &'a Image, topic: TopicId, factor: usize) -> Result<Self, Refusal> {
        let sites = image.brokers.iter().map(|(id, broker)| (*id, broker.rack.as_deref()));
        let (active, absent): (Vec<_>, Vec<_>) = sites.partition(|(id, _)| image.is_active(*id));
        let obstacle = if active.is_empty() {
            "All brokers are currently fenced.".into()
        } else if factor > image.brokers.len() {
            format!(
                "The target replication factor of {factor} cannot be reached because only {} \
                 broker(s) are registered.",
                image.brokers.len()
            )
        } else {
            let seed = topic.0.as_u128() as u32 as usize;
            return Ok(Self { ring: alternate_racks(active), absent, factor, seed });
        };
        let message = format!("Unable to replicate the partition {factor} time(s): {obstacle}");
        Err(Refusal::new(ResponseError::InvalidReplicationFactor, message))
    }

    pub fn assign(&self, partitions: Range<usize>) -> Vec<Vec<BrokerId>> {
        partitions.map(|index| self.replicas_of(index)).collect()
    }

    fn replicas_of(&self, index: usize) -> Vec<BrokerId> {
        let mut others = self.ring.clone();
        others.rotate_left((self.seed + index) % self.ring.len());
        let mut chosen = vec![others.remove(0)];
        // Each trip round the ring pairs leaders with other followers, so that a failed broker's
        // partitions spread over all the rest.
        let trip = self.seed / self.ring.len() + index / self.ring.len();
        let shift = trip.checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(shift);

        for mut candidates in [others, self.absent.clone()] {
            while chosen.len() < self.factor
                && let Some(best) = emptiest_rack(&candidates, &chosen)
            {
                chosen.push(candidates.remove(best));
            }
        }
        chosen.into_iter().map(|(id, _)| id).collect()
    }
}

/// The first candidate among those whose rack has the fewest replicas so far.
fn emptiest_rack(candidates: &[Site], chosen: &[Site]) -> Option<usize> {
    let replicas_in = |rack| chosen.iter().filter(|(_, other)| *other == rack).count();
    (0..candidates.len()).min_by_key(|index| replicas_in(candidates[*index].1))
}

fn alternate_racks(mut sites: Vec<Site>) -> Vec<Site> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut turns = BTreeMap::new();
    for (id, rack) in &sites {
        let turn = seen.entry(*rack).or_default();
        turns.insert(*id, *turn);
        *turn += 1;
    }
    sites.sort_by_key(|(id, rack)| (turns[id], *rack));
    sites
}
