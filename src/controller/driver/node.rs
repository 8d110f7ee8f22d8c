//! What the control thread's tasks share, and how they reach the controller.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kring_config::{Config, Store};
use kring_rules::controller::{AutoBalancer, Loads, Succession, Timing};
use kring_rules::link::{Call, Reply, Request};
use kring_rules::metadata::{Endpoint, Image, Overrides};
use kring_runtime::clock;
use kring_runtime::control::{sleep, timeout};
use kring_wire::ids::{BrokerEpoch, ControllerEpoch};
use tokio::sync::{Notify, mpsc, watch};
use tracing::{debug, warn};

use super::marking::MarkWriter;
use crate::controller::{ControlError, ControlHandle};
use crate::link::{Connection, LinkError};
use crate::store::{ClusterStore, SequenceMark};

const MAX_IDLE_CONNECTIONS: usize = 4;
/// A connection that a network fault has swallowed is given up after this long.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const DENIAL_DELAY: Duration = Duration::from_secs(1);
/// Short, because it adds to the time of a failover.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(25);

/// Where the controller of an epoch is.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Route {
    pub epoch: ControllerEpoch,
    pub target: Target,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Target {
    #[default]
    Nobody,
    Local,
    Remote(Endpoint),
}

pub(super) struct Node {
    pub config: Arc<Config>,
    pub timing: Timing,
    pub handle: ControlHandle,
    /// `NONE` for a quorum's controller.
    pub epoch: BrokerEpoch,
    /// The least epoch under which this process's broker registers, if it has one.
    pub awaited_epoch: Option<BrokerEpoch>,
    /// The newest image received, and the one that the shards serve under.
    pub received: watch::Sender<Option<Arc<Image>>>,
    pub applied: watch::Sender<Option<Arc<Image>>>,
    pub mark_writer: MarkWriter,
    pub succession: RefCell<Succession>,
    /// Signals that the succession may be due sooner.
    pub refused: Notify,
    /// The latest session.
    pub store: RefCell<Option<Rc<dyn ClusterStore>>>,
    /// The reports of the current term, while this broker is the controller.
    pub loads: RefCell<Loads>,
    pub auto_balancer: RefCell<AutoBalancer>,
    /// Cluster-wide overrides, and the settings under them.
    settings: RefCell<(Overrides, Arc<Config>)>,
    route: watch::Sender<Route>,
    idle: RefCell<Vec<Connection>>,
    failures: mpsc::Sender<ControlError>,
    failed: Cell<bool>,
}

impl Node {
    pub fn new(
        config: Arc<Config>,
        handle: ControlHandle,
        mark: SequenceMark,
        epoch: BrokerEpoch,
    ) -> (Self, mpsc::Receiver<ControlError>) {
        let timing = Timing::of(&config);
        let (failures, failure_queue) = mpsc::channel(1);
        let node = Self {
            succession: Succession::new(clock::now(), config.node_id, timing).into(),
            loads: Loads::new(clock::now(), &config).into(),
            auto_balancer: RefCell::default(),
            settings: RefCell::new((Overrides::new(), config.clone())),
            config,
            timing,
            handle,
            epoch,
            awaited_epoch: Some(epoch),
            received: watch::Sender::new(None),
            applied: watch::Sender::new(None),
            mark_writer: MarkWriter::new(mark),
            refused: Notify::new(),
            store: RefCell::new(None),
            route: watch::Sender::new(Route::default()),
            idle: RefCell::default(),
            failures,
            failed: Cell::new(false),
        };
        (node, failure_queue)
    }

    pub fn is_clustered(&self) -> bool {
        self.config.is_clustered()
    }

    /// In a quorum, brokers leave that to the controllers.
    pub fn stands_for_election(&self) -> bool {
        self.config.store() != Store::Quorum || self.config.is_controller()
    }

    pub fn image(&self) -> Option<Arc<Image>> {
        self.received.borrow().clone()
    }

    /// This broker's settings, with the image's cluster-wide overrides.
    pub fn settings(&self, image: &Image) -> Arc<Config> {
        let (overrides, settings) = &mut *self.settings.borrow_mut();
        if *overrides != image.default_broker_overrides {
            overrides.clone_from(&image.default_broker_overrides);
            *settings = Arc::new(self.config.with_dynamic(overrides, &Overrides::new()));
        }
        settings.clone()
    }

    /// Only the first failure is reported.
    pub fn fail(&self, error: ControlError) {
        self.failed.set(true);
        let _ = self.failures.try_send(error);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub fn set_route(&self, route: Route) {
        if *self.route.borrow() != route {
            self.idle.take();
            self.route.send_replace(route);
        }
    }

    /// Asks until a controller answers.
    pub async fn call(&self, request: Request) -> Reply {
        loop {
            if let Some(reply) = self.attempt(request.clone(), CALL_TIMEOUT).await {
                return reply;
            }
        }
    }

    /// Asks, and then waits until the shards serve under the image that holds the answer.
    pub async fn call_and_apply(&self, request: Request) -> Reply {
        self.once_applied(self.call(request).await).await
    }

    pub async fn once_applied(&self, mut reply: Reply) -> Reply {
        if let Some(&mut version) = reply.version_mut() {
            let holds = |image: &Option<Arc<Image>>| {
                image.as_ref().is_some_and(|image| image.version.sequence >= version.sequence)
            };
            let _ = self.applied.subscribe().wait_for(holds).await;
        }
        reply
    }

    /// Asks once. Without an answer it pauses, so that the caller may simply ask again.
    pub async fn attempt(&self, request: Request, time_limit: Duration) -> Option<Reply> {
        let mut routes = self.route.subscribe();
        let route = routes.borrow_and_update().clone();
        let ask = async {
            let outcome = self.send(&route, request, time_limit).await;
            self.note(route.epoch, &outcome);
            match outcome {
                Ok(Reply::NotController | Reply::Unavailable) => {}
                Ok(reply) => return Some(reply),
                Err(LinkError::TooLarge) => return Some(Reply::TooLarge),
                Err(LinkError::Denied(reason)) => {
                    self.on_denial(ControlError::Denied { reason }).await
                }
                Err(LinkError::OtherSecret) => self.on_denial(ControlError::OtherSecret).await,
                Err(error) => debug!(%error, "cannot reach the controller"),
            }
            sleep(RETRY_DELAY).await;
            None
        };
        tokio::select! {
            biased;
            reply = ask => reply,
            _ = routes.changed() => None,
        }
    }

    /// A broker that has served goes on, as it would beside a controller that it cannot reach.
    async fn on_denial(&self, error: ControlError) {
        match self.image() {
            Some(_) => warn!("{error}"),
            None => self.fail(error),
        }
        sleep(DENIAL_DELAY).await;
    }

    async fn send(
        &self,
        route: &Route,
        request: Request,
        time_limit: Duration,
    ) -> Result<Reply, LinkError> {
        let seen = self.image().map(|image| image.version.controller_epoch);
        let seen = seen.unwrap_or_default().max(route.epoch);
        let endpoint = match &route.target {
            Target::Nobody => std::future::pending().await,
            Target::Local => return Ok(self.handle.ask_own_controller(seen, request).await),
            Target::Remote(endpoint) => endpoint,
        };
        let call = Call::Controller { cluster: self.handle.cluster(), seen, request };
        let exchange = async {
            let idle = self.idle.borrow_mut().pop();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.connect(endpoint).await?,
            };
            let reply = connection.call(&call).await?;
            let mut idle = self.idle.borrow_mut();
            if idle.len() < MAX_IDLE_CONNECTIONS && *self.route.borrow() == *route {
                idle.push(connection);
            }
            Ok(reply)
        };
        let outcome = timeout(time_limit, exchange).await.unwrap_or(Err(LinkError::Silent));
        if outcome.is_err() {
            // What broke one connection has probably broken the others.
            self.idle.take();
        }
        outcome
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Connection, LinkError> {
        let mut connection =
            Connection::open(endpoint, &self.config.current_security().controller).await?;
        connection.authenticate(self.handle.token(self.epoch)).await?;
        Ok(connection)
    }

    fn note(&self, epoch: ControllerEpoch, outcome: &Result<Reply, LinkError>) {
        let (now, mut succession) = (clock::now(), self.succession.borrow_mut());
        match outcome {
            Ok(Reply::NotController) => succession.declined(now, epoch),
            Ok(_) => succession.heard(now, epoch),
            Err(LinkError::Refused) => {
                succession.refused(now, epoch);
                self.refused.notify_one();
            }
            Err(_) => {}
        }
    }
}
