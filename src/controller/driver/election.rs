//! Follows the controller, and stands for election when this broker's turn comes.

use std::convert::Infallible;

use kring_rules::controller::{Input, Takeover};
use kring_rules::link::Reply;
use kring_rules::metadata::Image;
use kring_runtime::clock;
use kring_runtime::control::sleep_until;
use kring_wire::ids::BrokerId;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::node::{Node, Route, Target};
use super::{active, failure_detector, orders};
use crate::controller::handle::Envelope;
use crate::store::{ClusterStore, Fence, Member, StoreError, Subject, Watch};

pub(super) async fn follow_controller(
    node: &Node,
    store: &dyn ClusterStore,
    own: &Member,
) -> Result<Infallible, StoreError> {
    let mut watch = store.watch(Subject::Controller).await?;
    loop {
        let (controller, link) = store.controller().await?;
        node.succession.borrow_mut().observe(clock::now(), controller);
        let target = match controller.elected == Some(own.id) {
            true if node.stands_for_election() => Target::Nobody,
            true => Target::Local,
            false => link.map_or(Target::Nobody, Target::Remote),
        };
        node.set_route(Route { epoch: controller.epoch, target });
        if !node.stands_for_election() {
            watch.changed().await?;
            continue;
        }

        let Some(Takeover { controller, suspect }) = await_turn(node, &mut *watch).await? else {
            continue;
        };
        let Some(fence) = store.campaign(controller, own).await? else { continue };
        if !node.is_clustered() {
            // Nobody could take over, so the end of this term is the end of the broker.
            return Err(act_as_controller(node, store, &fence, &mut *watch, suspect).await);
        }
        let this = if node.config.is_controller() { "this node" } else { "this broker" };
        info!(epoch = %fence.epoch(), "{this} is now the controller");
        let ending = act_as_controller(node, store, &fence, &mut *watch, suspect).await;
        node.succession.borrow_mut().term_ended();
        warn!(epoch = %fence.epoch(), reason = %ending, "{this} is no longer the controller");
        if !matches!(ending, StoreError::Deposed) {
            return Err(ending);
        }
    }
}

/// `None` when the election changes first.
async fn await_turn(node: &Node, watch: &mut dyn Watch) -> Result<Option<Takeover>, StoreError> {
    loop {
        let (image, silent) = (node.image(), node.handle.contacts().silent());
        let takeover = node.succession.borrow_mut().step(clock::now(), image.as_deref(), &silent);
        if takeover.is_some() {
            return Ok(takeover);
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
    store: &dyn ClusterStore,
    fence: &Fence,
    watch: &mut dyn Watch,
    suspect: Option<BrokerId>,
) -> StoreError {
    let (events, mut inbox) = node.handle.open_inbox();
    node.set_route(Route { epoch: fence.epoch(), target: Target::Local });
    let loaded = match load(node, store, fence, &mut inbox).await {
        Ok(loaded) => loaded,
        Err(error) => return error,
    };
    let suspect = suspect.and_then(|broker| Some((broker, loaded.brokers.get(&broker)?.epoch)));
    let watch_brokers = async {
        if let Some((broker, epoch)) = suspect {
            let _ = events.send(Envelope::Event(Input::Unreachable { broker, epoch })).await;
        }
        failure_detector::run(node, store, fence.epoch(), &events).await
    };
    tokio::select! {
        biased;
        ending = active::run(node, store, fence, loaded, inbox) => ending,
        ending = until_deposed(node, store, fence, watch) => ending,
        never = watch_brokers => match never {},
        never = report_connection(store, &events) => match never {},
        never = orders::run(node, store, fence) => match never {},
    }
}

/// Callers hear meanwhile that this controller lives, so that nobody deposes it for a long load.
async fn load(
    node: &Node,
    store: &dyn ClusterStore,
    fence: &Fence,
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
        loaded = store.load(fence) => loaded?,
        never = stall => never,
    };
    if node.is_clustered() {
        let (id, partitions) = (node.config.node_id, loaded.partitions().count());
        info!(controller = %id, partitions, elapsed = ?clock::since(started), "loaded the cluster's state");
    }
    Ok(loaded)
}

async fn until_deposed(
    node: &Node,
    store: &dyn ClusterStore,
    fence: &Fence,
    watch: &mut dyn Watch,
) -> StoreError {
    loop {
        if let Err(error) = watch.changed().await {
            return error;
        }
        // A read that fails is followed by a change of the session's state, and so by another.
        if let Ok((controller, _)) = store.controller().await
            && (controller.epoch != fence.epoch()
                || controller.elected != Some(node.config.node_id))
        {
            return StoreError::Deposed;
        }
    }
}

async fn report_connection(
    store: &dyn ClusterStore,
    events: &mpsc::Sender<Envelope>,
) -> Infallible {
    let (mut connected, name) = (true, store.name());
    loop {
        connected = !connected;
        store.until_connected(connected).await;
        match connected {
            true => info!("the controller has {name} again"),
            false => {
                warn!("the controller has lost {name}, and makes no changes until it is back")
            }
        }
        let _ = events.send(Envelope::Event(Input::StoreConnected(connected))).await;
    }
}
