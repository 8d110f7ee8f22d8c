//! Whether a broker may have the node `/brokers/ids/N`.

use std::time::Duration;

use kring_wire::ids::DirectoryId;

use crate::link::Incarnation;
use crate::metadata::NodeOwner;

/// ZooKeeper expires sessions in ticks, so a dead one outlasts its timeout by a little.
const EXPIRY_MARGIN: Duration = Duration::from_secs(4);

pub struct Claimant<'a> {
    pub incarnation: Incarnation,
    pub directories: &'a [DirectoryId],
}

/// What a new connection to the address in the node has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Refused,
    /// The process that answered. A restarted broker listens first, and so finds itself.
    Answered(Incarnation),
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The node is this session's own.
    Held,
    /// Delete the node and create it anew, in one write that checks the claim's version.
    Replace,
    Wait,
    /// The node has outlived its session timeout, so a live broker has this id.
    Duplicate,
}

/// Whether a node that has been there for `waited` must be a live broker's.
pub fn has_outlived_its_session(owner: &NodeOwner, waited: Duration) -> bool {
    waited > owner.session_timeout + EXPIRY_MARGIN
}

/// Decides about a node that exists. `waited` counts from when this very node was first seen.
pub fn claim(claimant: &Claimant, owner: &NodeOwner, probe: Probe, waited: Duration) -> Claim {
    if owner.incarnation == Some(claimant.incarnation) {
        return if owner.in_this_session { Claim::Held } else { Claim::Replace };
    }
    // Equal directories alone could be a cloned disk, and a refusal alone could be a firewall.
    let same_directories = !owner.directories.is_empty()
        && owner.directories.len() == claimant.directories.len()
        && owner.directories.iter().all(|directory| claimant.directories.contains(directory));
    let gone = probe == Probe::Refused || probe == Probe::Answered(claimant.incarnation);
    if same_directories && gone {
        Claim::Replace
    } else if has_outlived_its_session(owner, waited) {
        Claim::Duplicate
    } else {
        Claim::Wait
    }
}
