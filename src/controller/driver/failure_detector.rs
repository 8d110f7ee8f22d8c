//! Tells the controller of a broker's death sooner than its missed heartbeats would.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kring_config::{ClientSecurity, Config};
use kring_rules::controller::Input;
use kring_rules::link::BrokerToken;
use kring_rules::metadata::Endpoint;
use kring_runtime::clock;
use kring_runtime::control::{AbortHandle, TaskSet, sleep, timeout};
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};
use tokio::sync::mpsc::Sender;

use super::node::Node;
use crate::controller::handle::Envelope;
use crate::link::{Connection, LinkError};
use crate::store::{ClusterStore, StoreError, Subject};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Less than a secured listener waits for a login.
const ANONYMOUS_LIFETIME: Duration = Duration::from_secs(5);

pub(super) async fn run(
    node: &Node,
    store: &dyn ClusterStore,
    epoch: ControllerEpoch,
    events: &Sender<Envelope>,
) -> Infallible {
    // An older image would name epochs that have been replaced since.
    let _ = (node.received.subscribe())
        .wait_for(|image| image.as_ref().is_some_and(|it| it.version.controller_epoch >= epoch))
        .await;
    let members = async {
        loop {
            let Err(_) = watch_members(node, store, events).await;
            sleep(LONGEST_PAUSE).await;
        }
    };
    tokio::select! {
        never = members => never,
        never = post_guards(node, events) => never,
    }
}

/// Reports each loss of a member once: a broker that is only cut off from the store lifts its fence
/// with the next heartbeat, and keeps it lifted.
async fn watch_members(
    node: &Node,
    store: &dyn ClusterStore,
    events: &Sender<Envelope>,
) -> Result<Infallible, StoreError> {
    let mut watch = store.watch(Subject::Members).await?;
    let mut absent = BTreeSet::new();
    loop {
        // Taken first, so that every broker in it had registered before the listing.
        let image = node.image();
        let present = store.members().await?;
        let brokers = image.iter().flat_map(|image| &image.brokers);
        let now_absent: BTreeSet<_> = brokers
            .filter(|(id, _)| !present.contains(id))
            .map(|(id, it)| (*id, it.epoch))
            .collect();
        for &(broker, epoch) in now_absent.difference(&absent) {
            report(events, broker, epoch).await;
        }
        absent = now_absent;
        watch.changed().await?;
    }
}

/// Keeps one guard on the latest registration of every other broker.
async fn post_guards(node: &Node, events: &Sender<Envelope>) -> Infallible {
    let mut images = node.received.subscribe();
    let mut tasks = TaskSet::new();
    let mut guards = BTreeMap::<BrokerId, (BrokerEpoch, AbortHandle)>::new();
    loop {
        let image = images.borrow_and_update().clone();
        for (&id, broker) in image.iter().flat_map(|image| &image.brokers) {
            let guarded = guards.get(&id).is_some_and(|(epoch, _)| *epoch == broker.epoch);
            let link = broker.endpoint(&node.config.inter_broker_listener_name);
            let link = if node.config.is_controller() { broker.endpoints.first() } else { link };
            if let Some(link) = link.filter(|_| !guarded && id != node.config.node_id) {
                let login = || (Arc::clone(&node.config), node.handle.token(node.epoch));
                let (guarded, login) = ((id, broker.epoch), node.config.has_broker().then(login));
                let task = tasks.spawn(guard(guarded, link.clone(), login, events.clone()));
                if let Some((_, old)) = guards.insert(id, (broker.epoch, task)) {
                    old.abort();
                }
            }
        }
        let is_gone = |id: &_| image.as_ref().is_some_and(|it| !it.brokers.contains_key(id));
        guards.extract_if(.., |id, _| is_gone(id)).for_each(|(_, (_, task))| task.abort());
        drop(image);
        tokio::select! {
            _ = images.changed() => {}
            // Waiting frees the guards that were aborted.
            Some(never) = tasks.join_next() => match never {},
        }
    }
}

/// Holds an idle connection. When it breaks and the next is refused, the process is gone.
async fn guard(
    (broker, epoch): (BrokerId, BrokerEpoch),
    link: Endpoint,
    login: Option<(Arc<Config>, BrokerToken)>,
    events: Sender<Envelope>,
) -> Infallible {
    let (mut pause, mut reported) = (SHORTEST_PAUSE, false);
    loop {
        let opened = clock::now();
        match hold(&link, login.as_ref()).await {
            Ok(()) => {
                reported = false;
                if clock::since(opened) > LONGEST_PAUSE {
                    pause = SHORTEST_PAUSE;
                }
            }
            // Only once, or a firewall that refuses would fence a live broker over and over.
            Err(LinkError::Refused) if !reported => {
                report(&events, broker, epoch).await;
                reported = true;
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A controller that is no broker has no login for the brokers' listener, and needs none.
async fn hold(
    link: &Endpoint,
    login: Option<&(Arc<Config>, BrokerToken)>,
) -> Result<(), LinkError> {
    let Some((config, token)) = login else {
        let connection = Connection::open(link, &ClientSecurity::default()).await?;
        _ = timeout(ANONYMOUS_LIFETIME, connection.broken()).await;
        return Ok(());
    };
    let mut connection = Connection::open(link, &config.current_security().inter_broker).await?;
    // Otherwise it would count against the limits for clients.
    _ = connection.authenticate(token.clone()).await;
    connection.broken().await;
    Ok(())
}

async fn report(events: &Sender<Envelope>, broker: BrokerId, epoch: BrokerEpoch) {
    let _ = events.send(Envelope::Event(Input::Unreachable { broker, epoch })).await;
}
