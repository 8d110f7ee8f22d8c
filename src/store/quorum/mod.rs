//! The store of a cluster without ZooKeeper: its controllers keep the state with Raft.
//!
//! Raft's leader is the controller, so the controller's reads and writes are local. Each node has
//! one [`Client`], and a node with the controller's role has a [`Voter`] too.

mod client;
mod figures;
mod file;
mod formatted;
mod founding;
mod leadership;
mod machine;
mod messages;
mod peers;
mod raft;
mod reconfiguration;
mod records;
mod runtime;
mod seed;
mod sessions;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod voter;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::rc::Rc;

use async_trait::async_trait;
pub use client::Client;
pub use figures::QuorumFigures;
use kring_config::Config;
use kring_rules::link::{QuorumRequest, Reply};
use kring_rules::metadata::{
    Batch, Broker, ClusterSecret, ControllerNode, Endpoint, History, Image, MAX_WRITE_BYTES,
};
use kring_runtime::control::sleep;
use kring_wire::ids::{BrokerId, ClusterId};
pub use machine::Observer;
pub use raft::VoterNode;
pub use state::{Command, State};
use tokio::sync::watch;
pub use voter::{QuorumCall, Voter, VoterSettings};

use self::messages::{Answer, Opening, Question};
use self::state::{Claimant, Election};
use super::{
    Changed, ClaimState, ClusterStore, ExpectedCluster, Fence, Member, StoreError, Subject, Watch,
    WriteOutcome,
};

const NAME: &str = "the quorum";
/// A quarter of what a message between voters may hold.
const BATCH_BYTES: usize = 4 * MAX_WRITE_BYTES;

pub(super) struct QuorumStore {
    client: Rc<Client>,
    opening: Opening,
    /// Otherwise it is a broker's session.
    is_controller: bool,
}

impl QuorumStore {
    pub async fn open(
        config: &Config,
        client: &Rc<Client>,
        expected: ExpectedCluster,
    ) -> Result<Self, StoreError> {
        let opening = client.open(expected).await?;
        Ok(Self { client: Rc::clone(client), opening, is_controller: config.is_controller() })
    }

    fn voter(&self) -> Result<&Voter, StoreError> {
        self.client.own_voter.as_deref().filter(|_| self.is_controller).ok_or(StoreError::Deposed)
    }
}

#[async_trait(?Send)]
impl ClusterStore for QuorumStore {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cluster_id(&self) -> ClusterId {
        self.opening.view.cluster
    }

    async fn prepare(&self, _: &Config) -> Result<(), StoreError> {
        Ok(())
    }

    /// A claim stays until it is released or replaced, so there is nothing to renew.
    fn has_ended(&self) -> bool {
        false
    }

    async fn until_connected(&self, connected: bool) {
        match self.voter() {
            Ok(voter) => {
                while voter.has_majority() != connected {
                    sleep(voter.timing.heartbeat).await;
                }
            }
            Err(_) if connected => {}
            Err(_) => pending().await,
        }
    }

    async fn until_stopped(&self) {
        self.client.until_majority_has_stopped().await;
    }

    async fn watch(&self, subject: Subject) -> Result<Box<dyn Watch>, StoreError> {
        Ok(match subject {
            Subject::Controller => Box::new(ElectionWatch {
                client: Rc::clone(&self.client),
                seen: self.client.election(),
            }),
            Subject::Members => Box::new(ClaimWatch(self.voter()?.changes())),
            Subject::AdminOrders | Subject::ConfigOrders => Box::new(super::NoOtherWriter),
        })
    }

    async fn close(self: Rc<Self>) {
        let (id, incarnation) = (self.client.config().node_id, self.client.incarnation());
        let release = async {
            while self.client.ask_own_leader(Question::Release { id, incarnation }).await.is_err() {
            }
        };
        if !self.is_controller {
            tokio::select! {
                () = self.until_stopped() => {}
                () = release => {}
            }
        }
    }

    async fn members(&self) -> Result<BTreeSet<BrokerId>, StoreError> {
        let state = self.voter()?.machine().state().ok_or(StoreError::Deposed)?;
        Ok(state.claims.keys().copied().collect())
    }

    async fn read_claim(&self, id: BrokerId) -> Result<ClaimState, StoreError> {
        match self.client.ask_own_leader(Question::ReadClaim(id)).await? {
            Answer::Claim { owner, version } => Ok(ClaimState { owner, version }),
            _ => Err(StoreError::Rejected {
                service: NAME,
                reason: "its answer is malformed".into(),
            }),
        }
    }

    async fn register(&self, seen: &ClaimState, own: &Member) -> Result<(), StoreError> {
        let Member { id, incarnation, directories, link, .. } = own.clone();
        let claimant = Claimant { incarnation, directories, link };
        match self
            .client
            .ask_own_leader(Question::Claim { id, version: seen.version, claimant })
            .await?
        {
            Answer::Full => Err(StoreError::Rejected {
                service: NAME,
                reason: "it has too many brokers".into(),
            }),
            _ => Ok(()),
        }
    }

    async fn controller(&self) -> Result<(ControllerNode, Option<Endpoint>), StoreError> {
        let Election { epoch, controller, .. } = self.client.election();
        let (elected, link) = controller.unzip();
        Ok((ControllerNode { epoch, version: epoch.0, elected }, link))
    }

    async fn campaign(
        &self,
        seen: ControllerNode,
        own: &Member,
    ) -> Result<Option<Fence>, StoreError> {
        let link = own.link.clone().expect("a controller has a listener");
        Ok(self.voter()?.campaign(seen, link).await.map(|epoch| Fence::new(epoch, epoch.0)))
    }

    /// A write here has always ended by the time it returns, or else the term has.
    async fn raise_fence(&self, fence: &Fence) -> Result<(), StoreError> {
        self.voter()?.under(fence.epoch(), |_| ())
    }

    async fn history(&self) -> Result<(u64, History), StoreError> {
        Ok(self.opening.history.clone())
    }

    async fn secret(&self) -> Result<ClusterSecret, StoreError> {
        Ok(self.opening.secret.clone())
    }

    async fn stored_brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError> {
        Ok(self.opening.brokers.clone())
    }

    fn batch_bytes(&self) -> usize {
        BATCH_BYTES
    }

    async fn load(&self, fence: &Fence) -> Result<Image, StoreError> {
        self.voter()?.under(fence.epoch(), Image::clone)
    }

    async fn write(&self, fence: &Fence, batch: &Batch) -> WriteOutcome {
        let write = async { self.voter()?.write(fence.epoch(), batch).await };
        write.await.map_or_else(WriteOutcome::Failed, |()| WriteOutcome::Stored)
    }

    async fn read_sequence(&self, fence: &Fence) -> Result<u64, StoreError> {
        self.voter()?.under(fence.epoch(), |image| image.version.sequence)
    }

    async fn administer_quorum(&self, request: QuorumRequest) -> Reply {
        match self.voter() {
            Ok(voter) => voter.administer(request).await,
            Err(_) => Reply::NotController,
        }
    }
}

struct ElectionWatch {
    client: Rc<Client>,
    seen: Election,
}

#[async_trait(?Send)]
impl Watch for ElectionWatch {
    async fn changed(&mut self) -> Result<Changed, StoreError> {
        self.client.until_election_differs(&self.seen).await;
        self.seen = self.client.election();
        Ok(Changed::Anything)
    }
}

struct ClaimWatch(watch::Receiver<()>);

#[async_trait(?Send)]
impl Watch for ClaimWatch {
    async fn changed(&mut self) -> Result<Changed, StoreError> {
        self.0.changed().await.map(|()| Changed::Anything).or(Err(StoreError::Deposed))
    }
}
