//! Faults of the links between nodes.

use kring_runtime::simulation::{self, Host, Link};

use crate::cluster::Cluster;
use crate::node::Node;
use crate::store::Store;
use crate::{milliseconds, one_in};

/// Its links are up again once it is dropped.
#[derive(Default)]
pub struct Outage(Vec<(Host, Host)>);

impl Outage {
    /// No packet passes between `one` and any of `others`.
    pub fn between(one: Host, others: impl IntoIterator<Item = Host>) -> Self {
        let mut outage = Self::default();
        others
            .into_iter()
            .filter(|&other| other != one)
            .for_each(|other| outage.set_both(one, other, Link::Silent));
        outage
    }

    pub fn set(&mut self, from: Host, to: Host, link: Link) {
        simulation::trace(format_args!("{} to {} is {link:?}", from.name(), to.name()));
        simulation::set_link(from, to, link);
        self.0.push((from, to));
    }

    fn set_both(&mut self, one: Host, other: Host, link: Link) {
        self.set(one, other, link);
        self.set(other, one, link);
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        simulation::trace(format_args!("{} links are up again", self.0.len()));
        self.0.iter().for_each(|&(from, to)| simulation::set_link(from, to, Link::Up));
    }
}

/// Parts the victim, and maybe others with it, from the rest, and maybe from ZooKeeper.
pub fn split(cluster: &Cluster, victim: &Node) -> Outage {
    let others = cluster.other_nodes(victim).map(|node| node.host);
    let (mut inside, mut outside): (Vec<_>, Vec<_>) = others.partition(|_| one_in(4));
    inside.push(victim.host);
    if let Store::ZooKeeper(_, host) = cluster.store {
        outside.extend(fastrand::bool().then_some(host));
    }
    let mut outage = Outage::default();
    for one in inside {
        outside.iter().for_each(|&other| outage.set_both(one, other, Link::Silent));
    }
    outage
}

/// Some of the victim's links are slow, silent or refusing, in one direction.
pub fn bad_link(cluster: &Cluster, victim: &Node) -> Outage {
    let links = [Link::Slow(milliseconds(5..600)), Link::Silent, Link::Refusing];
    let (link, is_inbound) = (fastrand::choice(links).unwrap(), fastrand::bool());
    let mut outage = Outage::default();
    for other in cluster.other_nodes(victim).filter(|_| !one_in(3)) {
        let (from, to) = if is_inbound { (&**other, victim) } else { (victim, &**other) };
        outage.set(from.host, to.host, link);
    }
    outage
}

/// Records do not get from the victim to its followers, or to it from its leaders.
pub fn starve(cluster: &Cluster, victim: &Node) -> Outage {
    let (mut outage, is_inbound) = (Outage::default(), fastrand::bool());
    for other in cluster.others(victim) {
        let (from, to) = if is_inbound { (&**other, victim) } else { (victim, &**other) };
        outage.set(from.host, to.host, Link::Narrow);
    }
    outage
}
