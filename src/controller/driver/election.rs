//! A broker's dealings with ZooKeeper: it keeps a session, follows the controller, and
//! stands for election when its turn comes.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kring_config::Config;
use kring_rules::controller::{Input, Takeover};
use kring_rules::link::Reply;
use kring_rules::metadata::{Image, Revision};
use kring_runtime::clock;
use kring_runtime::control::{sleep, sleep_until};
use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::node::{Node, Route, Target};
use super::{Cluster, active, claiming, failure_detector, orders, upgrade};
use crate::controller::ControlError;
use crate::controller::handle::Envelope;
use crate::store::zookeeper::{BrokerNode, Session, Subtree, TreeStore, Watch};
use crate::store::{SequenceMark, Store, StoreError};

/// After a failure, so that a lasting one is neither a busy loop nor a flood in the log.
const PAUSE: Duration = Duration::from_millis(500);

/// A starting broker's session. It tries until `zookeeper.connection.timeout.ms` has passed.
pub(super) async fn open_first_session(
    config: &Config,
    known_cluster: Option<ClusterId>,
    seen: &[Revision],
) -> Result<(Session, Cluster), ControlError> {
    let timeout_ms = config.zookeeper_connection_timeout_ms.unsigned_abs();
    let deadline = clock::now() + Duration::from_millis(timeout_ms.into());
    loop {
        let open = async {
            let (session, cluster) = open_session(config, known_cluster, seen).await?;
            if config.zookeeper_set_acl.is_none() {
                session.check_exposure(cluster).await?;
            }
            upgrade::run(&session).await?;
            if config.zookeeper_set_acl == Some(true) {
                session.secure_tree().await?;
            }
            let (secret, last_run) =
                (session.secret().await?, session.registered(config.node_id).await?);
            Ok::<_, ControlError>((session, Cluster { id: cluster, secret, last_run }))
        };
        match open.await {
            Err(ControlError::Store(error))
                if Session::was_interrupted(&error) && clock::now() < deadline =>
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
    config: &Config,
    cluster: ClusterId,
    session: &mut Session,
    own: &BrokerNode,
    mark: &SequenceMark,
) -> Result<BrokerEpoch, ControlError> {
    loop {
        match claiming::claim_id(session, own, &config.security().inter_broker).await {
            Err(ControlError::Store(error)) if Session::was_interrupted(&error) => {
                warn!(%error, "lost ZooKeeper while starting");
            }
            outcome => return outcome,
        }
        (*session, ..) = open_first_session(config, Some(cluster), &mark.read()?).await?;
    }
}

/// Refuses a tree that lacks a write which this broker has `seen`.
async fn open_session(
    config: &Config,
    known_cluster: Option<ClusterId>,
    seen: &[Revision],
) -> Result<(Session, ClusterId), ControlError> {
    let (session, cluster) = Session::open(config, known_cluster).await?;
    let (sequence, history) = session.history().await?;
    ControlError::check_history((sequence, &history), seen)?;
    Ok((session, cluster))
}

pub(super) async fn run(node: Rc<Node>, mut session: Session, own: BrokerNode) {
    loop {
        node.session.replace(Some(session.clone()));
        while !session.has_ended() {
            let Err(error) = follow_controller(&node, &session, &own).await;
            if let StoreError::Damaged { .. } = error
                && node.applied.borrow().is_none()
            {
                return node.fail(error.into());
            }
            warn!(%error, "cannot follow the controller");
            sleep(PAUSE).await;
        }
        warn!("the ZooKeeper session has ended; produce and fetch go on under the last image");
        session = match renew_session(&node, &own).await {
            Ok(session) => session,
            Err(error) => return node.fail(error),
        };
        info!("a new ZooKeeper session has begun");
    }
}

async fn renew_session(node: &Node, own: &BrokerNode) -> Result<Session, ControlError> {
    let renew = async || {
        let seen = node.image().map(|image| image.revision());
        let cluster = Some(node.handle.cluster());
        let (session, _) = open_session(&node.config, cluster, seen.as_slice()).await?;
        claiming::claim_id(&session, own, &node.config.security().inter_broker).await?;
        Ok(session)
    };
    loop {
        match renew().await {
            Err(ControlError::Store(
                error @ (StoreError::Unreachable { .. } | StoreError::ZooKeeper(_)),
            )) => warn!(%error, "still without ZooKeeper"),
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
}

async fn follow_controller(
    node: &Node,
    session: &Session,
    own: &BrokerNode,
) -> Result<Infallible, StoreError> {
    let mut watch = session.watch(Subtree::Controller).await?;
    loop {
        let (controller, link) = session.read_controller().await?;
        node.succession.borrow_mut().observe(clock::now(), controller);
        let remote = link.filter(|_| controller.elected != Some(own.id));
        let target = remote.map_or(Target::Nobody, Target::Remote);
        node.set_route(Route { epoch: controller.epoch, target });

        let Some(Takeover { controller, suspect }) = await_turn(node, &mut watch).await? else {
            continue;
        };
        let Some(store) = session.become_controller(controller, own).await? else { continue };
        info!(epoch = %store.epoch(), "this broker is now the controller");
        let ending = act_as_controller(node, &store, &mut watch, suspect).await;
        node.succession.borrow_mut().term_ended();
        warn!(epoch = %store.epoch(), reason = %ending, "this broker is no longer the controller");
        if !matches!(ending, StoreError::Deposed) {
            return Err(ending);
        }
    }
}

/// `None` when `/controller` changes first.
async fn await_turn(node: &Node, watch: &mut Watch) -> Result<Option<Takeover>, StoreError> {
    loop {
        let image = node.image();
        if let Some(takeover) = node.succession.borrow_mut().step(clock::now(), image.as_deref()) {
            return Ok(Some(takeover));
        }
        let deadline = node.succession.borrow().deadline(image.as_deref());
        tokio::select! {
            biased;
            changed = watch.changed() => return changed.map(|_| None),
            () = node.refused.notified() => {}
            () = sleep_until(deadline) => {}
        }
    }
}

/// Returns why the term ended.
async fn act_as_controller(
    node: &Node,
    store: &TreeStore,
    watch: &mut Watch,
    suspect: Option<BrokerId>,
) -> StoreError {
    let (events, mut inbox) = node.handle.open_inbox();
    node.set_route(Route { epoch: store.epoch(), target: Target::Local });
    let loaded = match load(node, store, &mut inbox).await {
        Ok(loaded) => loaded,
        Err(error) => return error,
    };
    let suspect = suspect.and_then(|broker| Some((broker, loaded.brokers.get(&broker)?.epoch)));
    let watch_brokers = async {
        if let Some((broker, epoch)) = suspect {
            let _ = events.send(Envelope::Event(Input::Unreachable { broker, epoch })).await;
        }
        failure_detector::run(node, store, &events).await
    };
    tokio::select! {
        biased;
        ending = active::run(node, store, store.epoch(), loaded, inbox) => ending,
        ending = until_deposed(node, store, watch) => ending,
        never = watch_brokers => match never {},
        never = report_connection(store.session(), &events) => match never {},
        never = orders::run(node, store) => match never {},
    }
}

/// Callers hear meanwhile that this controller lives, so that nobody deposes it for a long load.
async fn load(
    node: &Node,
    store: &TreeStore,
    inbox: &mut mpsc::Receiver<Envelope>,
) -> Result<Image, StoreError> {
    let stall = async {
        while let Some(Envelope::Request { reply, .. }) = inbox.recv().await {
            let _ = reply.send(Reply::Unavailable);
        }
        std::future::pending().await
    };
    let started = clock::now();
    let loaded: Image = tokio::select! {
        loaded = store.load() => loaded?,
        never = stall => never,
    };
    let (id, partitions) = (node.config.node_id, loaded.partitions().count());
    info!(controller = %id, partitions, elapsed = ?clock::since(started), "loaded the cluster's state");
    Ok(loaded)
}

async fn until_deposed(node: &Node, store: &TreeStore, watch: &mut Watch) -> StoreError {
    loop {
        if let Err(error) = watch.changed().await {
            return error;
        }
        // A read that fails is followed by a change of the session's state, and so by another.
        if let Ok((controller, _)) = store.session().read_controller().await
            && (controller.epoch != store.epoch()
                || controller.elected != Some(node.config.node_id))
        {
            return StoreError::Deposed;
        }
    }
}

async fn report_connection(session: &Session, events: &mpsc::Sender<Envelope>) -> Infallible {
    let mut connected = true;
    loop {
        connected = !connected;
        session.until_connected(connected).await;
        match connected {
            true => info!("the controller has ZooKeeper again"),
            false => {
                warn!("the controller has lost ZooKeeper, and makes no changes until it is back")
            }
        }
        let _ = events.send(Envelope::Event(Input::StoreConnected(connected))).await;
    }
}
