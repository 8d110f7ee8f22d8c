//! Gives each local replica a shard and a log directory. Nothing on disk depends on the shard.
//!
//! In a cluster a partition has the same *home* shard on every broker. So a shard has one stream
//! from each other broker, and not one from each shard of those.

mod disk_loads;
mod shard_balancer;

use kring_rules::link::Flow;
use kring_rules::metadata::{Image, Topic};
use kring_runtime::hash::HashMap;
use kring_wire::ids::{BrokerId, PartitionId};

use self::disk_loads::DiskLoads;
pub use self::shard_balancer::{ShardBalancer, ShardMove};
use crate::metrics::Reading;
use crate::shard::Location;

/// Differences in traffic below this do not decide a placement.
const LOAD_STEP_BYTES_PER_SECOND: u64 = 8 << 20;

pub struct Locations {
    locations: HashMap<PartitionId, Location>,
    shards: Vec<ShardUse>,
    pub disks: DiskLoads,
    /// How many the cluster has. Absent on a standalone broker.
    pub brokers: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct ShardUse {
    traffic_steps: u64,
    partitions: usize,
}

impl Locations {
    pub fn new(shards: usize, directories: usize) -> Self {
        Self {
            locations: HashMap::default(),
            shards: vec![ShardUse::default(); shards],
            disks: DiskLoads::new(directories),
            brokers: None,
        }
    }

    pub fn set_traffic(&mut self, bytes_per_second: impl Iterator<Item = u64>) {
        for (shard, rate) in self.shards.iter_mut().zip(bytes_per_second) {
            shard.traffic_steps = rate / LOAD_STEP_BYTES_PER_SECOND;
        }
    }

    /// Counts what was written for the directories. Reads mostly come from the page cache.
    pub fn observe(&mut self, reading: &Reading) {
        for (id, usage) in &reading.replicas {
            if let Some(directory) = self.locations.get(id).and_then(|location| location.directory)
            {
                let flows = [Flow::Produce, Flow::Replication, Flow::CatchUp];
                self.disks.note_written(directory, flows.iter().map(|&it| usage.traffic[it]).sum());
            }
        }
    }

    /// Places a log that is on disk already, and returns its shard.
    pub fn place_found(&mut self, id: PartitionId, directory: usize) -> usize {
        self.place(id, Some(directory), &mut vec![0; self.shards.len()]).shard
    }

    /// For a start with a directory offline: whatever was not found may be in that one.
    pub fn place_unfound_offline(&mut self, image: &Image, me: BrokerId) {
        for (id, state) in image.partitions() {
            if state.replicas.contains(&me) && !self.locations.contains_key(&id) {
                self.place(id, None, &mut vec![0; self.shards.len()]);
            }
        }
    }

    /// The replicas that have no directory.
    pub fn offline(&self) -> impl Iterator<Item = PartitionId> {
        self.locations
            .iter()
            .filter(|(_, location)| location.directory.is_none())
            .map(|(&id, _)| id)
    }

    /// The locations of a topic's partitions, placing those that are new here. `preferred` gives the
    /// directory that was asked for a new one, by its index.
    pub fn locations_of(
        &mut self,
        topic: &Topic,
        me: BrokerId,
        preferred: impl Fn(i32) -> Option<usize>,
    ) -> Vec<Option<Location>> {
        let id = |index| PartitionId { topic: topic.id, index };
        // A topic's leaders and its followers are each spread evenly, as leading costs more.
        let mut siblings = [vec![0; self.shards.len()], vec![0; self.shards.len()]];
        let mut on_disks = vec![0; self.disks.directories()];
        let local =
            || (0..).zip(&topic.partitions).filter(|(_, state)| state.replicas.contains(&me));
        for (index, state) in local() {
            if let Some(location) = self.locations.get(&id(index)) {
                siblings[usize::from(state.replicas[0] == me)][location.shard] += 1;
                location.directory.inspect(|&place| on_disks[place] += 1);
            }
        }
        let mut locations = vec![None; topic.partitions.len()];
        for (index, state) in local() {
            let known = self.locations.get(&id(index)).copied();
            let siblings = &mut siblings[usize::from(state.replicas[0] == me)];
            locations[index as usize] = known.or_else(|| {
                if state.is_missing_on(me) {
                    return None;
                }
                let directory = self.disks.choose(preferred(index), &on_disks);
                directory.inspect(|&place| on_disks[place] += 1);
                Some(self.place(id(index), directory, siblings))
            });
        }
        locations
    }

    fn place(
        &mut self,
        id: PartitionId,
        directory: Option<usize>,
        siblings: &mut [usize],
    ) -> Location {
        let emptiest = || (0..self.shards.len()).min_by_key(|&it| (siblings[it], self.shards[it]));
        let shard = self.home_unless_busy(id).or_else(emptiest).expect("there is a shard");
        let busiest = self.shards.iter().map(|load| load.traffic_steps).max().unwrap_or(0);
        siblings[shard] += 1;
        let load = &mut self.shards[shard];
        load.partitions += 1;
        // It is expected to bring some traffic, or all new partitions would go to one idle shard.
        load.traffic_steps = busiest.min(load.traffic_steps + 1);
        if let Some(place) = directory {
            self.disks.add(place);
        }
        let location = Location { shard, directory };
        self.locations.insert(id, location);
        location
    }

    fn home_unless_busy(&self, id: PartitionId) -> Option<usize> {
        let home = home_shard(id, self.shards.len(), self.brokers?);
        let idlest = self.shards.iter().map(|load| load.traffic_steps).min()?;
        (self.shards[home].traffic_steps <= idlest + idlest / 2 + 1).then_some(home)
    }

    /// Forgets the partitions that `image` does not assign here, and returns them.
    pub fn retire(&mut self, image: &Image, me: BrokerId) -> Vec<(PartitionId, Location)> {
        let is_assigned =
            |id| image.partition(id).is_some_and(|state| state.replicas.contains(&me));
        let retired: Vec<_> = self.locations.extract_if(|&id, _| !is_assigned(id)).collect();
        for (_, location) in &retired {
            self.shards[location.shard].partitions -= 1;
            if let Some(place) = location.directory {
                self.disks.remove(place);
            }
        }
        retired
    }

    pub fn shard_of(&self, id: PartitionId) -> Option<usize> {
        self.locations.get(&id).map(|location| location.shard)
    }

    pub fn note_move(&mut self, id: PartitionId, to: usize) {
        if let Some(location) = self.locations.get_mut(&id) {
            self.shards[std::mem::replace(&mut location.shard, to)].partitions -= 1;
            self.shards[to].partitions += 1;
        }
    }

    /// A partition that has gone offline meanwhile stays so.
    pub fn note_directory_move(&mut self, id: PartitionId, from: usize, to: usize) {
        if let Some(location) =
            self.locations.get_mut(&id).filter(|location| location.directory == Some(from))
        {
            location.directory = Some(to);
            self.disks.remove(from);
            self.disks.add(to);
        }
    }

    /// Returns the partitions that were in it.
    pub fn take_directory_offline(&mut self, directory: usize) -> Vec<PartitionId> {
        self.disks.take_offline(directory);
        let inside =
            self.locations.iter_mut().filter(|(_, location)| location.directory == Some(directory));
        inside
            .map(|(&id, location)| {
                location.directory = None;
                id
            })
            .collect()
    }
}

/// A topic's partitions go to the shards in turn, and so do its leaders to the brokers. Where the
/// two counts have a common divisor, a broker's leaders would always meet the same few shards, so
/// the turn then shifts by one whenever the pattern repeats.
fn home_shard(id: PartitionId, shards: usize, brokers: usize) -> usize {
    let divides_both = |it: &usize| shards.is_multiple_of(*it) && brokers.is_multiple_of(*it);
    let divisor = (1..=shards.min(brokers)).rfind(divides_both).unwrap_or(1);
    let (index, period) = (id.index as usize, shards * brokers.max(1) / divisor);
    // The controller takes the first broker from the id's low bits.
    let first = (id.topic.0.as_u128() >> 96) as usize;
    (first + index + index / period % divisor) % shards
}

#[cfg(test)]
mod tests {
    use kring_rules::metadata::PartitionState;
    use kring_wire::ids::TopicId;

    use super::*;

    const ME: BrokerId = BrokerId(0);

    fn shards_for(placement: &mut Locations, preferred_leaders: &[i32]) -> Vec<usize> {
        let state = |&first: &i32| PartitionState {
            replicas: vec![BrokerId(first), ME],
            ..PartitionState::default()
        };
        let partitions = preferred_leaders.iter().map(state).collect();
        let topic = Topic {
            id: TopicId::random(),
            name: "t".into(),
            partitions,
            overrides: Default::default(),
        };
        placement
            .locations_of(&topic, ME, |_| None)
            .into_iter()
            .map(|location| location.unwrap().shard)
            .collect()
    }

    #[test]
    fn a_topics_leaders_are_spread_over_the_shards() {
        let shards = shards_for(&mut Locations::new(3, 1), &[0, 1, 2, 0, 1, 2, 0, 1, 2]);
        let mut leaders = [shards[0], shards[3], shards[6]];
        leaders.sort_unstable();
        assert_eq!(leaders, [0, 1, 2]);
    }

    #[test]
    fn home_shards_spread_a_topic_and_each_brokers_leaders_evenly() {
        let mut random = fastrand::Rng::with_seed(1);
        for (shards, brokers) in (1..=24).flat_map(|shards| (1..=8).map(move |it| (shards, it))) {
            let (topic, count) = (TopicId::random(), random.i32(1..400));
            let spread = |first: i32, step: usize| {
                let mut counts = vec![0; shards];
                for index in (first..count).step_by(step) {
                    counts[home_shard(PartitionId { topic, index }, shards, brokers)] += 1;
                }
                counts.iter().max().unwrap() - counts.iter().min().unwrap()
            };
            let even = spread(0, 1) <= 1 && (0..brokers as i32).all(|it| spread(it, brokers) <= 1);
            assert!(even, "{count} partitions, {shards} shards, {brokers} brokers");
        }
    }

    #[test]
    fn new_partitions_avoid_a_busy_shard_until_the_others_may_be_as_busy() {
        let mut placement = Locations::new(2, 1);
        placement.set_traffic([3 * LOAD_STEP_BYTES_PER_SECOND, 0].into_iter());
        let shards: Vec<_> = (0..5).flat_map(|_| shards_for(&mut placement, &[0])).collect();
        assert_eq!(shards, [1, 1, 1, 0, 0]);
    }
}
