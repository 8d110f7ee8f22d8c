//! The uniform assignor: keep what may be kept, give the rest to those who have least, then move
//! partitions until no member has one that a subscriber with two fewer could take.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use kring_wire::ids::{PartitionId, TopicId};

use super::assignor::{Sizes, Subscriber, audiences};
use super::records::Assignment;

#[derive(Clone, Default)]
struct Share {
    topics: BTreeMap<TopicId, Vec<i32>>,
    load: usize,
}

impl Share {
    fn give(&mut self, partition: PartitionId) {
        self.topics.entry(partition.topic).or_default().push(partition.index);
        self.load += 1;
    }

    /// Takes from the topic of which it has most, so that each topic stays spread out.
    fn take_for(&mut self, receiver: &Subscriber) -> Option<PartitionId> {
        let wanted = self.topics.iter_mut().filter(|(topic, _)| receiver.topics.contains(topic));
        let (&topic, indexes) = wanted.max_by_key(|(_, indexes)| indexes.len())?;
        let index = indexes.pop()?;
        self.load -= 1;
        Some(PartitionId { topic, index })
    }
}

pub fn assign(sizes: &Sizes, members: &[Subscriber]) -> Vec<Assignment> {
    let mut shares = vec![Share::default(); members.len()];
    let mut kept = Assignment::new();
    for (member, share) in members.iter().zip(&mut shares) {
        for &partition in member.previous {
            let PartitionId { topic, index } = partition;
            if member.topics.contains(&topic) && index < sizes[&topic] && kept.insert(partition) {
                share.give(partition);
            }
        }
    }
    place_the_rest(sizes, members, &kept, &mut shares);
    while even_out(members, &mut shares) {}
    let flatten = |share: Share| {
        let topics = share.topics.into_iter();
        topics
            .flat_map(|(topic, all)| all.into_iter().map(move |index| PartitionId { topic, index }))
    };
    shares.into_iter().map(|share| flatten(share).collect()).collect()
}

fn place_the_rest(sizes: &Sizes, members: &[Subscriber], kept: &Assignment, shares: &mut [Share]) {
    let mut audiences = Vec::from_iter(audiences(members));
    // Topics with little choice go first, and the others fill in around them.
    audiences.sort_by_key(|(_, audience)| audience.len());
    for (topic, audience) in audiences {
        let mut by_load: BinaryHeap<_> =
            audience.into_iter().map(|member| Reverse((shares[member].load, member))).collect();
        let partitions = (0..sizes[&topic]).map(|index| PartitionId { topic, index });
        for partition in partitions.filter(|partition| !kept.contains(partition)) {
            if let Some(mut least) = by_load.peek_mut() {
                let Reverse((load, member)) = &mut *least;
                shares[*member].give(partition);
                *load += 1;
            }
        }
    }
}

/// Says whether it moved anything. Each move lowers the sum of the squared loads, so this ends.
fn even_out(members: &[Subscriber], shares: &mut [Share]) -> bool {
    let mut receivers: BTreeSet<_> = shares.iter().map(|share| share.load).zip(0..).collect();
    let mut donors: BinaryHeap<_> = receivers.iter().copied().collect();
    let mut moved = false;
    while let Some((_, donor)) = donors.pop() {
        let load = shares[donor].load;
        let mut poorer = receivers.iter().take_while(|(other, _)| other + 1 < load);
        let found = poorer.find_map(|&(other, receiver)| {
            Some((other, receiver, shares[donor].take_for(&members[receiver])?))
        });
        let Some((other, receiver, partition)) = found else { continue };
        shares[receiver].give(partition);
        receivers.remove(&(load, donor));
        receivers.remove(&(other, receiver));
        receivers.extend([(load - 1, donor), (other + 1, receiver)]);
        donors.push((load - 1, donor));
        moved = true;
    }
    moved
}
