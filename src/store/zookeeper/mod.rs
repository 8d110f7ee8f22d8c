//! The store of a cluster: Kafka's classic tree in ZooKeeper, with our own state under `/kring`.

mod access;
mod client;
mod load;
mod membership;
#[cfg(simulation)]
pub mod model;
mod nodes;
mod orders;
mod security;
mod session;
mod upgrade;
mod watch;
mod write;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use async_trait::async_trait;
use kring_config::Config;
use kring_rules::metadata::{
    Batch, Broker, ClusterSecret, ControllerNode, Endpoint, History, Image, MAX_WRITE_BYTES,
};
use kring_wire::ids::{BrokerId, ClusterId};

use self::session::Session;
use self::watch::TreeWatch;
use self::write::FencedTree;
use super::{
    AdminOrder, Changed, ClaimState, ClusterStore, ConfigOrder, ExpectedCluster, Fence, Member,
    StoreError, Subject, Watch, WriteOutcome,
};

pub(super) struct ZooKeeperStore {
    session: Session,
    cluster: ClusterId,
    /// Deleted topics whose nodes are still to be removed, by this broker as the controller.
    tombstones: RefCell<BTreeSet<String>>,
}

impl ZooKeeperStore {
    pub async fn open(config: &Config, expected: ExpectedCluster) -> Result<Self, StoreError> {
        let (session, cluster) = Session::open(config, expected).await?;
        Ok(Self { session, cluster, tombstones: RefCell::default() })
    }

    fn under<'a>(&'a self, fence: &'a Fence) -> FencedTree<'a> {
        FencedTree { session: &self.session, fence, tombstones: &self.tombstones }
    }
}

#[async_trait(?Send)]
impl ClusterStore for ZooKeeperStore {
    fn name(&self) -> &'static str {
        "ZooKeeper"
    }

    fn cluster_id(&self) -> ClusterId {
        self.cluster
    }

    async fn prepare(&self, config: &Config) -> Result<(), StoreError> {
        if config.zookeeper_set_acl.is_none() {
            self.session.check_exposure(self.cluster).await?;
        }
        self.session.upgrade().await?;
        if config.zookeeper_set_acl == Some(true) {
            self.session.secure_tree().await?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.session.has_ended()
    }

    async fn until_connected(&self, connected: bool) {
        self.session.until_connected(connected).await;
    }

    async fn watch(&self, subject: Subject) -> Result<Box<dyn Watch>, StoreError> {
        Ok(Box::new(TreeWatch::open(self.session.client.clone(), subject).await?))
    }

    async fn close(self: Rc<Self>) {
        let mut states = self.session.client.state_watcher();
        // The client ends its session when its last clone is dropped.
        drop(self);
        let mut state = states.state();
        while !state.is_terminated() {
            state = states.changed().await;
        }
    }

    async fn members(&self) -> Result<BTreeSet<BrokerId>, StoreError> {
        self.session.present_brokers().await
    }

    async fn read_claim(&self, id: BrokerId) -> Result<ClaimState, StoreError> {
        self.session.read_claim(id).await
    }

    async fn register(&self, seen: &ClaimState, own: &Member) -> Result<(), StoreError> {
        self.session.write_claim(seen, own).await
    }

    async fn controller(&self) -> Result<(ControllerNode, Option<Endpoint>), StoreError> {
        self.session.read_controller().await
    }

    async fn campaign(
        &self,
        seen: ControllerNode,
        own: &Member,
    ) -> Result<Option<Fence>, StoreError> {
        self.session.become_controller(seen, own).await
    }

    async fn raise_fence(&self, fence: &Fence) -> Result<(), StoreError> {
        self.under(fence).raise_fence().await
    }

    async fn history(&self) -> Result<(u64, History), StoreError> {
        self.session.history().await
    }

    async fn secret(&self) -> Result<ClusterSecret, StoreError> {
        self.session.secret().await
    }

    async fn stored_brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError> {
        self.session.stored_brokers().await
    }

    fn batch_bytes(&self) -> usize {
        MAX_WRITE_BYTES
    }

    async fn load(&self, fence: &Fence) -> Result<Image, StoreError> {
        self.under(fence).load().await
    }

    async fn write(&self, fence: &Fence, batch: &Batch) -> WriteOutcome {
        match self.under(fence).write(batch).await {
            Ok(()) => WriteOutcome::Stored,
            Err(error) if self.got_no_reply(&error) => WriteOutcome::Unknown,
            Err(error) => WriteOutcome::Failed(error),
        }
    }

    async fn read_sequence(&self, fence: &Fence) -> Result<u64, StoreError> {
        self.under(fence).read_sequence().await
    }

    async fn admin_orders(&self) -> Result<Vec<AdminOrder>, StoreError> {
        self.session.admin_orders().await
    }

    async fn dismiss(&self, fence: &Fence, order: &AdminOrder) -> Result<(), StoreError> {
        self.under(fence).dismiss(order).await
    }

    async fn config_orders(
        &self,
        fence: &Fence,
        changed: Changed,
    ) -> Result<Vec<ConfigOrder>, StoreError> {
        self.under(fence).config_orders(changed).await
    }
}
