//! A quorum's controller: its voter, its control plane, and one shard for its listeners.
//!
//! It shares no shard with the node's broker, so it serves while that recovers or is overloaded.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kring_config::Config;
use kring_log::Disk;
use kring_rules::metadata::{Image, Overrides};
use kring_runtime::Acceptors;
use kring_runtime::control::{Listener as HttpListener, TaskSet};
use kring_wire::ids::ClusterId;
use tokio::sync::{mpsc, watch};
use tracing::info;

use super::connection_limits::ConnectionLimits;
use super::directories::Locked;
use super::listeners::Listener;
use super::resources::Resources;
use super::shards::Shards;
use super::{ServeError, http};
use crate::controller::{ControlError, ControllerPlane, Process};
use crate::shard::{Services, Shard, View};
use crate::store::Connector;
use crate::store::quorum::{Client, Observer, QuorumFigures, Voter, VoterNode, VoterSettings};

/// A caller waits while so many calls are ahead of it.
const QUEUE_LENGTH: usize = 256;

pub struct Controller {
    voter: Rc<Voter>,
    pub client: Rc<Client>,
    shards: Shards,
    limits: ConnectionLimits,
    http_connections: usize,
    acceptors: Vec<Acceptors>,
    /// Each ends only with a failure.
    tasks: TaskSet<ServeError>,
    pub has_image: watch::Receiver<bool>,
    pub is_ready: Arc<AtomicBool>,
}

impl Controller {
    pub async fn start(
        config: Arc<Config>,
        (listeners, resources): (Vec<Listener>, Resources),
        locked: &Locked,
        process: &Arc<Process>,
        observer: Option<Observer>,
    ) -> Result<Self, ServeError> {
        let (directory, expected) =
            (locked.metadata.as_ref().expect("it is locked"), locked.expected);
        let endpoints: Vec<_> = listeners.iter().map(|it| it.advertised.clone()).collect();
        let link = endpoints[0].clone();
        let voter = Voter::open(VoterSettings {
            config: Arc::clone(&config),
            directory: directory.path().into(),
            node: VoterNode { directory: directory.id(), endpoints },
            log_directories: locked.online_paths(),
            expected,
            observer,
        });
        let voter = Rc::new(voter.map_err(ControlError::from)?);
        let own = Some(Rc::clone(&voter));
        let client =
            Client::new(Arc::clone(&config), process.incarnation, directory.id(), expected, own);
        let (client, (calls, voter_calls)) = (Rc::new(client), mpsc::channel(QUEUE_LENGTH));
        let plane = ControllerPlane::new(Arc::clone(&config), Arc::clone(process), calls);

        let limits = ConnectionLimits::new(&config, &resources.descriptors)?;
        let view = View::before_first_image(Arc::clone(&config), uuid::Uuid::nil().into());
        let (disk, control) =
            (Disk::start(resources.disk(), None)?, (plane.handle(), voter.salt_seed()));
        let shards = Shards::start(&view, &resources, control, (disk.clone(), &[])).await?;
        let (services, mut tasks) = (Arc::clone(&shards.services), TaskSet::new());
        let start = |it: Listener| it.start(&config, 1, services.mailboxes.clone(), limits.clone());
        let acceptors = listeners.into_iter().map(start).collect::<Result<_, _>>()?;

        let running = Rc::clone(&voter);
        tasks.spawn(async move { ControlError::from(running.run(voter_calls).await).into() });
        let (unshared, id) = (locked.unshared_metadata(), config.node_id);
        // Kafka's tool reads the directory's id from there.
        let claim = async move |cluster: ClusterId| {
            let claim =
                move |disk: &Disk| unshared.map_or(Ok(()), |it| it.claim(disk, cluster, id));
            Ok::<_, ServeError>(disk.run(claim).await?)
        };
        let (applied, has_image) = watch::channel(false);
        let quorum = Some(Rc::clone(&client));
        let connector = Connector { config, directories: Vec::new(), quorum };
        tasks.spawn(async move {
            let apply = async |image| {
                adopt(&services, image).await;
                applied.send_if_modified(|has_image| !std::mem::replace(has_image, true));
            };
            let Err(error) = plane.run((connector, expected), link, claim, apply).await;
            error
        });
        let (http_connections, is_ready) = (resources.descriptors.http, Arc::default());
        Ok(Self {
            voter,
            client,
            shards,
            limits,
            http_connections,
            acceptors,
            tasks,
            has_image,
            is_ready,
        })
    }

    pub fn figures(&self) -> watch::Receiver<QuorumFigures> {
        self.voter.figures()
    }

    /// For a node without a broker.
    pub fn serve_http(
        &self,
        socket: HttpListener,
    ) -> Result<impl Future<Output = ()> + use<>, ServeError> {
        let status = http::Status {
            services: Arc::clone(&self.shards.services),
            counters: watch::channel(Default::default()).1,
            quorum: Some(self.figures()),
            limits: self.limits.clone(),
            is_ready: Arc::clone(&self.is_ready),
        };
        Ok(http::start(socket, status, self.http_connections)?)
    }

    /// Resolves only when the node must stop.
    pub async fn failed(&mut self) -> ServeError {
        let error = self.tasks.join_next().await.expect("its tasks run until one fails");
        // The others must not take it for a voter that works.
        self.acceptors.clear();
        self.tasks.shutdown().await;
        error
    }

    pub async fn stop(mut self) {
        self.is_ready.store(false, Ordering::Relaxed);
        if !self.acceptors.is_empty() && self.voter.hand_over().await.is_some() {
            info!("another voter has taken over the quorum");
        }
        self.acceptors.clear();
        self.tasks.shutdown().await;
        self.shards.end().await;
    }
}

/// The shard gets the image for its rules and settings, and none of its partitions.
async fn adopt(services: &Services, image: Arc<Image>) {
    let adopt = |shard: &Rc<Shard>| {
        let (former, shard) = (shard.view(), Rc::clone(shard));
        let defaults = &image.default_broker_overrides;
        let config = match *defaults == former.image.default_broker_overrides {
            true => Arc::clone(&former.config),
            false => Arc::new(former.config.with_dynamic(defaults, &Overrides::new())),
        };
        async move {
            Rc::clone(&shard).adopt(View { image, config, ..View::clone(&former) }).await;
            shard.settle();
        }
    };
    services.mailboxes.call(0, adopt).await;
}
