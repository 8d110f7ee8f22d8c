//! Either store, as the faults and the checkers see it.

mod quorum;

use std::any::Any;
use std::net::Ipv4Addr;
use std::rc::Rc;

use clap::ValueEnum;
use kring::store::zookeeper::model::Ensemble;
use kring_rules::metadata::Image;
use kring_runtime::simulation::Host;
pub use quorum::{Quorum, volume_of};

use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StoreKind {
    Quorum,
    Zookeeper,
}

impl StoreKind {
    /// They take turns, so that each gets every scenario.
    pub fn of(seed: u64) -> Self {
        if (seed / 4).is_multiple_of(2) { Self::Quorum } else { Self::Zookeeper }
    }
}

pub enum Store {
    ZooKeeper(Ensemble, Host),
    Quorum(Rc<Quorum>),
}

/// ZooKeeper runs again once this is dropped.
struct Stopped(Ensemble);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.resume();
    }
}

impl Store {
    /// A quorum if any of the nodes is a controller.
    pub fn start(nodes: &[Rc<Node>]) -> Self {
        let voters: Vec<_> = nodes.iter().filter(|it| it.metadata.is_some()).cloned().collect();
        if voters.is_empty() {
            let host = Host::new("zookeeper", Ipv4Addr::new(10, 0, 1, 1).into());
            return Self::ZooKeeper(Ensemble::start(host), host);
        }
        Self::Quorum(Quorum::watch(voters))
    }

    pub fn hosts(&self) -> Vec<Host> {
        match self {
            Self::ZooKeeper(_, host) => vec![*host],
            Self::Quorum(quorum) => quorum.voters.iter().map(|voter| voter.host).collect(),
        }
    }

    /// What is stored at this moment.
    pub fn image(&self) -> Image {
        match self {
            Self::ZooKeeper(ensemble, _) => ensemble.image("/").expect("the stored tree is sound"),
            Self::Quorum(quorum) => quorum.state().image.clone(),
        }
    }

    /// The id of the node that was elected last, and the epoch of that election.
    pub fn election(&self) -> (Option<i32>, i32) {
        match self {
            Self::ZooKeeper(ensemble, _) => {
                let read = |path| serde_json::from_slice(&ensemble.read(path)?).ok();
                let number = |value: &serde_json::Value| Some(value.as_i64()? as i32);
                let id =
                    read("/controller").and_then(|it: serde_json::Value| number(&it["brokerid"]));
                (id, read("/controller_epoch").as_ref().and_then(number).unwrap_or(0))
            }
            Self::Quorum(quorum) => {
                let election = &quorum.state().election;
                (election.controller.as_ref().map(|it| it.0.0), election.epoch.0)
            }
        }
    }

    /// Calls `observer` after each write.
    pub fn observe(&self, observer: impl Fn() + 'static) {
        match self {
            Self::ZooKeeper(ensemble, _) => ensemble.observe(move |_| observer()),
            Self::Quorum(quorum) => quorum.observe(move |_, _| observer()),
        }
    }

    /// Nothing is stored until the result is dropped. A quorum's leader stays up if it can.
    pub fn stop(&self) -> Box<dyn Any> {
        match self {
            Self::ZooKeeper(ensemble, _) => {
                ensemble.stop();
                Box::new(Stopped(ensemble.clone()))
            }
            Self::Quorum(quorum) => {
                let mut voters: Vec<_> = quorum.voters.iter().collect();
                fastrand::shuffle(&mut voters);
                voters.sort_by_key(|voter| Some(voter.id) == self.election().0);
                voters.truncate(voters.len().div_ceil(2));
                Box::new(voters.into_iter().map(Node::kill).collect::<Vec<_>>())
            }
        }
    }

    /// Returns what takes the whole store back to this moment.
    pub fn back_up(&self) -> Box<dyn FnOnce()> {
        match self {
            Self::ZooKeeper(ensemble, _) => {
                let (ensemble, backup) = (ensemble.clone(), ensemble.backup());
                Box::new(move || ensemble.restore(&backup))
            }
            Self::Quorum(quorum) => Box::new(Rc::clone(quorum).back_up()),
        }
    }
}
