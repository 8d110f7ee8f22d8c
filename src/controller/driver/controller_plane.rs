//! The control plane of a quorum's controller. It follows elections and images as a broker does,
//! but registers nothing.

use std::rc::Rc;
use std::sync::Arc;

use kring_config::Config;
use kring_rules::metadata::{Endpoint, Image};
use kring_runtime::control::TaskSet;
use kring_wire::ids::{BrokerEpoch, ClusterId};
use tokio::sync::mpsc;

use super::node::Node;
use super::sessions::{self, FirstSession};
use super::{following, forwarding};
use crate::controller::handle::Queues;
use crate::controller::{ControlError, ControlHandle, Process};
use crate::store::quorum::QuorumCall;
use crate::store::{Connector, ExpectedCluster, Member, SequenceMark};

pub struct ControllerPlane {
    handle: ControlHandle,
    queues: Queues,
}

impl ControllerPlane {
    /// The handle takes calls to the `voter` from the start.
    pub fn new(
        config: Arc<Config>,
        process: Arc<Process>,
        voter: mpsc::Sender<QuorumCall>,
    ) -> Self {
        let (handle, queues) = ControlHandle::new(config, process, Some(voter));
        Self { handle, queues }
    }

    pub fn handle(&self) -> ControlHandle {
        self.handle.clone()
    }

    /// Ends only with a failure. `on_joining` is called once the quorum has a leader, and `apply`
    /// with each image.
    pub async fn run<E: From<ControlError>>(
        self,
        (connector, expected): (Connector, ExpectedCluster),
        link: Endpoint,
        on_joining: impl AsyncFnOnce(ClusterId) -> Result<(), E>,
        apply: impl AsyncFn(Arc<Image>),
    ) -> Result<std::convert::Infallible, E> {
        let (Self { handle, queues }, config) = (self, Arc::clone(&connector.config));
        let FirstSession { store, secret, brokers } =
            sessions::open_first(&connector, expected).await?;
        handle.enter(store.cluster_id(), secret);
        on_joining(store.cluster_id()).await?;
        let own = Member {
            id: config.node_id,
            incarnation: handle.incarnation(),
            directories: Vec::new(),
            endpoints: Vec::new(),
            protocols: [].into(),
            link: Some(link),
            rack: None,
        };
        let last_run = brokers.get(&own.id).filter(|_| config.has_broker()).map(|it| it.epoch);
        let (mut node, mut failures) =
            Node::new(config, handle, SequenceMark::new(Vec::new()), BrokerEpoch::NONE);
        node.awaited_epoch = last_run.map(BrokerEpoch::next);
        let (node, mut tasks) = (Rc::new(node), TaskSet::new());
        tasks.spawn(sessions::run(node.clone(), connector, store, own));
        tasks.spawn(following::poll(node.clone()));
        tasks.spawn(forwarding::run(node.clone(), queues));
        let mut received = node.received.subscribe();
        loop {
            tokio::select! {
                Some(failure) = failures.recv() => return Err(failure.into()),
                Ok(()) = received.changed() => {}
            }
            let image = received.borrow_and_update().clone().expect("an image has come");
            apply(Arc::clone(&image)).await;
            node.applied.send_replace(Some(image));
        }
    }
}
