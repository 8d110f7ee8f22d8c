//! Who should be in a subscription, and what each member says that it holds.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::account::lock;

#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub generation: i32,
    pub partitions: usize,
}

#[derive(Default)]
pub struct Roster(Mutex<Members>);

#[derive(Default)]
struct Members {
    wanted: Vec<usize>,
    enrolled: usize,
    holdings: BTreeMap<usize, Holding>,
}

impl Roster {
    /// Gives the number of a new member, and its place, which one that has left may have had.
    pub fn enrol(&self) -> (usize, usize) {
        let members = &mut *lock(&self.0);
        members.wanted.push(members.enrolled);
        members.enrolled += 1;
        (members.enrolled - 1, members.wanted.len() - 1)
    }

    /// Gives the same of the newest member, which is to leave, unless it is the last.
    pub fn dismiss(&self) -> Option<(usize, usize)> {
        let wanted = &mut lock(&self.0).wanted;
        if wanted.len() > 1 { wanted.pop().zip(Some(wanted.len())) } else { None }
    }

    pub fn report(&self, member: usize, holding: Option<Holding>) {
        let holdings = &mut lock(&self.0).holdings;
        match holding {
            Some(holding) => holdings.insert(member, holding),
            None => holdings.remove(&member),
        };
    }

    /// Whether exactly the wanted members hold all partitions, in one generation. In a share
    /// group each member has one, and several may have the same.
    pub fn is_stable(&self, partitions: usize, is_shared: bool) -> bool {
        let Members { wanted, holdings, .. } = &*lock(&self.0);
        let generations = || holdings.values().map(|holding| holding.generation);
        let counts = || holdings.values().map(|holding| holding.partitions);
        let are_held = match counts().sum::<usize>() {
            held if is_shared => held >= partitions && counts().all(|count| count > 0),
            held => held == partitions,
        };
        holdings.keys().eq(wanted) && generations().min() == generations().max() && are_held
    }
}
