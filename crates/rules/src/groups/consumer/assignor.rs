//! The ways to divide a group's partitions among its members.

use std::collections::{BTreeMap, BTreeSet};

use kring_wire::ids::{PartitionId, TopicId};

use super::records::Assignment;
use super::uniform;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assignor {
    /// As even as the subscriptions allow, moving as few partitions as it can.
    Uniform,
    /// Each topic in consecutive runs, so that topics of equal size are divided alike.
    Range,
}

pub struct Subscriber<'a> {
    pub topics: BTreeSet<TopicId>,
    pub previous: &'a Assignment,
}

/// The number of partitions of every subscribed topic.
pub type Sizes = BTreeMap<TopicId, i32>;

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Gives the assignments in the order of `members`.
    pub fn assign(self, sizes: &Sizes, members: &[Subscriber]) -> Vec<Assignment> {
        match self {
            Self::Uniform => uniform::assign(sizes, members),
            Self::Range => assign_ranges(sizes, members),
        }
    }
}

/// The positions in `members` of each topic's subscribers.
pub fn audiences(members: &[Subscriber]) -> BTreeMap<TopicId, Vec<usize>> {
    let mut audiences: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        for &topic in &member.topics {
            audiences.entry(topic).or_default().push(position);
        }
    }
    audiences
}

fn assign_ranges(sizes: &Sizes, members: &[Subscriber]) -> Vec<Assignment> {
    let mut assignments = vec![Assignment::new(); members.len()];
    for (topic, audience) in audiences(members) {
        let mut rest = (0..sizes[&topic]).map(|index| PartitionId { topic, index });
        for (served, &member) in audience.iter().enumerate() {
            let share = rest.len().div_ceil(audience.len() - served);
            assignments[member].extend(rest.by_ref().take(share));
        }
    }
    assignments
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use uuid::Uuid;

    use super::*;

    fn topic(number: usize) -> TopicId {
        TopicId(Uuid::from_u128(number as u128))
    }

    /// Each subscription is a bit mask of topics.
    fn assign(
        assignor: Assignor,
        sizes: &[i32],
        masks: &[u8],
        previous: &[Assignment],
    ) -> Vec<Assignment> {
        let none = Assignment::new();
        let member = |(position, mask): (usize, &u8)| Subscriber {
            topics: (0..sizes.len()).filter(|bit| mask >> bit & 1 == 1).map(topic).collect(),
            previous: previous.get(position).unwrap_or(&none),
        };
        let members: Vec<_> = masks.iter().enumerate().map(member).collect();
        assignor.assign(&(0..).map(topic).zip(sizes.iter().copied()).collect(), &members)
    }

    #[test]
    fn ranges_divide_equal_topics_alike() {
        let indexes = |assignment: &Assignment| assignment.iter().map(|it| it.index).collect();
        let assignments = assign(Assignor::Range, &[5, 5], &[3, 3, 3], &[]);
        let indexes: Vec<Vec<i32>> = assignments.iter().map(indexes).collect();
        assert_eq!(indexes, [vec![0, 1, 0, 1], vec![2, 3, 2, 3], vec![4, 4]]);
    }

    #[test]
    fn a_newcomer_gets_a_part_of_every_topic() {
        let alone = assign(Assignor::Uniform, &[4, 4], &[3], &[]);
        let pair = assign(Assignor::Uniform, &[4, 4], &[3, 3], &alone);
        assert_eq!(pair[1].iter().filter(|partition| partition.topic == topic(0)).count(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(848), ..Default::default() })]

        #[test]
        fn each_partition_goes_to_one_subscriber(
            assignor in prop_oneof![Just(Assignor::Uniform), Just(Assignor::Range)],
            sizes in prop::array::uniform4(1..12),
            before in prop::collection::vec(0_u8..16, 0..7),
            masks in prop::collection::vec(0_u8..16, 0..7),
        ) {
            let previous = assign(assignor, &[8; 4], &before, &[]);
            let assignments = assign(assignor, &sizes, &masks, &previous);
            let mut expected = 0;
            for (bit, size) in sizes.into_iter().enumerate() {
                let audience = || (0..masks.len()).filter(|&member| masks[member] >> bit & 1 == 1);
                let Some(least) = audience().map(|it| assignments[it].len()).min() else { continue };
                for index in 0..size {
                    let partition = PartitionId { topic: topic(bit), index };
                    let owner = audience().find(|&it| assignments[it].contains(&partition)).unwrap();
                    prop_assert!(assignor == Assignor::Range || assignments[owner].len() <= least + 1);
                    expected += 1;
                }
            }
            prop_assert_eq!(assignments.iter().map(Assignment::len).sum::<usize>(), expected);
        }

        #[test]
        fn equal_subscribers_keep_all_that_an_even_division_allows(
            sizes in prop::array::uniform3(1..30),
            before in prop::collection::vec(0_u8..8, 1..9),
            count in 1_usize..9,
        ) {
            let previous = assign(Assignor::Range, &sizes, &before, &[]);
            let assignments = assign(Assignor::Uniform, &sizes, &vec![7; count], &previous);
            let total = sizes.iter().sum::<i32>() as usize;
            let had = || previous.iter().take(count).map(Assignment::len);
            let larger_shares = had().filter(|&had| had > total / count).count().min(total % count);
            let most = had().map(|had| had.min(total / count)).sum::<usize>() + larger_shares;
            let kept = previous.iter().zip(&assignments).map(|(old, new)| old.intersection(new).count());
            prop_assert_eq!(kept.sum::<usize>(), most);
        }
    }
}
