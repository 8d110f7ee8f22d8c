//! The store of a standalone broker. The state is in a file in a log directory, whose lock keeps
//! every other process out. So the session never breaks, and its broker wins every race.

mod database;
mod file;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use kring_config::Config;
use kring_rules::metadata::{
    Batch, Broker, ClusterSecret, ControllerNode, Endpoint, History, Image, NodeOwner,
};
use kring_runtime::control::run_blocking;
use kring_wire::ids::{BrokerId, ClusterId, ControllerEpoch};

pub(super) use self::database::FILE_NAME;
use self::database::MetadataDatabase;
use super::{
    ClaimState, ClusterStore, ExpectedCluster, Fence, Member, NoOtherWriter, StoreError, Subject,
    Watch, WriteOutcome,
};

/// All that a quorum takes over of the store at `path`.
pub(super) fn read(path: &Path) -> Result<(Image, ClusterSecret), StoreError> {
    let database = MetadataDatabase::open_file(path.into())?;
    Ok((database.load()?, database.secret()?))
}

pub(super) struct EmbeddedStore {
    database: MetadataDatabase,
    cluster: ClusterId,
    members: RefCell<BTreeMap<BrokerId, NodeOwner>>,
    controller: Cell<ControllerNode>,
}

impl EmbeddedStore {
    pub fn open(directories: &[PathBuf], expected: ExpectedCluster) -> Result<Self, StoreError> {
        let (database, cluster) = MetadataDatabase::open(directories, expected)?;
        let vacant = ControllerNode { epoch: ControllerEpoch(0), version: 0, elected: None };
        Ok(Self { database, cluster, members: RefCell::default(), controller: Cell::new(vacant) })
    }
}

#[async_trait(?Send)]
impl ClusterStore for EmbeddedStore {
    fn name(&self) -> &'static str {
        FILE_NAME
    }

    fn cluster_id(&self) -> ClusterId {
        self.cluster
    }

    /// Finds any damage before the logs are opened.
    async fn prepare(&self, _: &Config) -> Result<(), StoreError> {
        self.database.load().map(drop)
    }

    fn has_ended(&self) -> bool {
        false
    }

    async fn until_connected(&self, connected: bool) {
        if !connected {
            pending().await
        }
    }

    async fn watch(&self, _: Subject) -> Result<Box<dyn Watch>, StoreError> {
        Ok(Box::new(NoOtherWriter))
    }

    /// Dropping the store closes its file.
    async fn close(self: Rc<Self>) {}

    async fn members(&self) -> Result<BTreeSet<BrokerId>, StoreError> {
        Ok(self.members.borrow().keys().copied().collect())
    }

    async fn read_claim(&self, id: BrokerId) -> Result<ClaimState, StoreError> {
        Ok(ClaimState { owner: self.members.borrow().get(&id).cloned(), version: None })
    }

    async fn register(&self, _: &ClaimState, own: &Member) -> Result<(), StoreError> {
        let last_epoch = self.database.brokers()?.remove(&own.id).map(|stored| stored.epoch);
        let owner = NodeOwner {
            epoch: last_epoch.unwrap_or_default().next(),
            incarnation: Some(own.incarnation),
            in_this_session: true,
            directories: own.directories.clone(),
            link: own.link.clone(),
            session_timeout: Duration::ZERO,
        };
        self.members.borrow_mut().insert(own.id, owner);
        Ok(())
    }

    async fn controller(&self) -> Result<(ControllerNode, Option<Endpoint>), StoreError> {
        let controller = self.controller.get();
        let link = controller.elected.and_then(|id| self.members.borrow().get(&id)?.link.clone());
        Ok((controller, link))
    }

    async fn campaign(
        &self,
        seen: ControllerNode,
        own: &Member,
    ) -> Result<Option<Fence>, StoreError> {
        let (epoch, version) = (seen.epoch.next(), seen.version + 1);
        self.controller.set(ControllerNode { epoch, version, elected: Some(own.id) });
        Ok(Some(Fence::new(epoch, version)))
    }

    /// A write here has always ended by the time it returns.
    async fn raise_fence(&self, _: &Fence) -> Result<(), StoreError> {
        Ok(())
    }

    async fn history(&self) -> Result<(u64, History), StoreError> {
        self.database.history()
    }

    async fn secret(&self) -> Result<ClusterSecret, StoreError> {
        self.database.secret()
    }

    async fn stored_brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError> {
        self.database.brokers()
    }

    fn batch_bytes(&self) -> usize {
        usize::MAX
    }

    async fn load(&self, _: &Fence) -> Result<Image, StoreError> {
        self.database.load()
    }

    async fn write(&self, _: &Fence, batch: &Batch) -> WriteOutcome {
        let (image, changes) = (batch.after.clone(), batch.changes.clone());
        let database = self.database.clone();
        match run_blocking(move || database.write(&image, &changes)).await {
            Ok(()) => WriteOutcome::Stored,
            Err(error) => WriteOutcome::Failed(error),
        }
    }

    async fn read_sequence(&self, _: &Fence) -> Result<u64, StoreError> {
        self.database.history().map(|(sequence, _)| sequence)
    }
}
