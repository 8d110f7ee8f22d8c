//! Divides the threads and descriptors that the host allows among their uses.

use kring_config::{Config, MAX_VOTERS, Store};
use kring_log::DiskSettings;
use kring_runtime::ExecutorSettings;

use super::ServeError;

/// Its own, and one that glommio starts.
const THREADS_PER_SHARD: usize = 2;
/// The control thread, and the first of each pool.
const OTHER_THREADS: usize = 12;
/// Of each of the two kinds, for all shards together.
const KERNEL_WORKERS: usize = 512;
const SHARDS_PER_ACCEPTOR: usize = 16;
/// With glommio's rings, these keep 128 shards within 5 MiB of locked memory.
const ALL_RING_ENTRIES: usize = 4096;

/// Four rings, two eventfds, and a connection that is on its way to another shard.
const DESCRIPTORS_PER_SHARD: usize = 7;
/// Standard streams, the control thread's own, the store and the controller's link.
const OTHER_DESCRIPTORS: usize = 24;
/// A watch on each voter, and for a leader two more connections to most.
const QUORUM_DESCRIPTORS: usize = 2 * MAX_VOTERS;
/// For the controller of a node that has a broker too.
const CONTROLLER_THREADS: usize = 10;
const LEAST_CONTROLLER_DESCRIPTORS: usize = 192;
/// Its lock, its manifest, and the one through which its file system is synced.
const DESCRIPTORS_PER_DIRECTORY: usize = 3;
const DESCRIPTORS_PER_POOL_THREAD: usize = 2;
/// What compaction and a move between directories each keep open.
const LONG_HELD_FILES_PER_SHARD: usize = 2;
const MOST_KEPT_FILES_PER_SHARD: usize = 16_384;
const LEAST_STREAMS_PER_SHARD: usize = 4;
const LEAST_CLIENTS: usize = 16;

#[derive(Debug)]
pub struct Resources {
    pub threads: Threads,
    pub descriptors: Descriptors,
}

/// The most of each kind. All but acceptors are started when they are needed.
#[derive(Debug, PartialEq)]
pub struct Threads {
    /// For each shard, and each of the two kinds.
    pub kernel_workers: usize,
    /// For each listener.
    pub acceptors: usize,
    /// In each of the two pools that compute, and of the two that call the disks.
    pub computing: usize,
    pub disk: usize,
}

#[derive(Debug, PartialEq)]
pub struct Descriptors {
    pub clients: usize,
    /// Accepted from other brokers, beyond those.
    pub from_brokers: usize,
    /// Opened to other brokers.
    pub streams: usize,
    pub calls: usize,
    pub http: usize,
    /// Each takes two.
    pub pipes: usize,
    /// All that shards open. The next two are among them.
    pub files: usize,
    pub kept_files_per_shard: usize,
    pub reply_files: usize,
}

impl Resources {
    pub fn plan(config: &Config, descriptor_limit: u64) -> Result<Self, ServeError> {
        let limit = descriptor_limit.min(i32::MAX as u64) as usize;
        let limit =
            if config.is_controller() { controller_descriptors(config, limit) } else { limit };
        let plan = |limit| {
            let threads = Threads::plan(config, config.host().max_threads, limit)?;
            Ok(Descriptors::plan(config, &threads, limit, LEAST_STREAMS_PER_SHARD)
                .map(|descriptors| Self { threads, descriptors }))
        };
        plan(limit)?.ok_or_else(|| {
            let mut higher = std::iter::successors(Some(limit + 1), |it| Some(it + it / 16 + 1));
            let needed = higher.find(|&it| matches!(plan(it), Ok::<_, ServeError>(Some(_))));
            ServeError::Descriptors { shards: config.shards, limit, needed: needed.unwrap_or(0) }
        })
    }

    /// Makes room for a stream from each of so many brokers to each shard, if the limit allows.
    pub fn fit_cluster(&mut self, config: &Config, descriptor_limit: u64, brokers: usize) {
        let limit = descriptor_limit.min(i32::MAX as u64) as usize;
        // The two beyond that are for catching up.
        let plan = |per_shard| Descriptors::plan(config, &self.threads, limit, per_shard);
        if let Some(descriptors) = (LEAST_STREAMS_PER_SHARD..=brokers + 1).rev().find_map(plan) {
            self.descriptors = descriptors;
        }
    }

    pub fn disk(&self) -> DiskSettings {
        let Descriptors { files, reply_files, .. } = self.descriptors;
        DiskSettings { threads: self.threads.disk, files, reply_files }
    }

    pub fn executor(&self, config: &Config, shard: usize) -> ExecutorSettings {
        let (host, cpu) = (config.host(), config.cpus[shard % config.cpus.len()]);
        // Under a quota the CPUs are shared, and the brokers of all containers would pick the same.
        let is_pinned = host.quota_cpus.is_none() || config.is_set("kring.cpus");
        // A controller is seldom busy, and should not have to wait for the broker's first shard.
        let is_pinned = is_pinned && !config.is_controller();
        let is_near = |&other: &usize| !is_pinned || host.share_a_numa_node(cpu, other);
        ExecutorSettings {
            cpu: is_pinned.then_some(cpu),
            worker_cpus: config.cpus.iter().copied().filter(is_near).collect(),
            kernel_workers: self.threads.kernel_workers as u32,
            ring_entries: 1 << (ALL_RING_ENTRIES / config.shards).clamp(64, 256).ilog2(),
        }
    }
}

fn controller_descriptors(config: &Config, limit: usize) -> usize {
    match (config.has_controller(), config.has_broker()) {
        (false, _) => 0,
        (true, true) => (limit / 8).max(LEAST_CONTROLLER_DESCRIPTORS),
        (true, false) => limit,
    }
}

/// Keeps this thread, and all that it starts, on `kring.cpus`.
pub fn confine(config: &Config) -> Result<(), ServeError> {
    let allowed = kring_runtime::allowed_cpus()?;
    match config.cpus.iter().take(config.shards).enumerate().find(|(_, cpu)| !allowed.contains(cpu))
    {
        Some((shard, &cpu)) => Err(ServeError::Pin { shard, cpu }),
        None => Ok(kring_runtime::confine_to(&config.cpus)?),
    }
}

impl Threads {
    fn plan(config: &Config, limit: Option<u64>, descriptors: usize) -> Result<Self, ServeError> {
        let (shards, acceptors) = (config.shards, config.shards.div_ceil(SHARDS_PER_ACCEPTOR));
        let is_combined = config.has_controller() && !config.is_controller();
        let needed = THREADS_PER_SHARD * shards
            + OTHER_THREADS
            + acceptors * config.listeners.len()
            + if is_combined { CONTROLLER_THREADS } else { 0 };
        let limit = limit.map_or(usize::MAX, |limit| limit as usize);
        let spare =
            limit.checked_sub(needed).ok_or(ServeError::Threads { shards, limit, needed })?;
        // Half is for the kernel's workers and a quarter for the pools, and others keep the rest.
        let pool_threads = (spare / 16).min(descriptors / 128).max(1);
        let kernel_workers = (KERNEL_WORKERS / shards).clamp(8, 64).min(spare / 4 / shards).max(1);
        Ok(Self {
            kernel_workers,
            acceptors,
            computing: (shards / 2).max(2).min(pool_threads),
            disk: shards.max(8).min(pool_threads),
        })
    }
}

impl Descriptors {
    /// Gives nothing if `limit` is too low.
    fn plan(
        config: &Config,
        threads: &Threads,
        limit: usize,
        streams_per_shard: usize,
    ) -> Option<Self> {
        let (shards, directories) = (config.shards, config.log_dirs.len());
        let (streams, calls) = match config.is_clustered() {
            true => ((limit / 16).max(streams_per_shard * shards), (limit / 64).max(8)),
            false => (0, 0),
        };
        let has_own_listener = config.listeners.len() > 1;
        let from_brokers = (streams + calls).max(if has_own_listener { limit / 32 } else { 0 });
        let (http, pipes) = ((limit / 64).clamp(4, 64), (limit / 64).min(8 * shards).min(64));
        let pool_threads = 2 * threads.disk + threads.disk.div_ceil(8) + threads.computing;
        let own = OTHER_DESCRIPTORS
            + if config.store() == Store::Quorum { QUORUM_DESCRIPTORS } else { 0 }
            + if config.is_controller() { 0 } else { controller_descriptors(config, limit) }
            + DESCRIPTORS_PER_SHARD * shards
            + DESCRIPTORS_PER_DIRECTORY * directories
            + DESCRIPTORS_PER_POOL_THREAD * pool_threads
            + (1 + threads.acceptors) * config.listeners.len();
        // With these come the journals.
        let long_held = shards * (LONG_HELD_FILES_PER_SHARD + directories);
        let taken = own + from_brokers + streams + calls + http + 2 * pipes + long_held;

        let left = limit.checked_sub(taken)?;
        let clients = left.checked_sub(2 * shards + 16)?.min(limit / 8 * 3);
        // An eighth is for files that are being written or synced, so those never wait for a client.
        let files = left - clients;
        (clients >= LEAST_CLIENTS).then_some(Self {
            clients,
            from_brokers,
            streams,
            calls,
            http,
            pipes,
            files: files + long_held,
            kept_files_per_shard: (files / 4 * 3 / shards).min(MOST_KEPT_FILES_PER_SHARD),
            reply_files: files / 8,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(shards: usize, is_in_cluster: bool) -> Config {
        let cluster = ["broker.id=1".to_owned(), "zookeeper.connect=127.0.0.1:1".to_owned()];
        let settings = cluster.into_iter().filter(|_| is_in_cluster);
        let settings: Vec<_> = settings.chain([format!("kring.shards={shards}")]).collect();
        Config::load(None, &settings).unwrap().0
    }

    #[test]
    fn pools_and_acceptors_grow_with_the_shards_unless_threads_are_few() {
        let plan = |shards, limit| {
            let threads = Threads::plan(&config(shards, false), limit, 1 << 20).unwrap();
            [threads.kernel_workers, threads.acceptors, threads.computing, threads.disk]
        };
        assert_eq!(plan(2, None), [64, 1, 2, 8]);
        assert_eq!(plan(128, None), [8, 8, 64, 128]);
        assert_eq!(plan(64, Some(256)), [1, 4, 7, 7]);
        let refusal = Threads::plan(&config(128, false), Some(256), 1 << 20).unwrap_err();
        assert!(refusal.to_string().contains("128 shards need 276 threads"), "{refusal}");
    }

    #[test]
    fn streams_get_more_descriptors_in_a_larger_cluster_as_far_as_there_are_any() {
        let streams = |brokers| {
            let config = config(32, true);
            let mut resources = Resources::plan(&config, 2048).unwrap();
            resources.fit_cluster(&config, 2048, brokers);
            (resources.descriptors.streams, resources.descriptors.calls)
        };
        assert_eq!([1, 3, 6].map(streams), [(128, 32), (128, 32), (224, 32)]);
        assert!((512..1024).contains(&streams(1000).0));
    }

    #[test]
    fn every_share_is_of_use_or_the_start_names_a_limit_that_does() {
        for (shards, is_in_cluster) in [1, 2, 32, 128].into_iter().zip([false, true].repeat(2)) {
            let config = config(shards, is_in_cluster);
            for limit in [20, 256, 1024, 4096, 1 << 20] {
                let plan = Resources::plan(&config, limit).unwrap_or_else(|refusal| {
                    let ServeError::Descriptors { needed, .. } = refusal else { panic!() };
                    Resources::plan(&config, needed as u64).unwrap()
                });
                let Descriptors { files, kept_files_per_shard, reply_files, .. } = plan.descriptors;
                let held = shards * (kept_files_per_shard + 3) + reply_files;
                assert!(kept_files_per_shard > 0 && reply_files > 0 && held < files, "{plan:?}");
            }
        }
    }
}
