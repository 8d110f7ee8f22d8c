//! A broker's life on the control thread, from its first check to its last sync.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use kring_config::Config;
use kring_log::{Disk, Faults, StorageError};
use kring_rules::metadata::Endpoint;
use kring_rules::replication::{RecoveryReport, Throttle};
use kring_runtime::control::{Listener as HttpListener, TaskSet, block_on, join, sleep};
use kring_runtime::{
    self as runtime, Acceptors, DescriptorBudget, Pipes, Pool, Thread, UringUnavailable,
};
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info};

use super::connection_limits::ConnectionLimits;
use super::directories::{Directories, Locked};
use super::listeners::{self, Listener};
use super::publisher::Publisher;
use super::resources::{self, Resources};
use super::{ServeError, http};
use crate::controller::{ControlPlane, Membership, Registration};
use crate::security::QuotaManager;
use crate::security::sasl::Authenticator;
use crate::shard::{
    DirectoryEvent, DirectoryStatus, Inbox, Mailboxes, PreferredDirectories, Services, Shard,
    ShardLimits, View,
};

/// Anybody who can connect may ask for a handshake, so those must not crowd out a shard.
const HANDSHAKE_NICENESS: i32 = 13;
/// While it starts, a shard has 192 KiB more of locked memory.
const SHARDS_STARTED_AT_ONCE: usize = 4;
const PIPE_IDLE_TIME: Duration = Duration::from_secs(2);

/// What a test may put into a broker.
#[derive(Default)]
pub struct Hooks {
    pub faults: Option<Arc<dyn Faults>>,
    /// Gets the advertised endpoints once the broker is ready.
    pub on_ready: Option<oneshot::Sender<Vec<Endpoint>>>,
}

/// Runs a broker on this thread until `stop` resolves or it cannot go on.
pub fn serve(
    config: Config,
    hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    resources::confine(&config)?;
    block_on(run(Arc::new(config), hooks, stop))?
}

/// Like [`serve`], for a caller that is on a control thread already, and keeps its CPUs.
pub async fn run(
    config: Arc<Config>,
    hooks: Hooks,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let mut stop = pin!(stop.fuse());
    // The first poll installs the signal handlers.
    if stop.as_mut().now_or_never().is_some() {
        return Ok(());
    }
    runtime::probe_io_uring()?;
    let descriptor_limit = runtime::raise_descriptor_limit();
    let mut resources = Resources::plan(&config, descriptor_limit)?;
    let listeners = listeners::bind_all(&config)?;
    let http = http::bind(&config)?;
    let locked = Locked::take(&config)?;
    let control = tokio::select! {
        control = ControlPlane::connect(Arc::clone(&config), locked.online_paths(), locked.cluster()) => control?,
        () = &mut stop => return Ok(()),
    };

    resources.fit_cluster(&config, descriptor_limit, control.brokers());
    let mut broker = Broker::start(config, resources, locked, &control, hooks.faults).await?;
    let outcome = async {
        let endpoints: Vec<_> =
            listeners.iter().map(|listener| listener.advertised.clone()).collect();
        broker.start_http(http)?;
        let recovery = broker.recover().await?;
        broker.listen(listeners)?;
        let mut membership = tokio::select! {
            membership = broker.join(control, Registration { endpoints: endpoints.clone(), recovery }) => membership?,
            () = &mut stop => return Ok(()),
        };
        broker.is_ready.store(true, Ordering::Relaxed);
        info!(broker = broker.config.node_id.0, shards = broker.config.shards, "ready");
        hooks.on_ready.into_iter().for_each(|ready| drop(ready.send(endpoints.clone())));

        let outcome = broker.supervise(&mut membership, stop).await;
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
    shard_threads: Vec<Thread<()>>,
    directory_events: mpsc::UnboundedReceiver<DirectoryEvent>,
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
        let Resources { threads, descriptors } = &resources;
        let limits = ConnectionLimits::new(&config, descriptors)?;
        let disk = Disk::start(resources.disk(), faults)?;
        let directories = locked.begin_run(
            disk.clone(),
            control.cluster_id(),
            config.node_id,
            control.last_run(),
        )?;
        let (mailboxes, inboxes) = Mailboxes::new(config.shards);
        let (event_sender, directory_events) = mpsc::unbounded_channel();
        let services = Arc::new(Services {
            mailboxes,
            control: control.handle(),
            disk,
            workers: Pool::start("worker", threads.computing, 0)?,
            handshakes: Pool::start("handshake", threads.computing, HANDSHAKE_NICENESS)?,
            pipes: Pipes::new(descriptors.pipes),
            streams: DescriptorBudget::new(descriptors.streams),
            calls: DescriptorBudget::new(descriptors.calls),
            common_held_bytes: Arc::new(config.common_held_bytes().into()),
            authenticator: Authenticator::new(control.secret().salt_seed(), config.security()),
            log_directories: directories
                .paths()
                .iter()
                .map(|it| DirectoryStatus::new(it))
                .collect(),
            directory_events: event_sender,
            preferred_directories: PreferredDirectories::default(),
            limits: ShardLimits {
                kept_files: descriptors.kept_files_per_shard,
                files_per_read: descriptors.reply_files.div_ceil(4 * config.shards),
                concurrent_syncs: threads.kernel_workers.div_ceil(2),
            },
            subscriptions: AtomicU64::new(0),
            leader_throttle: Throttle::default(),
            follower_throttle: Throttle::default(),
            move_throttle: Throttle::default(),
            quota_manager: QuotaManager::new(&config),
        });
        let view = View::before_first_image(Arc::clone(&config), control.cluster_id());
        let shard_threads = start_shards(&services, &resources, &view, inboxes)
            .await
            .inspect_err(|_| services.mailboxes.close())?;
        Ok(Self {
            publisher: Publisher::new(Arc::clone(&services), view, control.brokers()),
            limits,
            config,
            resources,
            directories,
            services,
            shard_threads,
            directory_events,
            acceptors: Vec::new(),
            tasks: TaskSet::new(),
            is_ready: Arc::default(),
        })
    }

    fn start_http(&mut self, socket: Option<HttpListener>) -> Result<(), ServeError> {
        if let Some(socket) = socket {
            let status = http::Status {
                services: Arc::clone(&self.services),
                counters: self.publisher.counters(),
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
                Some(event) = self.directory_events.recv() => self.on_directory_event(event).await?,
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
        let mut unheard = std::iter::from_fn(|| self.directory_events.try_recv().ok());
        let has_failed = unheard.any(|event| matches!(event, DirectoryEvent::Failed { .. }));
        let is_flushed = flushed.into_iter().all(|is_flushed| is_flushed) && !has_failed;
        if !is_flushed {
            self.directories.record_failure().await;
        } else {
            self.directories.record_stopped().await;
        }
        self.services.mailboxes.close();
        for thread in self.shard_threads {
            drop(join(thread).await);
        }
        is_flushed.then_some(()).ok_or(ServeError::Unflushed)
    }
}

async fn start_shards(
    services: &Arc<Services>,
    resources: &Resources,
    view: &View,
    inboxes: Vec<Inbox>,
) -> Result<Vec<Thread<()>>, ServeError> {
    let start = |(index, inbox)| {
        let (services, view) = (Arc::clone(services), view.clone());
        let ((sender, started), settings) =
            (oneshot::channel(), resources.executor(&view.config, index));
        let thread = runtime::start_executor(format!("shard-{index}"), settings, move || {
            _ = sender.send(());
            Shard::run(index, services, view, inbox)
        });
        thread.map(|thread| (thread, started))
    };
    let (mut unstarted, mut threads) = (inboxes.into_iter().enumerate().map(start), Vec::new());
    while unstarted.len() > 0 {
        let starting: Vec<_> = unstarted.by_ref().take(SHARDS_STARTED_AT_ONCE).collect();
        for started in starting {
            let (thread, started) = started?;
            if started.await.is_err() {
                let cause = join(thread).await.and_then(Result::err);
                let cause = cause.unwrap_or(std::io::ErrorKind::Other.into());
                return Err(UringUnavailable::diagnose(cause).into());
            }
            threads.push(thread);
        }
    }
    Ok(threads)
}
