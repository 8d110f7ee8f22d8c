//! How the leader of a classic group divides one topic's partitions.

use std::cmp::Reverse;

use crate::input::clients::Assignor;

/// What a member says that it has, or had.
#[derive(Clone, Default)]
pub struct Claim {
    pub generation: i32,
    pub partitions: Vec<i32>,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// The partitions of each member, in the order of their claims.
    pub fn assign(self, claims: &[Claim], partitions: usize) -> Vec<Vec<i32>> {
        let members = claims.len();
        let first =
            |rank: usize| (rank * (partitions / members) + rank.min(partitions % members)) as i32;
        let share = |rank| match self {
            Self::Range => (first(rank)..first(rank + 1)).collect(),
            _ => (rank as i32..partitions as i32).step_by(members).collect(),
        };
        match self {
            _ if members == 0 => Vec::new(),
            Self::Range | Self::RoundRobin => (0..members).map(share).collect(),
            Self::Sticky => keep_evenly(claims, partitions, false),
            Self::CooperativeSticky => keep_evenly(claims, partitions, true),
        }
    }
}

/// Moves as few partitions as an even division allows. With `is_cooperative`, one that moves goes to
/// nobody in this round, so that its owner can give it up first.
fn keep_evenly(claims: &[Claim], partitions: usize, is_cooperative: bool) -> Vec<Vec<i32>> {
    let mut ranks = Vec::from_iter(0..claims.len());
    ranks.sort_by_key(|&rank| Reverse(claims[rank].generation));
    let (mut shares, mut is_owned) = (vec![Vec::new(); claims.len()], vec![false; partitions]);
    for &rank in &ranks {
        let mut take = |partition: &&i32| {
            is_owned.get_mut(**partition as usize).is_some_and(|it| !std::mem::replace(it, true))
        };
        shares[rank].extend(claims[rank].partitions.iter().filter(&mut take));
    }
    ranks.sort_by_key(|&rank| Reverse(shares[rank].len()));
    let quota = |place| partitions / claims.len() + usize::from(place < partitions % claims.len());
    let mut free = Vec::from_iter((0..partitions as i32).filter(|&it| !is_owned[it as usize]));
    for (place, &rank) in ranks.iter().enumerate() {
        let kept = quota(place).min(shares[rank].len());
        let surplus = shares[rank].split_off(kept);
        free.extend(surplus.into_iter().filter(|_| !is_cooperative));
    }
    let mut free = free.into_iter();
    for (place, &rank) in ranks.iter().enumerate() {
        let missing = quota(place) - shares[rank].len();
        shares[rank].extend(free.by_ref().take(missing));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(shares: &[Vec<i32>]) -> Vec<Claim> {
        shares.iter().map(|it| Claim { generation: 1, partitions: it.clone() }).collect()
    }

    #[test]
    fn each_partition_goes_to_one_member() {
        let three = claims(&[vec![], vec![], vec![]]);
        assert_eq!(Assignor::Range.assign(&three, 5), [vec![0, 1], vec![2, 3], vec![4]]);
        assert_eq!(Assignor::RoundRobin.assign(&three, 2), [vec![0], vec![1], vec![]]);
    }

    #[test]
    fn a_cooperative_group_moves_in_two_rounds_what_a_sticky_one_moves_in_one() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let (mut before, partitions) =
                (vec![Vec::new(); random.usize(1..6)], random.usize(..20));
            for partition in 0..partitions as i32 {
                let owner = random.usize(..=before.len());
                before.get_mut(owner).into_iter().for_each(|it| it.push(partition));
            }
            let first = Assignor::CooperativeSticky.assign(&claims(&before), partitions);
            for (share, had) in first.iter().zip(&before) {
                let is_anybodys = |it: &i32| before.concat().contains(it);
                assert!(share.iter().all(|it| had.contains(it) || !is_anybodys(it)));
            }
            let second = Assignor::CooperativeSticky.assign(&claims(&first), partitions);
            for after in [second, Assignor::Sticky.assign(&claims(&before), partitions)] {
                let mut all = after.concat();
                all.sort_unstable();
                assert!(all.into_iter().eq(0..partitions as i32));
                for (share, had) in after.iter().zip(&before) {
                    assert!(share.len().abs_diff(after[0].len()) <= 1);
                    let kept = share.iter().filter(|it| had.contains(it)).count();
                    assert_eq!(kept, had.len().min(share.len()));
                }
            }
        }
    }
}
