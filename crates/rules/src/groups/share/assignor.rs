//! Kafka's `simple` assignor: every partition gets the same number of members, and every member
//! about the same number of partitions.

use std::collections::{BTreeMap, BTreeSet};

use kring_wire::ids::PartitionId;

use crate::groups::consumer::{Assignment, Subscriber, audiences};

pub const NAME: &str = "simple";

/// Gives the assignments in the order of `members`.
pub fn assign(
    partitions: impl Iterator<Item = PartitionId>,
    members: &[Subscriber],
) -> Vec<Assignment> {
    let audiences = audiences(members);
    let mut by_audience = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        if let Some(audience) = audiences.get(&partition.topic) {
            by_audience.entry(audience).or_default().push(partition);
        }
    }
    let mut assignments = vec![Assignment::new(); members.len()];
    for (audience, partitions) in by_audience {
        let previous = Vec::from_iter(audience.iter().map(|&member| members[member].previous));
        for (&member, share) in audience.iter().zip(divide(&partitions, &previous)) {
            assignments[member].extend(share);
        }
    }
    assignments
}

/// Among members that all subscribe to these partitions. They keep what they can of the `previous`.
fn divide(partitions: &[PartitionId], previous: &[&Assignment]) -> Vec<Assignment> {
    let members_each = previous.len().div_ceil(partitions.len());
    let places = partitions.len() * members_each;
    let (fair, mut spare) = (places / previous.len(), places % previous.len());
    let mut vacancies: BTreeMap<_, _> = partitions.iter().map(|&it| (it, members_each)).collect();

    let keep = |previous: &&Assignment| {
        let mut claim = |partition: &&PartitionId| {
            vacancies.get_mut(partition).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        };
        let kept = previous.iter().filter(&mut claim).take(fair + usize::from(spare > 0));
        let kept: Assignment = kept.copied().collect();
        spare -= usize::from(kept.len() > fair);
        kept
    };
    let mut shares: Vec<Assignment> = previous.iter().map(keep).collect();

    let mut by_load: BTreeSet<_> = shares.iter().map(Assignment::len).zip(0..).collect();
    for (partition, left) in vacancies {
        for _ in 0..left {
            let lacks = |&&(_, member): &&(usize, usize)| !shares[member].contains(&partition);
            let (load, member) = *by_load.iter().find(lacks).expect("there are enough members");
            by_load.remove(&(load, member));
            by_load.insert((load + 1, member));
            shares[member].insert(partition);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::TopicId;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn members_that_come_and_go_stay_level_and_leave_no_partition_unread() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let id = |index| PartitionId { topic: TopicId(Uuid::nil()), index };
            let (partitions, mut shares) =
                (Vec::from_iter((0..random.i32(1..12)).map(id)), Vec::new());
            for _ in 0..20 {
                random.shuffle(&mut shares);
                shares.resize(random.usize(1..30), Assignment::new());
                shares = divide(&partitions, &Vec::from_iter(&shares));

                let readers = |partition| shares.iter().filter(|it| it.contains(partition)).count();
                let each = shares.len().div_ceil(partitions.len());
                assert!(partitions.iter().all(|it| readers(it) == each), "seed {seed}");
                let loads = BTreeSet::from_iter(shares.iter().map(Assignment::len));
                let (least, most) = (loads.first().unwrap(), loads.last().unwrap());
                assert!(*least > 0 && most - least <= 1, "seed {seed}: {loads:?}");
                assert_eq!(divide(&partitions, &Vec::from_iter(&shares)), shares, "seed {seed}");
            }
        }
    }
}
