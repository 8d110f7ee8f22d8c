//! The cluster's store: the controller's state, the brokers' membership, and the election.
//!
//! A cluster keeps them in a quorum of its own or in ZooKeeper, and a standalone broker in a file.
//! The control plane sees only [`ClusterStore`].

mod embedded;
mod error;
mod expected;
mod membership;
mod orders;
pub mod quorum;
mod sequence_mark;
mod stored_cluster;
pub mod zookeeper;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
pub use error::StoreError;
pub use expected::ExpectedCluster;
use kring_config::{Config, Store};
use kring_rules::link::{QuorumRequest, Reply};
use kring_rules::metadata::{
    Batch, Broker, ClusterSecret, ControllerNode, Endpoint, History, Image,
};
use kring_wire::ids::{BrokerId, ClusterId};
pub use membership::{ClaimState, Fence, Member};
pub use orders::{AdminOrder, ConfigOrder, Instruction, PartitionOrder};
pub use sequence_mark::SequenceMark;

/// What it takes to reach the store that `config` names.
pub struct Connector {
    pub config: Arc<Config>,
    /// The log directories that are online.
    pub directories: Vec<PathBuf>,
    /// Set if the store is a quorum.
    pub quorum: Option<Rc<quorum::Client>>,
}

impl Connector {
    /// Begins a session. An empty store founds a cluster, unless the directories have been used.
    pub async fn open(
        &self,
        expected: ExpectedCluster,
    ) -> Result<Rc<dyn ClusterStore>, StoreError> {
        let config = &*self.config;
        Ok(match (&self.quorum, config.store()) {
            (Some(client), _) => {
                Rc::new(quorum::QuorumStore::open(config, client, expected).await?)
            }
            (None, Store::ZooKeeper) => {
                Rc::new(zookeeper::ZooKeeperStore::open(config, expected).await?)
            }
            (None, _) => Rc::new(embedded::EmbeddedStore::open(&self.directories, expected)?),
        })
    }
}

/// One broker's session with the store. Its registration and its office as the controller last
/// no longer than the session.
#[async_trait(?Send)]
pub trait ClusterStore {
    // The session.

    /// For the log.
    fn name(&self) -> &'static str;

    fn cluster_id(&self) -> ClusterId;

    /// Checks the store and brings it up to date, for a starting broker that has accepted its
    /// [history](Self::history).
    async fn prepare(&self, config: &Config) -> Result<(), StoreError>;

    /// An ended session never works again: [`open`] a new one.
    fn has_ended(&self) -> bool;

    /// Whether the operation that failed may be tried again, and may have taken effect.
    fn got_no_reply(&self, error: &StoreError) -> bool {
        matches!(error, StoreError::Interrupted { .. }) && !self.has_ended()
    }

    /// Waits until the session is connected, or is not.
    async fn until_connected(&self, connected: bool);

    /// Waits until the store's own nodes are known to have stopped, so that no call can succeed.
    async fn until_stopped(&self) {
        pending().await
    }

    async fn watch(&self, subject: Subject) -> Result<Box<dyn Watch>, StoreError>;

    /// Resigns, deregisters and ends the session, once its other holders and watches are gone.
    async fn close(self: Rc<Self>);

    // Membership.

    /// The brokers that are registered by a session that has not ended.
    async fn members(&self) -> Result<BTreeSet<BrokerId>, StoreError>;

    async fn read_claim(&self, id: BrokerId) -> Result<ClaimState, StoreError>;

    /// Takes the place of the owner that was `seen`, unless anybody has claimed the id since.
    /// The next [`Self::read_claim`] tells which.
    async fn register(&self, seen: &ClaimState, own: &Member) -> Result<(), StoreError>;

    // The election.

    /// Who has been elected, and where it listens.
    async fn controller(&self) -> Result<(ControllerNode, Option<Endpoint>), StoreError>;

    /// Begins the next epoch with `own` as its controller, which voids every earlier fence.
    /// `None` if the election has changed since it was `seen`.
    async fn campaign(
        &self,
        seen: ControllerNode,
        own: &Member,
    ) -> Result<Option<Fence>, StoreError>;

    /// Makes sure that no write sent so far can still be stored.
    async fn raise_fence(&self, fence: &Fence) -> Result<(), StoreError>;

    // The state that any broker may read.

    /// The number of batches stored so far, and whose they were.
    async fn history(&self) -> Result<(u64, History), StoreError>;

    /// Makes it if the store has none.
    async fn secret(&self) -> Result<ClusterSecret, StoreError>;

    /// The brokers as the controller last knew them.
    async fn stored_brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError>;

    // The controller's state. Under a void fence these fail with `StoreError::Deposed`.

    /// The most that one [`Batch`] may hold.
    fn batch_bytes(&self) -> usize;

    /// Everything stored, with the stored sequence; the caller fills in who controls it.
    async fn load(&self, fence: &Fence) -> Result<Image, StoreError>;

    async fn write(&self, fence: &Fence, batch: &Batch) -> WriteOutcome;

    /// The sequence of the last batch stored.
    async fn read_sequence(&self, fence: &Fence) -> Result<u64, StoreError>;

    // Orders. A store that operators cannot write to has none.

    async fn admin_orders(&self) -> Result<Vec<AdminOrder>, StoreError> {
        Ok(Vec::new())
    }

    /// Removes an order, unless it has been edited since.
    async fn dismiss(&self, _: &Fence, _: &AdminOrder) -> Result<(), StoreError> {
        Ok(())
    }

    /// The settings among those changed that an operator has made differ from those in force.
    async fn config_orders(&self, _: &Fence, _: Changed) -> Result<Vec<ConfigOrder>, StoreError> {
        Ok(Vec::new())
    }

    /// No client can ask this of a store that is no quorum.
    async fn administer_quorum(&self, _: QuorumRequest) -> Reply {
        Reply::Unavailable
    }
}

#[derive(Debug)]
pub enum WriteOutcome {
    Stored,
    /// No reply came: the batch may be stored, now or later.
    Unknown,
    Failed(StoreError),
}

#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Controller,
    Members,
    AdminOrders,
    ConfigOrders,
}

/// Tells of what others do to a [`Subject`].
#[async_trait(?Send)]
pub trait Watch {
    /// Waits for a change, and takes all that have piled up. Fails once the session has ended.
    async fn changed(&mut self) -> Result<Changed, StoreError>;
}

#[derive(Debug, PartialEq)]
pub enum Changed {
    /// The store's own names for what has changed.
    Paths(BTreeSet<String>),
    /// Changes go unseen while a session reconnects.
    Anything,
}

struct NoOtherWriter;

#[async_trait(?Send)]
impl Watch for NoOtherWriter {
    async fn changed(&mut self) -> Result<Changed, StoreError> {
        pending().await
    }
}
