//! Who is the controller, and whose a broker id is, as a store reports them.

use std::time::Duration;

use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, DirectoryId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Endpoint;

/// `/controller` and `/controller_epoch`, as of one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControllerNode {
    pub epoch: ControllerEpoch,
    /// The version of `/controller_epoch`, which every write of a controller checks.
    pub version: i32,
    /// `BrokerId::NONE` if the node holds something else than a broker's id.
    pub elected: Option<BrokerId>,
}

/// Whose node a broker finds under its own id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeOwner {
    /// In ZooKeeper, the zxid that created the node.
    pub epoch: BrokerEpoch,
    pub incarnation: Option<Uuid>,
    pub in_this_session: bool,
    pub directories: Vec<DirectoryId>,
    pub link: Option<Endpoint>,
    pub session_timeout: Duration,
}
