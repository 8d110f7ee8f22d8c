//! Decides which partitions go from a hot shard to a cool one. It has no I/O and no clock.

use kring_runtime::hash::HashMap;
use kring_wire::ids::PartitionId;

use crate::metrics::Reading;

/// An append or a read costs a shard about as much as this many bytes do.
const TRANSFER_COST_BYTES: u64 = 16 << 10;
/// Moves start when the coolest shard is this far below the hottest in two rounds running, and go
/// on until it is within the second share.
const START_GAP: f64 = 0.25;
const STOP_GAP: f64 = 0.1;
/// A round's moves must take this share off the hottest shard.
const LEAST_RELIEF: f64 = 0.05;
const MAX_MOVES_PER_ROUND: usize = 64;
/// After a move, or an attempt at one, a partition stays for this many rounds.
const REST_ROUNDS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShardMove {
    pub id: PartitionId,
    pub from: usize,
    pub to: usize,
}

#[derive(Default)]
pub struct ShardBalancer {
    /// Of this round, in bytes.
    costs: HashMap<PartitionId, u64>,
    was_hot: Option<usize>,
    rounds_of_rest: HashMap<PartitionId, u32>,
}

/// One shard's round.
#[derive(Clone, Default)]
pub struct ShardCost {
    pub cost_bytes: u64,
    /// Those that may move, with their costs.
    partitions: Vec<(u64, PartitionId)>,
}

impl ShardBalancer {
    pub fn observe(&mut self, reading: &Reading) {
        for (&id, usage) in &reading.replicas {
            *self.costs.entry(id).or_default() +=
                usage.traffic.total() + usage.transfers * TRANSFER_COST_BYTES;
        }
    }

    pub fn end_round(
        &mut self,
        shards: usize,
        shard_of: impl Fn(PartitionId) -> Option<usize>,
    ) -> Vec<ShardCost> {
        let mut shard_costs = vec![ShardCost::default(); shards];
        for (id, cost) in std::mem::take(&mut self.costs) {
            let Some(shard_cost) = shard_of(id).map(|shard| &mut shard_costs[shard]) else {
                continue;
            };
            shard_cost.cost_bytes += cost;
            if !self.rounds_of_rest.contains_key(&id) {
                shard_cost.partitions.push((cost, id));
            }
        }
        self.rounds_of_rest.retain(|_, rounds| {
            *rounds -= 1;
            *rounds > 0
        });
        shard_costs
    }

    /// Only a shard that `is_busy` gives partitions away.
    pub fn decide(&mut self, shard_costs: Vec<ShardCost>, is_busy: &[bool]) -> Vec<ShardMove> {
        let mut costs: Vec<_> = shard_costs.iter().map(|it| it.cost_bytes as f64).collect();
        let coolest = |costs: &[f64]| {
            (0..costs.len())
                .min_by(|&a, &b| costs[a].total_cmp(&costs[b]))
                .expect("there is a shard")
        };
        let floor = costs[coolest(&costs)];
        let hot = (0..costs.len())
            .filter(|&it| is_busy[it] && costs[it] - floor > START_GAP * costs[it])
            .filter(|&it| shard_costs[it].can_shed(costs[it] - floor))
            .max_by_key(|&it| (self.was_hot == Some(it), shard_costs[it].cost_bytes));
        let was_hot = std::mem::replace(&mut self.was_hot, hot);
        let Some(from) = hot.filter(|_| hot == was_hot) else { return Vec::new() };

        let (before, mut moves) = (costs[from], Vec::new());
        let mut partitions = shard_costs[from].partitions.clone();
        partitions.sort_unstable();
        for (cost, id) in partitions.into_iter().rev() {
            let (to, cost) = (coolest(&costs), cost as f64);
            let gap = costs[from] - costs[to];
            if gap <= STOP_GAP * costs[from] || moves.len() == MAX_MOVES_PER_ROUND {
                break;
            }
            if narrows(gap, cost) {
                (costs[from], costs[to]) = (costs[from] - cost, costs[to] + cost);
                moves.push(ShardMove { id, from, to });
            }
        }
        self.was_hot = None;
        if costs[from] > (1.0 - LEAST_RELIEF) * before {
            return Vec::new();
        }
        self.rounds_of_rest.extend(moves.iter().map(|it| (it.id, REST_ROUNDS)));
        moves
    }
}

impl ShardCost {
    /// A shard that one partition keeps busy must not stand in the way of the next hottest.
    fn can_shed(&self, gap: f64) -> bool {
        let small = self.partitions.iter().filter(|&&(cost, _)| narrows(gap, cost as f64));
        small.map(|&(cost, _)| cost as f64).sum::<f64>() >= LEAST_RELIEF * self.cost_bytes as f64
    }
}

/// Whether moving `cost` leaves at most half of the gap the other way round.
fn narrows(gap: f64, cost: f64) -> bool {
    cost <= 0.75 * gap
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::TopicId;
    use uuid::Uuid;

    use super::*;

    /// Partitions by their index, each with its shard and its cost.
    struct Broker {
        shard_balancer: ShardBalancer,
        shards: usize,
        partitions: Vec<(usize, u64)>,
    }

    impl Broker {
        fn new(shards: usize, partitions: &[(usize, u64)]) -> Self {
            Self {
                shard_balancer: ShardBalancer::default(),
                shards,
                partitions: partitions.to_vec(),
            }
        }

        /// Returns the number of moves.
        fn round(&mut self, is_busy: bool) -> usize {
            let id = |index| PartitionId { topic: TopicId(Uuid::nil()), index };
            self.shard_balancer.costs =
                (0..).zip(&self.partitions).map(|(i, it)| (id(i), it.1)).collect();
            let shard_of = |id: PartitionId| Some(self.partitions[id.index as usize].0);
            let shard_costs = self.shard_balancer.end_round(self.shards, shard_of);
            let moves = self.shard_balancer.decide(shard_costs, &vec![is_busy; self.shards]);
            moves.iter().for_each(|it| self.partitions[it.id.index as usize].0 = it.to);
            moves.len()
        }

        fn rounds(&mut self, count: usize) -> usize {
            (0..count).map(|_| self.round(true)).sum()
        }

        fn costs(&self) -> Vec<u64> {
            let on = |shard| self.partitions.iter().filter(move |it| it.0 == shard);
            (0..self.shards).map(|shard| on(shard).map(|it| it.1).sum()).collect()
        }
    }

    #[test]
    fn a_shard_is_relieved_in_its_second_hot_round_and_only_if_it_is_busy() {
        let mut broker = Broker::new(2, &[(0, 50), (0, 50), (1, 10)]);
        assert_eq!([false, false, true, true].map(|is_busy| broker.round(is_busy)), [0, 0, 0, 1]);
        assert_eq!(broker.costs(), [50, 60]);
    }

    #[test]
    fn a_spike_of_one_round_moves_nothing() {
        let mut broker = Broker::new(2, &[(0, 50), (0, 50), (1, 100)]);
        for cost in [50, 150, 50, 150, 50] {
            broker.partitions[0].1 = cost;
            assert_eq!(broker.round(true), 0);
        }
    }

    #[test]
    fn one_huge_partition_stays_and_does_not_hide_the_next_shard() {
        let mut broker = Broker::new(3, &[(0, 1000), (0, 1), (1, 300), (1, 300)]);
        assert_eq!(broker.rounds(10), 1);
        assert_eq!(broker.costs(), [1001, 300, 300]);
    }

    #[test]
    fn a_partition_rests_after_a_move() {
        let mut broker = Broker::new(2, &[(0, 100), (0, 30)]);
        assert_eq!(broker.rounds(2), 1);
        broker.partitions = vec![(0, 0), (1, 30), (1, 100)];
        assert_eq!(broker.rounds(REST_ROUNDS as usize + 1), 0);
        assert_eq!(broker.rounds(1), 1);
    }

    #[test]
    fn steady_load_comes_to_rest_and_no_round_heats_the_hottest_shard() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (shards, count) = (random.usize(1..6), random.usize(..60));
            let partition = |_| (random.usize(..shards) / 2, random.u64(1..100).pow(3));
            let mut broker = Broker::new(shards, &(0..count).map(partition).collect::<Vec<_>>());
            for _ in 0..40 {
                let hottest = broker.costs().into_iter().max();
                broker.round(true);
                assert!(broker.costs().into_iter().max() <= hottest, "seed {seed}");
            }
            assert_eq!(broker.rounds(10), 0, "seed {seed}");
        }
    }
}
