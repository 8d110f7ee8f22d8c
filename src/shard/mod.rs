//! One core's share of the broker: its partitions, waiting requests and replication streams.
//!
//! Nothing here is shared between threads. Shards reach each other only by posting jobs.

mod appends;
mod budget;
mod coordination;
mod denials;
mod directories;
mod fetch;
mod handover;
mod held_bytes;
mod housekeeping;
mod load;
mod log_limit;
mod mailbox;
mod migration;
mod partition;
mod peers;
mod reconcile;
mod report;
mod share;
mod slow_requests;
mod spares;
mod streams;
mod timers;
mod view;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub use appends::Append;
pub use budget::{Budget, Charge};
pub use coordination::{Coordinators, Host, Hosted, Lag, Lags, consumer_lags, latest_offsets};
pub use directories::{DirectoryEvent, DirectoryStatus, PreferredDirectories};
pub use fetch::{Fetch, Fetched, PartitionAnswer, Position, Reader, TopicKey, Wanted};
pub use held_bytes::{HeldBytes, ReplySize, Requester};
use kafka_protocol::ResponseError;
use kring_config::{Config, FetchPath};
use kring_log::{Disk, ShardStorage, StorageSettings};
use kring_rules::metadata::Image;
use kring_rules::replication::Throttle;
use kring_runtime::hash::{HashMap, HashSet};
use kring_runtime::{self as runtime, DescriptorBudget, Event, Pipes, Pool, SendPath, Sender};
use kring_wire::ids::{BrokerId, PartitionId};
pub use load::ShardLoad;
pub use mailbox::{ByShard, Inbox, Mailboxes};
pub use partition::{
    Acks, Guard, OffsetQuery, Outcome, Partition, Produced, Receipt, Receipts, Refusals,
    RefusedTopic, Ticket, Visibility,
};
pub use reconcile::Deletion;
pub use report::LogReport;
pub use share::{SessionLink, SessionRequest, ShareFetch, SharePart, Wish};
pub use slow_requests::SlowRequest;
pub use spares::{Reusable, Spares, empty_list};
pub use timers::{Sleep, Timers, wall_clock_ms};
use tokio::sync::{Mutex, mpsc};
pub use view::{Location, TopicView, View};

use crate::controller::ControlHandle;
use crate::metrics::{Meter, RequestMeter, ShardCounters};
use crate::security::QuotaManager;
use crate::security::sasl::Authenticator;

/// What all shards are given. None of it is touched by an ordinary produce or fetch.
pub struct Services {
    pub mailboxes: Mailboxes,
    pub control: ControlHandle,
    pub disk: Disk,
    /// For computations that would stall a shard.
    pub workers: Pool,
    /// For TLS handshakes, which anybody who can connect may ask for.
    pub handshakes: Pool,
    pub pipes: Pipes,
    /// For connections to other brokers.
    pub streams: DescriptorBudget,
    pub calls: DescriptorBudget,
    /// What is left for shards that hold more than their own part.
    pub common_held_bytes: Arc<AtomicUsize>,
    pub authenticator: Authenticator,
    pub log_directories: Vec<DirectoryStatus>,
    pub directory_events: mpsc::UnboundedSender<DirectoryEvent>,
    pub preferred_directories: PreferredDirectories,
    pub limits: ShardLimits,
    /// Numbers this process's subscriptions to leaders.
    pub subscriptions: AtomicU64,
    pub leader_throttle: Throttle,
    pub follower_throttle: Throttle,
    /// For moves between log directories.
    pub move_throttle: Throttle,
    /// Touched only for clients that have a quota.
    pub quota_manager: QuotaManager,
    /// Touched only for clients that are asked for their metrics.
    pub telemetry: crate::metrics::Telemetry,
}

/// Each shard's part of the descriptors and threads.
pub struct ShardLimits {
    pub kept_files: usize,
    /// A reply keeps its files open, so one read for a fetch takes no more.
    pub files_per_read: usize,
    pub concurrent_syncs: usize,
}

pub struct Shard {
    pub index: usize,
    /// It serves the controller listeners, and has no partitions.
    pub is_controller: bool,
    pub services: Arc<Services>,
    pub timers: Timers,
    pub budget: Rc<Budget>,
    pub held_bytes: HeldBytes,
    pub sender: Sender,
    pub counters: ShardCounters,
    pub meter: Meter,
    pub requests: RequestMeter,
    pub spares: Spares,
    outbox: appends::Outbox,
    view: RefCell<Rc<View>>,
    /// Signalled once every shard serves under a new view.
    view_settled: Event,
    settled_views: Cell<u64>,
    is_stopping: Cell<bool>,
    storage: Rc<ShardStorage>,
    partitions: RefCell<HashMap<PartitionId, Rc<Partition>>>,
    /// Those that are yet to be brought in line with the view.
    outdated: RefCell<HashSet<PartitionId>>,
    sessions: RefCell<fetch::Sessions>,
    shares: share::Shares,
    denial_log: log_limit::LogLimit,
    slow: slow_requests::SlowRequests,
    streams: streams::Streams,
    handovers: handover::Handovers,
    peers: peers::Peers,
    migration: migration::Migration,
    /// Held by the partition that is being copied to another log directory.
    move_turn: Mutex<()>,
}

impl Shard {
    /// Serves its inbox until [`Mailboxes::close`].
    pub async fn run(index: usize, services: Arc<Services>, view: View, inbox: Inbox) {
        let config = Arc::clone(&view.config);
        let forced = match config.fetch_path {
            FetchPath::Auto => None,
            FetchPath::Splice => Some(SendPath::Splice),
            FetchPath::Sendfile => Some(SendPath::Sendfile),
            FetchPath::Copy => Some(SendPath::Copy),
        };
        let memory = config.shard_memory();
        let settings = StorageSettings {
            max_open_files: services.limits.kept_files,
            concurrent_syncs: services.limits.concurrent_syncs,
            index_bytes: memory.indexes,
            tail_bytes: memory.tails,
            journal_bytes: config.journal_bytes,
            reads_memory: forced.is_none(),
        };
        let storage = ShardStorage::new(services.disk.clone(), settings);
        let shard = Rc::new(Self {
            index,
            is_controller: config.is_controller(),
            timers: Timers::start(),
            budget: Rc::new(Budget::of_one_shard(&config)),
            held_bytes: HeldBytes::of_one_shard(&config, Arc::clone(&services.common_held_bytes)),
            sender: Sender::new(forced, services.pipes.clone(), memory.copies),
            counters: ShardCounters::default(),
            meter: Meter::new(
                config.listeners.iter().map(|it| it.name.clone()).collect(),
                &config.inter_broker_listener_name,
            ),
            requests: RequestMeter::default(),
            spares: Spares::new(memory.spares),
            outbox: appends::Outbox::default(),
            view: RefCell::new(Rc::new(view)),
            view_settled: Event::default(),
            settled_views: Cell::new(0),
            is_stopping: Cell::new(false),
            storage: Rc::new(storage),
            partitions: RefCell::default(),
            outdated: RefCell::default(),
            sessions: RefCell::new(fetch::Sessions::new(index, &config)),
            shares: share::Shares::default(),
            denial_log: log_limit::LogLimit::default(),
            slow: slow_requests::SlowRequests::default(),
            streams: streams::Streams::default(),
            handovers: handover::Handovers::default(),
            peers: peers::Peers::default(),
            migration: migration::Migration::default(),
            move_turn: Mutex::new(()),
            services,
        });
        housekeeping::start(&shard);
        runtime::spawn(Rc::clone(&shard).forward_appends());
        inbox.serve(&shard).await;
    }

    pub fn view(&self) -> Rc<View> {
        Rc::clone(&self.view.borrow())
    }

    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.view.borrow().image)
    }

    /// The broker's settings, with the dynamic ones applied.
    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.view.borrow().config)
    }

    pub fn control(&self) -> &ControlHandle {
        &self.services.control
    }

    pub fn coordinators<'a>(self: &'a Rc<Self>) -> Coordinators<'a> {
        Coordinators { shard: self, waits: None }
    }

    pub fn broker(&self) -> BrokerId {
        self.view.borrow().config.node_id
    }

    /// Waits for the first image.
    pub async fn ready(&self) {
        self.view_settled.until(|| self.is_ready()).await;
    }

    pub async fn next_view(&self) {
        let settled_views = self.settled_views.get();
        self.view_settled.until(|| self.settled_views.get() != settled_views).await;
    }

    pub fn is_ready(&self) -> bool {
        self.settled_views.get() > 0
    }

    /// A partition that the view places here may have left since the caller looked.
    pub fn partition(self: &Rc<Self>, id: PartitionId) -> Result<Rc<Partition>, ResponseError> {
        if !self.outdated.borrow().is_empty() {
            self.reconcile(id);
        }
        self.partitions.borrow().get(&id).cloned().ok_or(ResponseError::NotLeaderOrFollower)
    }

    pub fn partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }
}
