//! A broker's life on the control thread, from its first session to its last sync.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kring_config::Config;
use kring_log::{Disk, Faults, StorageError};
use kring_rules::replication::RecoveryReport;
use kring_runtime::Acceptors;
use kring_runtime::control::{Listener as HttpListener, TaskSet, sleep};
use tokio::sync::watch;
use tracing::{error, info};

use super::connection_limits::ConnectionLimits;
use super::directories::{Directories, Locked};
use super::listeners::Listener;
use super::publisher::Publisher;
use super::resources::Resources;
use super::shards::Shards;
use super::{Hooks, ServeError, http};
use crate::controller::{ControlPlane, Membership, Process, Registration};
use crate::shard::{DirectoryEvent, DirectoryStatus, Services, View};
use crate::store::Connector;
use crate::store::quorum::QuorumFigures;

const PIPE_IDLE_TIME: Duration = Duration::from_secs(2);

/// What a node has taken for its broker before it opens the store.
pub struct Prepared {
    pub connector: Connector,
    pub process: Arc<Process>,
    pub listeners: Vec<Listener>,
    pub http: Option<HttpListener>,
    /// Of the node's controller, if it has one.
    pub voter: Option<watch::Receiver<QuorumFigures>>,
    pub locked: Locked,
    pub resources: Resources,
    pub descriptor_limit: u64,
}

pub async fn run(
    prepared: Prepared,
    hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let Prepared {
        connector,
        process,
        listeners,
        http,
        voter,
        locked,
        mut resources,
        descriptor_limit,
    } = prepared;
    let (config, mut stop) = (Arc::clone(&connector.config), pin!(stop));
    let quorum = connector.quorum.clone();
    let control = tokio::select! {
        control = ControlPlane::connect(connector, locked.expected, process) => control?,
        never = http::serve_health(http.as_ref(), resources.descriptors.http) => match never {},
        () = &mut stop => return Ok(()),
    };

    resources.fit_cluster(&config, descriptor_limit, control.brokers());
    let mut broker = Broker::start(config, resources, locked, &control, hooks.faults).await?;
    let outcome = async {
        let endpoints: Vec<_> =
            listeners.iter().map(|listener| listener.advertised.clone()).collect();
        broker.start_http(http, voter)?;
        let recovery = broker.recover().await?;
        broker.listen(listeners)?;
        let mut membership = tokio::select! {
            membership = broker.join(control, Registration { endpoints: endpoints.clone(), recovery }) => membership?,
            () = &mut stop => return Ok(()),
        };
        let (is_ready, config) = (Arc::clone(&broker.is_ready), Arc::clone(&broker.config));
        let announce = async {
            if let Some(quorum) = quorum {
                quorum.until_voting().await;
            }
            is_ready.store(true, Ordering::Relaxed);
            info!(broker = config.node_id.0, shards = config.shards, "ready");
            hooks.on_ready.into_iter().for_each(|ready| drop(ready.send(endpoints.clone())));
            pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = announce => never,
            outcome = broker.supervise(&mut membership, stop) => outcome,
        };
        broker.is_ready.store(false, Ordering::Relaxed);
        info!("stopping");
        membership.leave().await;
        outcome
    };
    let outcome = outcome.await;
    outcome.and(broker.stop().await)
}

struct Broker {
    config: Arc<Config>,
    resources: Resources,
    directories: Directories,
    services: Arc<Services>,
    publisher: Publisher,
    shards: Shards,
    acceptors: Vec<Acceptors>,
    /// HTTP and periodic work; dropping it ends them.
    tasks: TaskSet<()>,
    limits: ConnectionLimits,
    is_ready: Arc<AtomicBool>,
}

impl Broker {
    async fn start(
        config: Arc<Config>,
        resources: Resources,
        locked: Locked,
        control: &ControlPlane,
        faults: Option<Arc<dyn Faults>>,
    ) -> Result<Self, ServeError> {
        let limits = ConnectionLimits::new(&config, &resources.descriptors)?;
        let disk = Disk::start(resources.disk(), faults)?;
        let directories = locked.begin_run(
            disk.clone(),
            control.cluster_id(),
            config.node_id,
            control.last_run(),
        )?;
        let view = View::before_first_image(Arc::clone(&config), control.cluster_id());
        let (handle, disks) =
            ((control.handle(), control.secret().salt_seed()), (disk, directories.paths()));
        let shards = Shards::start(&view, &resources, handle, disks).await?;
        let services = Arc::clone(&shards.services);
        Ok(Self {
            publisher: Publisher::new(
                Arc::clone(&services),
                view,
                control.brokers(),
                limits.clone(),
            ),
            limits,
            config,
            resources,
            directories,
            services,
            shards,
            acceptors: Vec::new(),
            tasks: TaskSet::new(),
            is_ready: Arc::default(),
        })
    }

    fn start_http(
        &mut self,
        socket: Option<HttpListener>,
        quorum: Option<watch::Receiver<QuorumFigures>>,
    ) -> Result<(), ServeError> {
        if let Some(socket) = socket {
            let status = http::Status {
                services: Arc::clone(&self.services),
                counters: self.publisher.counters(),
                quorum,
                limits: self.limits.clone(),
                is_ready: Arc::clone(&self.is_ready),
            };
            self.tasks.spawn(http::start(socket, status, self.resources.descriptors.http)?);
        }
        Ok(())
    }

    async fn recover(&mut self) -> Result<RecoveryReport, ServeError> {
        let mut found = BTreeMap::new();
        for opened in self.publisher.open_logs(self.directories.find_logs().await?).await {
            match opened {
                Ok(log) => found.extend([log]),
                Err(error) => self.directories.on_failed_start(error)?,
            }
        }
        self.directories.finish_replays(|id| found.contains_key(&id))?;
        self.directories.offline_places().for_each(|place| self.publisher.start_without(place));
        let report = self.directories.report(&found);
        info!(logs = found.len(), may_have_lost_data = report.may_have_lost_data(), "recovered");
        Ok(report)
    }

    fn listen(&mut self, listeners: Vec<Listener>) -> Result<(), ServeError> {
        for listener in listeners {
            let (mailboxes, limits) = (self.services.mailboxes.clone(), self.limits.clone());
            let threads = self.resources.threads.acceptors;
            self.acceptors.push(listener.start(&self.config, threads, mailboxes, limits)?);
        }
        let pipes = self.services.pipes.clone();
        self.tasks.spawn(async move {
            loop {
                sleep(PIPE_IDLE_TIME).await;
                pipes.close_unused();
            }
        });
        self.tasks.spawn(self.publisher.clone().level_shards());
        self.tasks.spawn(self.publisher.clone().measure_disks());
        Ok(())
    }

    async fn join(
        &mut self,
        control: ControlPlane,
        registration: Registration,
    ) -> Result<Membership, ServeError> {
        let membership = control.join(registration, self.publisher.clone()).await?;
        self.directories.record_running(membership.epoch()).await;
        Ok(membership)
    }

    async fn supervise(
        &mut self,
        membership: &mut Membership,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => return Ok(()),
                error = membership.failed() => return Err(error.into()),
                Some(event) = self.shards.directory_events.recv() => self.on_directory_event(event).await?,
            }
        }
    }

    async fn on_directory_event(&self, event: DirectoryEvent) -> Result<(), ServeError> {
        match event {
            DirectoryEvent::Failed { directory, error } => {
                return self.on_directory_failure(directory, error).await;
            }
            DirectoryEvent::Moved { id, from, to } => {
                self.publisher.note_directory_move(id, from, to);
                // The directory may have failed while the move was being committed.
                if self.services.log_directories[to].is_offline() {
                    let partitions = self.publisher.take_directory_offline(to).await;
                    self.services.control.replicas_failed(partitions);
                }
            }
        }
        Ok(())
    }

    async fn on_directory_failure(
        &self,
        directory: usize,
        error: StorageError,
    ) -> Result<(), ServeError> {
        let statuses = &self.services.log_directories;
        if statuses[directory].is_offline() {
            return Ok(());
        }
        error!(directory = ?statuses[directory].path, "a log directory is offline: {error}");
        let (partitions, ()) = tokio::join!(
            self.publisher.take_directory_offline(directory),
            self.directories.record_failure()
        );
        self.services.control.replicas_failed(partitions);
        match statuses.iter().all(DirectoryStatus::is_offline) {
            true => Err(ServeError::NoDirectoryLeft(error)),
            false => Ok(()),
        }
    }

    async fn stop(mut self) -> Result<(), ServeError> {
        let still = self.publisher.hold_still().await;
        self.acceptors.clear();
        self.tasks.shutdown().await;
        drop(still);
        let flushed = self.services.mailboxes.call_all(|shard| Rc::clone(shard).stop()).await;
        let mut unheard = std::iter::from_fn(|| self.shards.directory_events.try_recv().ok());
        let has_failed = unheard.any(|event| matches!(event, DirectoryEvent::Failed { .. }));
        let is_flushed = flushed.into_iter().all(|is_flushed| is_flushed) && !has_failed;
        if !is_flushed {
            self.directories.record_failure().await;
        } else {
            self.directories.record_stopped().await;
        }
        self.shards.end().await;
        is_flushed.then_some(()).ok_or(ServeError::Unflushed)
    }
}
