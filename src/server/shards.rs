//! Starts and ends the shards of a broker, or the one of a controller.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kring_log::Disk;
use kring_rules::replication::Throttle;
use kring_runtime::control::join;
use kring_runtime::{self as runtime, DescriptorBudget, Pipes, Pool, Thread, UringUnavailable};
use tokio::sync::{mpsc, oneshot};

use super::ServeError;
use super::resources::Resources;
use crate::controller::ControlHandle;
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

pub struct Shards {
    pub services: Arc<Services>,
    pub directory_events: mpsc::UnboundedReceiver<DirectoryEvent>,
    threads: Vec<Thread<()>>,
}

impl Shards {
    pub async fn start(
        view: &View,
        resources: &Resources,
        (control, salt_seed): (ControlHandle, String),
        (disk, directories): (Disk, &[PathBuf]),
    ) -> Result<Self, ServeError> {
        let (Resources { threads, descriptors }, config) = (resources, &view.config);
        config.security().start_refreshing().map_err(std::io::Error::other)?;
        let (mailboxes, inboxes) = Mailboxes::new(config.shards);
        let (event_sender, directory_events) = mpsc::unbounded_channel();
        let services = Arc::new(Services {
            mailboxes,
            control,
            disk,
            workers: Pool::start("worker", threads.computing, 0)?,
            handshakes: Pool::start("handshake", threads.computing, HANDSHAKE_NICENESS)?,
            pipes: Pipes::new(descriptors.pipes),
            streams: DescriptorBudget::new(descriptors.streams),
            calls: DescriptorBudget::new(descriptors.calls),
            common_held_bytes: Arc::new(config.common_held_bytes().into()),
            authenticator: Authenticator::new(salt_seed, config.peer_security()),
            log_directories: directories.iter().map(|it| DirectoryStatus::new(it)).collect(),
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
            quota_manager: QuotaManager::new(config),
            telemetry: Default::default(),
        });
        let threads = start_threads(&services, resources, view, inboxes)
            .await
            .inspect_err(|_| services.mailboxes.close())?;
        Ok(Self { services, directory_events, threads })
    }

    pub async fn end(self) {
        self.services.mailboxes.close();
        for thread in self.threads {
            drop(join(thread).await);
        }
    }
}

async fn start_threads(
    services: &Arc<Services>,
    resources: &Resources,
    view: &View,
    inboxes: Vec<Inbox>,
) -> Result<Vec<Thread<()>>, ServeError> {
    let start = |(index, inbox)| {
        let (services, view) = (Arc::clone(services), view.clone());
        let ((sender, started), settings) =
            (oneshot::channel(), resources.executor(&view.config, index));
        let name = if view.config.is_controller() {
            "controller".into()
        } else {
            format!("shard-{index}")
        };
        let thread = runtime::start_executor(name, settings, move || {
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
