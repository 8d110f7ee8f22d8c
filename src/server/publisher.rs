//! Turns each metadata image into a view, and brings every shard under it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use kring_config::Config;
use kring_log::{FoundLog, LogName, StorageError};
use kring_rules::link::Load;
use kring_rules::metadata::{Image, Overrides, Topic};
use kring_rules::replication::{Found, ReplicaPosition, leader_changes};
use kring_runtime as runtime;
use kring_runtime::control::{run_blocking, sleep};
use kring_runtime::hash::HashMap;
use kring_runtime::{clock, fs};
use kring_wire::ids::{BrokerEpoch, PartitionId};
use tokio::sync::{Mutex, MutexGuard, watch};
use tracing::info;

use super::connection_limits::ConnectionLimits;
use super::counters::ControlCounters;
use super::placement::{Locations, ShardBalancer, ShardMove};
use super::{load, overrides};
use crate::controller::{ControlError, LocalBroker};
use crate::shard::{ByShard, Deletion, DirectoryStatus, Services, TopicView, View};

/// Lets a request that names many of the moving partitions get through.
const PAUSE_BETWEEN_MOVES: Duration = Duration::from_millis(20);
const DISK_MEASUREMENT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Publisher(Rc<Shared>);

struct Shared {
    services: Arc<Services>,
    static_config: Arc<Config>,
    limits: ConnectionLimits,
    locations: RefCell<Locations>,
    shard_balancer: RefCell<ShardBalancer>,
    counters: watch::Sender<ControlCounters>,
    deletions: RefCell<Vec<Deletion>>,
    /// Held while a view is on its way to the shards.
    published: Mutex<View>,
}

impl Publisher {
    pub fn new(
        services: Arc<Services>,
        view: View,
        brokers: usize,
        limits: ConnectionLimits,
    ) -> Self {
        let mut locations =
            Locations::new(services.mailboxes.shards(), services.log_directories.len());
        locations.brokers = view.config.is_clustered().then_some(brokers);
        Self(Rc::new(Shared {
            services,
            static_config: Arc::clone(&view.config),
            limits,
            locations: RefCell::new(locations),
            shard_balancer: RefCell::default(),
            counters: watch::Sender::default(),
            deletions: RefCell::default(),
            published: Mutex::new(view),
        }))
    }

    /// Has the shards recover the logs on disk. Gives each one's directory, and what became of it.
    pub async fn open_logs(
        &self,
        logs: Vec<FoundLog>,
    ) -> Vec<Result<(PartitionId, (usize, Found)), StorageError>> {
        let mut by_shard = ByShard::default();
        for log in logs {
            let shard = self.0.locations.borrow_mut().place_found(log.stored.id, log.directory);
            by_shard.push(shard, log);
        }
        let calls = by_shard.into_iter().map(|(shard, logs)| {
            self.0.services.mailboxes.call(shard, move |shard| Rc::clone(shard).open_logs(logs))
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// Before the first image, which will say what is in it.
    pub fn start_without(&self, directory: usize) {
        self.0.services.log_directories[directory].is_offline.store(true, Ordering::Relaxed);
        self.0.locations.borrow_mut().take_directory_offline(directory);
    }

    pub fn counters(&self) -> watch::Receiver<ControlCounters> {
        self.0.counters.subscribe()
    }

    /// Takes every partition in a log directory offline, and returns them.
    pub async fn take_directory_offline(&self, directory: usize) -> Vec<PartitionId> {
        let mut published = self.0.published.lock().await;
        self.0.services.log_directories[directory].is_offline.store(true, Ordering::Relaxed);
        let partitions = self.0.locations.borrow_mut().take_directory_offline(directory);
        let from_scratch = View { topics: Arc::default(), ..published.clone() };
        *published =
            self.next_view(&from_scratch, Arc::clone(&published.image), published.own_epoch);
        self.distribute(&published).await;
        partitions
    }

    pub fn note_directory_move(&self, id: PartitionId, from: usize, to: usize) {
        self.0.locations.borrow_mut().note_directory_move(id, from, to);
    }

    /// Measures the disks' space and traffic, for placing new replicas, if there is a choice.
    pub async fn measure_disks(self) {
        let mut before = clock::now();
        while self.0.services.log_directories.len() > 1 {
            let services = Arc::clone(&self.0.services);
            let spaces = run_blocking(move || {
                // A failed disk may never answer.
                let space =
                    |it: &DirectoryStatus| (!it.is_offline()).then(|| fs::space(&it.path).ok());
                let all = services.log_directories.iter();
                all.map(|it| space(it).flatten().unwrap_or_default()).collect()
            });
            let spaces = spaces.await;
            let elapsed = clock::since(std::mem::replace(&mut before, clock::now()));
            self.0.locations.borrow_mut().disks.set_measured(spaces, elapsed);
            sleep(DISK_MEASUREMENT_INTERVAL).await;
        }
    }

    /// Compares the shards' loads, for placing new partitions and moving hot ones. It never ends.
    pub async fn level_shards(self) {
        let (config, mailboxes) = (&self.0.static_config, &self.0.services.mailboxes);
        let cpu_times = || mailboxes.call_all(|_| ready(runtime::thread_cpu_time()));
        let mut before = (clock::now(), cpu_times().await);
        loop {
            sleep(Duration::from_millis(config.shard_balance_interval_ms as u64)).await;
            let (then, earlier) = std::mem::replace(&mut before, (clock::now(), cpu_times().await));
            let (elapsed, ratio) = (clock::since(then), config.shard_balance_busy_ratio);
            let is_busy = |(&now, then)| ratio < 1.0 && now - then >= elapsed.mul_f64(ratio);
            let is_busy: Vec<_> = before.1.iter().zip(earlier).map(is_busy).collect();
            for planned in self.end_round(elapsed, &is_busy) {
                self.move_partition(planned).await;
                sleep(PAUSE_BETWEEN_MOVES).await;
            }
        }
    }

    fn end_round(&self, elapsed: Duration, is_busy: &[bool]) -> Vec<ShardMove> {
        let (mut locations, mut shard_balancer) =
            (self.0.locations.borrow_mut(), self.0.shard_balancer.borrow_mut());
        let shard_costs = shard_balancer.end_round(is_busy.len(), |id| locations.shard_of(id));
        locations
            .set_traffic(shard_costs.iter().map(|it| it.cost_bytes / elapsed.as_secs().max(1)));
        shard_balancer.decide(shard_costs, is_busy)
    }

    async fn move_partition(&self, ShardMove { id, from, to }: ShardMove) {
        let mailboxes = &self.0.services.mailboxes;
        if !mailboxes.prepare_migration(id, from).await {
            return;
        }
        let mut published = self.0.published.lock().await;
        let started = clock::now();
        if mailboxes.start_migration(id, from, to).await {
            self.0.locations.borrow_mut().note_move(id, to);
            Arc::make_mut(&mut published.topics).remove(&id.topic);
            *published =
                self.next_view(&published, Arc::clone(&published.image), published.own_epoch);
            self.distribute(&published).await;
            let (topic, held) = (&published.topics[&id.topic].topic.name, clock::since(started));
            info!(partition = %format_args!("{topic}-{}", id.index), from, to, ?held, "moved to a cooler shard");
        }
        mailboxes.end_migration();
    }

    /// No partition is between two shards while the guard lives.
    pub async fn hold_still(&self) -> MutexGuard<'_, View> {
        self.0.published.lock().await
    }

    async fn hand_over(&self, current: &Image, next: &Arc<Image>) {
        let (next, changes) = (Arc::clone(next), Arc::<[_]>::from(leader_changes(current, next)));
        if !changes.is_empty() {
            let mailboxes = &self.0.services.mailboxes;
            mailboxes.call_all(move |shard| Rc::clone(shard).hand_over(next, changes)).await;
        }
    }

    async fn retire(&self, image: &Image) {
        let services = &self.0.services;
        let retired = self.0.locations.borrow_mut().retire(image, self.0.static_config.node_id);
        let mut by_shard = ByShard::default();
        for (id, location) in retired {
            by_shard.push(location.shard, id);
        }
        let retire = |(shard, ids): (_, Vec<_>)| {
            services.mailboxes.call(shard, move |shard| Rc::clone(shard).retire(ids))
        };
        let started = join_all(by_shard.into_iter().map(retire)).await;
        self.0.deletions.borrow_mut().extend(started.into_iter().flatten());
    }

    /// A replica that the start has not found may be in a directory that is offline.
    fn report_unfound_replicas(&self, image: &Image) {
        let mut locations = self.0.locations.borrow_mut();
        locations.place_unfound_offline(image, self.0.static_config.node_id);
        self.0.services.control.replicas_failed(locations.offline().collect());
    }

    /// Waits only for the deletions whose names `image` needs, since it may also change leaders.
    async fn free_names(&self, image: &Image) {
        let is_needed = |Deletion { name, .. }: &Deletion| {
            let state = image.topic_named(&name.topic).and_then(|it| it.partition(name.index));
            state.is_some_and(|state| state.replicas.contains(&self.0.static_config.node_id))
        };
        let (needed, mut others): (Vec<_>, Vec<_>) =
            self.0.deletions.take().into_iter().partition(is_needed);
        others.retain_mut(|deletion| deletion.ended.try_recv().is_err());
        self.0.deletions.replace(others);
        join_all(needed.into_iter().map(|deletion| deletion.ended)).await;
    }

    /// A topic whose metadata and defaults are unchanged keeps its `Arc`, so the shards skip it.
    fn next_view(&self, former: &View, image: Arc<Image>, own_epoch: Option<BrokerEpoch>) -> View {
        let config = self.config_under(former, &image);
        self.0.locations.borrow_mut().disks.set_cordoned(|place| config.is_cordoned(place));
        self.0.locations.borrow_mut().brokers.iter_mut().for_each(|it| *it = image.brokers.len());
        let same_config = Arc::ptr_eq(&config, &former.config);
        let view_of = |topic: &Arc<Topic>| match former.topics.get(&topic.id) {
            Some(known) if same_config && Arc::ptr_eq(&known.topic, topic) => Arc::clone(known),
            known => Arc::new(TopicView {
                topic: Arc::clone(topic),
                config: known
                    .filter(|known| same_config && known.topic.overrides == topic.overrides)
                    .map_or_else(|| config.topic(&topic.overrides), |known| known.config.clone()),
                locations: self.0.locations.borrow_mut().locations_of(
                    topic,
                    config.node_id,
                    |index| {
                        let name = LogName { topic: Arc::clone(&topic.name), index };
                        self.0.services.preferred_directories.take(&name)
                    },
                ),
            }),
        };
        let topics: HashMap<_, _> =
            image.topics.iter().map(|(&id, topic)| (id, view_of(topic))).collect();
        let by_name =
            topics.values().map(|view| (Arc::clone(&view.topic.name), Arc::clone(view))).collect();
        View {
            subscriptions: former.subscriptions_under(&image),
            groups: former.groups_under(&config, &image),
            image,
            config,
            own_epoch,
            topics: Arc::new(topics),
            topics_by_name: Arc::new(by_name),
        }
    }

    fn config_under(&self, former: &View, image: &Image) -> Arc<Config> {
        let (me, none) = (self.0.static_config.node_id, Overrides::new());
        let own = image.broker_overrides.get(&me).unwrap_or(&none);
        if image.default_broker_overrides == former.image.default_broker_overrides
            && own == former.image.broker_overrides.get(&me).unwrap_or(&none)
        {
            return Arc::clone(&former.config);
        }
        Arc::new(self.0.static_config.with_dynamic(&image.default_broker_overrides, own))
    }

    fn forgive_changed_throttles(&self, former: &View, current: &View) {
        let (services, before, now) = (&self.0.services, &former.config, &current.config);
        let plan = |view: &View| view.image.balancing.running().map(|run| run.id);
        let is_other_plan = plan(former) != plan(current);
        if is_other_plan
            || before.leader_replication_throttled_rate != now.leader_replication_throttled_rate
        {
            services.leader_throttle.forgive();
        }
        if is_other_plan
            || before.follower_replication_throttled_rate != now.follower_replication_throttled_rate
        {
            services.follower_throttle.forgive();
        }
        if before.log_dir_move_bytes_per_second != now.log_dir_move_bytes_per_second {
            services.move_throttle.forgive();
        }
    }

    async fn distribute(&self, view: &View) {
        let (mailboxes, view) = (&self.0.services.mailboxes, view.clone());
        mailboxes.call_all(move |shard| Rc::clone(shard).adopt(view)).await;
        (0..mailboxes.shards()).for_each(|shard| mailboxes.post(shard, |shard| shard.settle()));
    }
}

impl LocalBroker for Publisher {
    async fn apply(&self, image: Arc<Image>, own_epoch: BrokerEpoch) -> Result<(), ControlError> {
        let mut published = self.0.published.lock().await;
        let (config, is_start) = (&self.0.static_config, published.own_epoch.is_none());
        let renewal = overrides::renew_security(config, &published.image, &image, is_start).await;
        renewal.map_err(|fault| ControlError::StoredSecurity(fault.0))?;
        let me = config.node_id;
        self.0.counters.send_modify(|counters| counters.on_image(&published.image, &image, me));
        self.hand_over(&published.image, &image).await;
        self.retire(&image).await;
        self.free_names(&image).await;
        let directories = &self.0.services.log_directories;
        if is_start && directories.iter().any(DirectoryStatus::is_offline) {
            self.report_unfound_replicas(&image);
        }
        overrides::warn_of_ineffective(config, &published.image, &image);
        let next = self.next_view(&published, image, Some(own_epoch));
        self.0.limits.follow(&published.config, &next.config);
        let former = std::mem::replace(&mut *published, next);
        self.distribute(&published).await;
        self.forgive_changed_throttles(&former, &published);
        Ok(())
    }

    async fn positions(&self) -> Vec<ReplicaPosition> {
        let _still = self.hold_still().await;
        self.0.services.mailboxes.call_all(|shard| ready(shard.positions())).await.concat()
    }

    async fn offline_logs(&self) -> BTreeSet<PartitionId> {
        let _still = self.hold_still().await;
        let by_shard = self.0.services.mailboxes.call_all(|shard| ready(shard.offline_logs()));
        let failed = by_shard.await.into_iter().flatten();
        failed.chain(self.0.locations.borrow().offline()).collect()
    }

    async fn load(&self, takes_inventory: bool) -> (Instant, Load) {
        let measured =
            load::measure(&self.0.services, &self.0.static_config, takes_inventory).await;
        self.0.shard_balancer.borrow_mut().observe(&measured.reading);
        self.0.locations.borrow_mut().observe(&measured.reading);
        (measured.at, measured.load)
    }
}
