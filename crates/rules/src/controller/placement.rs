//! Spreads new partitions over brokers, and each partition's replicas over racks.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, TopicId};

use super::loads::Weights;
use crate::link::Refusal;
use crate::metadata::Image;

/// A broker and its rack.
type Site<'a> = (BrokerId, Option<&'a str>);

/// Placed by load, a broker gets at most this many times its even share of a topic's replicas.
const MAX_SHARE: f64 = 1.5;

/// What the balancer knows that bears on new partitions.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    pub drained: Vec<BrokerId>,
    /// Without these, partitions go to the brokers in turn.
    pub weights: Option<Weights>,
}

pub(super) struct ReplicaPlacer<'a> {
    /// The active brokers, taking one from each rack in turn.
    ring: Vec<Site<'a>>,
    /// Drained, and then down. Used only when the others are too few, so that a topic can be made
    /// during an outage.
    absent: Vec<Site<'a>>,
    factor: usize,
    /// From the topic's id, so that small topics do not all start on one broker.
    seed: usize,
}

impl<'a> ReplicaPlacer<'a> {
    pub fn new(
        image: &'a Image,
        topic: TopicId,
        factor: usize,
        drained: &[BrokerId],
    ) -> Result<Self, Refusal> {
        let open = image.brokers.iter().filter(|(id, _)| !image.is_cordoned(**id));
        let sites = open.map(|(id, broker)| (*id, broker.rack.as_deref()));
        let (active, absent): (Vec<_>, Vec<_>) = sites.partition(|(id, _)| image.is_active(*id));
        let usable = active.len() + absent.len();
        let obstacle = if active.is_empty() {
            "All brokers are currently fenced, or have all their log directories cordoned.".into()
        } else if factor > usable {
            format!(
                "The target replication factor of {factor} cannot be reached because only \
                 {usable} broker(s) are registered or some brokers have all their log directories \
                 cordoned."
            )
        } else {
            let seed = topic.0.as_u128() as u32 as usize;
            let (mut spare, mut wanted): (Vec<_>, Vec<_>) =
                active.into_iter().partition(|(id, _)| drained.contains(id));
            if wanted.is_empty() {
                wanted.append(&mut spare);
            }
            spare.extend(absent);
            return Ok(Self { ring: alternate_racks(wanted), absent: spare, factor, seed });
        };
        let message = format!("Unable to replicate the partition {factor} time(s): {obstacle}");
        Err(Refusal::new(ResponseError::InvalidReplicationFactor, message))
    }

    pub fn assign(
        &self,
        partitions: Range<usize>,
        weights: Option<&mut Weights>,
    ) -> Vec<Vec<BrokerId>> {
        match weights.filter(|_| self.factor < self.ring.len()) {
            Some(weights) => self.assign_by_load(partitions, weights),
            None => partitions.map(|index| self.replicas_of(index)).collect(),
        }
    }

    /// Racks come first, then the topic's spread over brokers, then load.
    fn assign_by_load(
        &self,
        partitions: Range<usize>,
        weights: &mut Weights,
    ) -> Vec<Vec<BrokerId>> {
        let even_share = (partitions.len() * self.factor) as f64 / self.ring.len() as f64;
        let (mut held, mut led) =
            (BTreeMap::<BrokerId, f64>::new(), BTreeMap::<BrokerId, usize>::new());
        let place = |index: usize| {
            let mut candidates = self.ring.clone();
            candidates.rotate_left((self.seed + index) % self.ring.len());
            let rank =
                |id| (held.get(&id) >= Some(&(MAX_SHARE * even_share)), weights.with_one_more(id));
            candidates.sort_by(|one, other| {
                rank(one.0).partial_cmp(&rank(other.0)).unwrap_or(Ordering::Equal)
            });
            let mut chosen = Vec::new();
            self.fill(&mut chosen, candidates);
            let mut replicas: Vec<_> = chosen.into_iter().map(|(id, _)| id).collect();
            replicas.sort_by_key(|id| led.get(id).copied());
            *led.entry(replicas[0]).or_default() += 1;
            for &id in &replicas {
                *held.entry(id).or_default() += 1.0;
                weights.add_replica(id);
            }
            replicas
        };
        partitions.map(place).collect()
    }

    fn fill(&self, chosen: &mut Vec<Site<'a>>, mut candidates: Vec<Site<'a>>) {
        while chosen.len() < self.factor
            && let Some(best) = emptiest_rack(&candidates, chosen)
        {
            chosen.push(candidates.remove(best));
        }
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

        self.fill(&mut chosen, others);
        self.fill(&mut chosen, self.absent.clone());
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
