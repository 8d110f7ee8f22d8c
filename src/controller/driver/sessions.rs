//! Keeps this broker in a session with the store, and registered there.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kring_rules::metadata::{Broker, ClusterSecret, Revision};
use kring_runtime::clock;
use kring_runtime::control::sleep;
use kring_wire::ids::{BrokerEpoch, BrokerId};
use tracing::{info, warn};

use super::node::Node;
use super::{claiming, election};
use crate::controller::ControlError;
use crate::store::{ClusterStore, Connector, ExpectedCluster, Member, SequenceMark, StoreError};

/// After a failure, so that a lasting one is neither a busy loop nor a flood in the log.
const PAUSE: Duration = Duration::from_millis(500);

/// A starting broker's session, and what it has read there.
pub(super) struct FirstSession {
    pub store: Rc<dyn ClusterStore>,
    pub secret: ClusterSecret,
    /// As the controller last knew them.
    pub brokers: BTreeMap<BrokerId, Broker>,
}

/// Tries until `zookeeper.connection.timeout.ms` has passed.
pub(super) async fn open_first(
    connector: &Connector,
    expected: ExpectedCluster,
) -> Result<FirstSession, ControlError> {
    let (config, seen) =
        (&connector.config, SequenceMark::new(connector.directories.clone()).read()?);
    let timeout_ms = config.zookeeper_connection_timeout_ms.unsigned_abs();
    let deadline = clock::now() + Duration::from_millis(timeout_ms.into());
    let attempt = async || {
        let store = open(connector, expected, &seen).await?;
        store.prepare(config).await?;
        let (secret, brokers) = (store.secret().await?, store.stored_brokers().await?);
        Ok(FirstSession { store, secret, brokers })
    };
    loop {
        match attempt().await {
            Err(ControlError::Store(error @ StoreError::Interrupted { .. }))
                if clock::now() < deadline =>
            {
                warn!(%error, "lost ZooKeeper while starting");
            }
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
}

/// Returns the broker's epoch. The first session may end before that, as during a long recovery.
pub(super) async fn claim_first(
    connector: &Connector,
    store: &mut Rc<dyn ClusterStore>,
    own: &Member,
) -> Result<BrokerEpoch, ControlError> {
    loop {
        match claiming::claim_id(&**store, own, &connector.config.security().inter_broker).await {
            Err(ControlError::Store(error @ StoreError::Interrupted { .. })) => {
                warn!(%error, "lost ZooKeeper while starting");
            }
            outcome => return outcome,
        }
        *store = open_first(connector, ExpectedCluster::Used(store.cluster_id())).await?.store;
    }
}

/// Takes part in elections through one session after another, until the broker must stop.
pub(super) async fn run(
    node: Rc<Node>,
    connector: Connector,
    mut store: Rc<dyn ClusterStore>,
    own: Member,
) {
    loop {
        node.store.replace(Some(store.clone()));
        while !store.has_ended() {
            let Err(error) = election::follow_controller(&node, &*store, &own).await;
            let is_damaged = matches!(error, StoreError::Damaged { .. });
            if !node.is_clustered() || (is_damaged && node.applied.borrow().is_none()) {
                return node.fail(error.into());
            }
            warn!(%error, "cannot follow the controller");
            sleep(PAUSE).await;
        }
        warn!("the ZooKeeper session has ended; produce and fetch go on under the last image");
        store = match renew(&node, &connector, &own).await {
            Ok(store) => store,
            Err(error) => return node.fail(error),
        };
        info!("a new ZooKeeper session has begun");
    }
}

async fn renew(
    node: &Node,
    connector: &Connector,
    own: &Member,
) -> Result<Rc<dyn ClusterStore>, ControlError> {
    let attempt = async || {
        let seen = node.image().map(|image| image.revision());
        let cluster = ExpectedCluster::Used(node.handle.cluster());
        let store = open(connector, cluster, seen.as_slice()).await?;
        claiming::claim_id(&*store, own, &node.config.current_security().inter_broker).await?;
        Ok(store)
    };
    loop {
        match attempt().await {
            Err(ControlError::Store(
                error @ (StoreError::Unreachable { .. }
                | StoreError::Interrupted { .. }
                | StoreError::Rejected { .. }),
            )) => warn!(%error, "still without ZooKeeper"),
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
}

/// Refuses a store that lacks a write which this broker has `seen`.
async fn open(
    connector: &Connector,
    expected: ExpectedCluster,
    seen: &[Revision],
) -> Result<Rc<dyn ClusterStore>, ControlError> {
    let store = connector.open(expected).await?;
    let (sequence, history) = store.history().await?;
    ControlError::check_history((sequence, &history), seen)?;
    Ok(store)
}
