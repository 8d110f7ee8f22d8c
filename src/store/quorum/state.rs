//! What the voters agree on, and the commands that change it.
//!
//! Both are stored as JSON, so that a later version can add a field and still read them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kring_rules::controller::MAX_BROKERS;
use kring_rules::metadata::{
    Change, ClusterSecret, Endpoint, Image, NamedSettings, SecurityChange, Topic,
};
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, DirectoryId};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use crate::store::stored_cluster::StoredCluster;

/// Above the controller's own limit, which has the better message.
const MAX_CLAIMS: usize = 2 * MAX_BROKERS;

#[derive(Clone, Debug)]
pub struct State {
    /// Made at the founding. Two quorums can have one cluster id, but never this.
    pub quorum: Uuid,
    pub secret: ClusterSecret,
    pub election: Election,
    pub claims: BTreeMap<BrokerId, (BrokerEpoch, Claimant)>,
    pub last_broker_epoch: BrokerEpoch,
    pub image: Image,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Election {
    pub epoch: ControllerEpoch,
    /// Raft's term in which it was held. The office ends with that term.
    pub term: u64,
    pub controller: Option<(BrokerId, Endpoint)>,
}

/// The process that has a broker id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub incarnation: Uuid,
    pub directories: Vec<DirectoryId>,
    pub link: Option<Endpoint>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Elect {
        epoch: ControllerEpoch,
        controller: (BrokerId, Endpoint),
    },
    Write {
        epoch: ControllerEpoch,
        sequence: u64,
        changes: Vec<Change>,
    },
    /// `version` is that of the claim that it replaces.
    Claim {
        id: BrokerId,
        version: Option<i32>,
        claimant: Claimant,
    },
    Release {
        id: BrokerId,
        incarnation: Uuid,
    },
}

/// An encoded [`Command`]. It may hold credentials, so no log shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload(Arc<str>);

#[derive(Serialize, Deserialize)]
struct StoredState {
    quorum: Uuid,
    secret: ClusterSecret,
    election: Election,
    claims: BTreeMap<BrokerId, (BrokerEpoch, Claimant)>,
    last_broker_epoch: BrokerEpoch,
    cluster: StoredCluster,
    topics: Vec<Arc<Topic>>,
    security: Vec<SecurityChange>,
    /// Format version 1 has none.
    #[serde(default)]
    named: Vec<NamedSettings>,
}

impl State {
    /// The first state of a new quorum. Its epochs go on from `epoch` and from those in the image.
    pub fn found(image: Image, secret: ClusterSecret, epoch: ControllerEpoch) -> Self {
        let last_broker_epoch = image.brokers.values().map(|it| it.epoch).max().unwrap_or_default();
        let (election, claims) = (Election { epoch, ..Election::default() }, BTreeMap::new());
        Self { quorum: Uuid::new_v4(), secret, election, claims, last_broker_epoch, image }
    }

    pub fn claim_version(&self, id: BrokerId) -> Option<i32> {
        self.claims.get(&id).map(|(epoch, _)| epoch.0 as i32)
    }

    pub fn has_room_for(&self, id: BrokerId) -> bool {
        self.claims.len() < MAX_CLAIMS || self.claims.contains_key(&id)
    }

    /// Says whether the command took effect. One that was overtaken on its way has none.
    pub fn apply(&mut self, term: u64, command: &Command) -> bool {
        match command {
            Command::Elect { epoch, controller } if *epoch == self.election.epoch.next() => {
                self.election =
                    Election { epoch: *epoch, term, controller: Some(controller.clone()) };
            }
            Command::Write { epoch, sequence, changes }
                if *epoch == self.election.epoch
                    && *sequence == self.image.version.sequence + 1 =>
            {
                self.image.version.sequence = *sequence;
                for change in changes {
                    self.image.apply(change);
                    if let Change::Unregister { id } = change {
                        self.claims.remove(id);
                    }
                }
            }
            Command::Claim { id, version, claimant }
                if *version == self.claim_version(*id) && self.has_room_for(*id) =>
            {
                self.last_broker_epoch = self.last_broker_epoch.next();
                self.claims.insert(*id, (self.last_broker_epoch, claimant.clone()));
            }
            Command::Release { id, incarnation }
                if self.claims.get(id).is_some_and(|it| it.1.incarnation == *incarnation) =>
            {
                self.claims.remove(id);
            }
            _ => return false,
        }
        true
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&json(&StoredState {
            quorum: self.quorum,
            secret: self.secret.clone(),
            election: self.election.clone(),
            claims: self.claims.clone(),
            last_broker_epoch: self.last_broker_epoch,
            cluster: StoredCluster::of(&self.image),
            topics: self.image.topics.values().cloned().collect(),
            security: self.image.security_changes().collect(),
            named: self.image.named_settings().collect(),
        }))
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredState {
            quorum,
            secret,
            election,
            claims,
            last_broker_epoch,
            cluster,
            topics,
            security,
            named,
        } = serde_json::from_str(<&str>::deserialize(deserializer)?).map_err(de::Error::custom)?;
        let mut image = cluster.into_image();
        topics.into_iter().for_each(|topic| image.insert_topic(Arc::unwrap_or_clone(topic)));
        security.iter().for_each(|change| image.apply_security(change));
        named.iter().for_each(|settings| image.apply_named(settings));
        Ok(Self { quorum, secret, election, claims, last_broker_epoch, image })
    }
}

impl Payload {
    pub fn of(command: &Command) -> Self {
        Self(json(command).into())
    }

    pub fn command(&self) -> serde_json::Result<Command> {
        serde_json::from_str(&self.0)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a command of {} bytes", self.bytes())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("metadata has only string and number keys")
}
