//! Carries out the rules' effects, as tasks on the control thread.

mod active;
mod balancing;
mod claiming;
mod controller_plane;
mod election;
mod failure_detector;
mod following;
mod forwarding;
mod losses;
mod marking;
mod node;
mod orders;
mod reporting;
mod sessions;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kring_config::{Config, Cordon};
use kring_rules::link::{BrokerRegistration, Load, Reply, Request};
use kring_rules::metadata::{Broker, ClusterSecret, Endpoint, Image, Overrides};
use kring_rules::replication::{RecoveryReport, ReplicaPosition};
use kring_runtime::control::{TaskSet, timeout};
use kring_wire::ids::{BrokerEpoch, ClusterId, PartitionId};
use tokio::sync::mpsc;
use tracing::warn;

pub use self::controller_plane::ControllerPlane;
use self::node::Node;
use self::sessions::FirstSession;
use super::handle::Queues;
use super::{ControlError, ControlHandle, Process};
use crate::security::sasl;
use crate::store::{ClusterStore, Connector, ExpectedCluster, Member, SequenceMark};

/// Longer than a takeover from a frozen controller, with the default settings.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(8);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a starting broker says about itself.
#[derive(Clone, Debug)]
pub struct Registration {
    pub endpoints: Vec<Endpoint>,
    pub recovery: RecoveryReport,
}

/// The data plane, as the control plane sees it.
#[expect(async_fn_in_trait, reason = "it is called on the control thread only")]
pub trait LocalBroker {
    /// Returns when every shard serves under `image`.
    async fn apply(&self, image: Arc<Image>, own_epoch: BrokerEpoch) -> Result<(), ControlError>;

    async fn positions(&self) -> Vec<ReplicaPosition>;

    /// The partitions whose logs cannot be used, and so have no position.
    async fn offline_logs(&self) -> BTreeSet<PartitionId>;

    /// The load since the last call, and when it was read.
    async fn load(&self, takes_inventory: bool) -> (Instant, Load);
}

/// A store that has been opened and found to be this broker's.
pub struct ControlPlane {
    connector: Connector,
    store: Rc<dyn ClusterStore>,
    handle: ControlHandle,
    queues: Queues,
    last_run: Option<BrokerEpoch>,
    brokers: usize,
}

impl ControlPlane {
    pub async fn connect(
        connector: Connector,
        expected: ExpectedCluster,
        process: Arc<Process>,
    ) -> Result<Self, ControlError> {
        let FirstSession { store, secret, brokers } =
            sessions::open_first(&connector, expected).await?;
        let (handle, queues) = ControlHandle::new(connector.config.clone(), process, None);
        handle.enter(store.cluster_id(), secret);
        let last_run = brokers.get(&connector.config.node_id).map(Broker::epoch_in_directories);
        Ok(Self { connector, store, handle, queues, last_run, brokers: brokers.len() })
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.handle.cluster()
    }

    /// The epoch that this broker's last run has left in its directories, if it had one.
    pub fn last_run(&self) -> Option<BrokerEpoch> {
        self.last_run
    }

    /// How many the store knew of.
    pub fn brokers(&self) -> usize {
        self.brokers
    }

    pub fn secret(&self) -> &ClusterSecret {
        self.handle.secret()
    }

    pub fn handle(&self) -> ControlHandle {
        self.handle.clone()
    }

    /// Returns once the controller has stored its verdict on the registration, and `local` serves
    /// under it. The listeners must be accepting. Runs on the control thread.
    pub async fn join(
        self,
        registration: Registration,
        local: impl LocalBroker + Clone + 'static,
    ) -> Result<Membership, ControlError> {
        let Self { connector, mut store, handle, queues, .. } = self;
        let config = Arc::clone(&connector.config);
        let own = describe(&config, &handle, &registration)?;
        // A later session registers again, but the process keeps this epoch: it has not restarted.
        let epoch = sessions::claim_first(&connector, &mut store, &own).await?;
        let mark = SequenceMark::new(connector.directories.clone());
        let (node, mut failures) = Node::new(config, handle, mark, epoch);
        node.store.replace(Some(store.clone()));
        let (node, mut tasks) = (Rc::new(node), TaskSet::new());
        tasks.spawn(sessions::run(node.clone(), connector, store, own));
        tasks.spawn(following::poll(node.clone()));
        tasks.spawn(following::apply(node.clone(), local.clone()));
        tokio::select! {
            registered = register(&node, registration) => registered?,
            Some(failure) = failures.recv() => return Err(failure),
        }
        tasks.spawn(forwarding::run(node.clone(), queues));
        tasks.spawn(reporting::report(node.clone(), local));
        Ok(Membership { node, tasks, failures })
    }
}

/// A broker's place in its cluster. Dropping it stops the control plane without a word.
pub struct Membership {
    node: Rc<Node>,
    tasks: TaskSet<()>,
    failures: mpsc::Receiver<ControlError>,
}

impl Membership {
    pub fn epoch(&self) -> BrokerEpoch {
        self.node.epoch
    }

    /// Resolves only when the broker must stop.
    pub async fn failed(&mut self) -> ControlError {
        self.failures.recv().await.expect("the node holds a sender")
    }

    /// Hands over leadership, resigns and deregisters, in bounded time.
    pub async fn leave(mut self) {
        let node = &self.node;
        if node.is_clustered() && node.config.controlled_shutdown_enable && !node.has_failed() {
            let request = Request::Stop { broker: node.config.node_id, epoch: node.epoch };
            let store = node.store.borrow().clone().expect("a member has a session");
            let is_taken_over = tokio::select! {
                biased;
                outcome = timeout(HANDOVER_TIMEOUT, node.call_and_apply(request)) => outcome.is_ok(),
                () = store.until_stopped() => false,
            };
            if !is_taken_over {
                warn!("no controller took over this broker's partitions in time");
            }
        }
        _ = timeout(CLOSE_TIMEOUT, node.mark_writer.flush()).await;
        self.tasks.shutdown().await;
        if let Some(store) = self.node.store.take()
            && let name = store.name()
            && timeout(CLOSE_TIMEOUT, store.close()).await.is_err()
        {
            warn!("{name} did not confirm the end of the session, which will expire");
        }
    }
}

fn describe(
    config: &Config,
    handle: &ControlHandle,
    registration: &Registration,
) -> Result<Member, ControlError> {
    let listener = config.inter_broker_listener_name.clone();
    let link = registration.endpoints.iter().find(|endpoint| endpoint.listener == listener);
    if link.is_none() && config.is_clustered() {
        return Err(ControlError::NoLinkListener { listener });
    }
    let with_protocol =
        |it: &Endpoint| (it.listener.clone(), config.security().protocol_name(&it.listener));
    Ok(Member {
        id: config.node_id,
        incarnation: handle.incarnation(),
        directories: registration.recovery.directories.iter().map(|it| it.id).collect(),
        endpoints: registration.endpoints.clone(),
        protocols: registration.endpoints.iter().map(with_protocol).collect(),
        link: link.cloned(),
        rack: config.broker_rack.clone(),
    })
}

async fn register(node: &Node, registration: Registration) -> Result<(), ControlError> {
    let id = node.config.node_id;
    let minimum = node.config.topic(&Overrides::new()).min_insync_replicas;
    let first_user = node.config.security().first_user.as_ref().map(|(user, password)| {
        let seed = node.handle.secret().salt_seed();
        (user.as_str().into(), sasl::derive_credentials(&seed, user, password))
    });
    // A controller that is no broker does not know the listeners' names, and watches the first.
    let mut endpoints = registration.endpoints;
    endpoints.sort_by_key(|it| it.listener != node.config.inter_broker_listener_name);
    let registration = BrokerRegistration {
        id,
        epoch: node.epoch,
        endpoints,
        rack: node.config.broker_rack.clone(),
        min_insync_replicas: minimum as usize,
        cordon: Cordon::of(&node.config),
        recovery: registration.recovery,
        first_user,
    };
    match node.call_and_apply(Request::Register(registration)).await {
        Reply::Done(_) => Ok(()),
        Reply::StoreTooOld { partitions } => {
            let names: Vec<_> =
                partitions.iter().map(|(topic, at)| format!("{topic}-{at}")).collect();
            let evidence = format!(
                "these have later leader epochs here, and to accept that they must be moved out \
                 of the log directory: {}",
                names.join(" ")
            );
            Err(ControlError::StoreTooOld { evidence })
        }
        Reply::TooLarge => Err(ControlError::NoRoom),
        _ => Err(ControlError::Replaced { id }),
    }
}
