//! What a broker registers, and what it holds once it is elected.

use std::cell::Cell;
use std::collections::BTreeMap;

use kring_rules::metadata::{Endpoint, NodeOwner};
use kring_wire::ids::{BrokerId, ControllerEpoch, DirectoryId};
use uuid::Uuid;

/// What a broker says about itself when it registers.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: BrokerId,
    pub incarnation: Uuid,
    pub directories: Vec<DirectoryId>,
    pub endpoints: Vec<Endpoint>,
    /// The security protocol of each listener.
    pub protocols: BTreeMap<String, &'static str>,
    /// The one that other brokers use. A standalone broker needs none.
    pub link: Option<Endpoint>,
    pub rack: Option<String>,
}

/// Who has a broker id, as of one moment.
#[derive(Clone, Debug)]
pub struct ClaimState {
    pub owner: Option<NodeOwner>,
    /// Rises with each registration of the id, in a store where brokers can race for it.
    pub(super) version: Option<i32>,
}

/// The fencing token of one controller epoch. The store takes a write only with the latest.
#[derive(Debug)]
pub struct Fence {
    epoch: ControllerEpoch,
    pub(super) version: Cell<i32>,
}

impl Fence {
    pub(super) fn new(epoch: ControllerEpoch, version: i32) -> Self {
        Self { epoch, version: Cell::new(version) }
    }

    pub fn epoch(&self) -> ControllerEpoch {
        self.epoch
    }
}
