//! Which connections are let in, how fast, and on which shard. Only their start and end come here.
//!
//! The limits are for clients, but a broker is known only once it has shown its token. So where
//! brokers connect, some connections past a limit are let in on trial, to do that and nothing else.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kring_config::{Config, ConnectionOverride};
use kring_rules::replication::Throttle;
use kring_runtime::{control, look_up};
use tracing::warn;

use super::ServeError;
use super::resources::Descriptors;
use crate::shard::Timers;

const TRIALS_PER_SHARD: usize = 16;

#[derive(Clone)]
pub struct ConnectionLimits(Arc<Shared>);

struct Shared {
    counts: Mutex<Counts>,
    settings: Mutex<Settings>,
    /// Counts the changes of the settings, so that a slow lookup does not undo a later one.
    changes: AtomicU64,
    client_descriptors: usize,
    all_descriptors: usize,
    max_trials: usize,
    creations: Throttle,
}

/// The limits that can change at run time.
struct Settings {
    max_connections: usize,
    max_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    max_per_second: u64,
}

#[derive(Default)]
struct Counts {
    by_shard: Vec<usize>,
    clients: usize,
    by_address: HashMap<IpAddr, usize>,
    trials: usize,
}

/// Who a listener is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Clients,
    Both,
    Brokers,
}

/// One connection's part of the counts.
pub struct ConnectionPermit {
    limits: ConnectionLimits,
    holder: Holder,
    shard: usize,
}

#[derive(Clone, Copy)]
enum Holder {
    Client(IpAddr),
    OnTrial(Full),
    Broker,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Full {
    #[error("max.connections is reached")]
    Broker,
    #[error("max.connections.per.ip, or its override, is reached")]
    Address,
    #[error("the other descriptors are kept for files; raise `ulimit -n`")]
    Descriptors,
}

impl ConnectionLimits {
    pub fn new(config: &Config, descriptors: &Descriptors) -> Result<Self, ServeError> {
        let (settings, unknown) = Settings::of(config);
        if let Some(error) = unknown.into_iter().next() {
            return Err(error);
        }
        let has_peers = config.is_clustered();
        Ok(Self(Arc::new(Shared {
            counts: Mutex::new(Counts { by_shard: vec![0; config.shards], ..Counts::default() }),
            settings: Mutex::new(settings),
            changes: AtomicU64::new(0),
            client_descriptors: descriptors.clients,
            all_descriptors: descriptors.clients + descriptors.from_brokers,
            max_trials: if has_peers { TRIALS_PER_SHARD * config.shards } else { 0 },
            creations: Throttle::default(),
        })))
    }

    /// Takes over changed limits, for new connections. Those that are open stay.
    pub fn follow(&self, former: &Config, config: &Arc<Config>) {
        let counts = |it: &Config| {
            (it.max_connections, it.max_connections_per_ip, it.max_connection_creation_rate)
        };
        let overrides = &config.max_connections_per_ip_overrides;
        if counts(former) == counts(config) && former.max_connections_per_ip_overrides == *overrides
        {
            return;
        }
        let change = self.0.changes.fetch_add(1, Ordering::Relaxed) + 1;
        if overrides.iter().all(|it| it.host.parse::<IpAddr>().is_ok()) {
            return self.replace(change, Settings::of(config));
        }
        // A name server may be slow, and the image that brought the change must not wait for it.
        let (limits, config) = (self.clone(), Arc::clone(config));
        control::spawn(async move {
            limits.replace(change, control::run_blocking(move || Settings::of(&config)).await);
        });
    }

    fn replace(&self, change: u64, (settings, unknown): (Settings, Vec<ServeError>)) {
        unknown.iter().for_each(|error| warn!("{error}"));
        if self.0.changes.load(Ordering::Relaxed) == change {
            *self.settings() = settings;
            self.0.creations.forgive();
        }
    }

    pub fn by_shard(&self) -> Vec<usize> {
        self.counts().by_shard.clone()
    }

    /// Counts a connection against `max.connection.creation.rate`, and gives the time until the next.
    pub fn pace(&self) -> Duration {
        let (creations, now_ms) = (&self.0.creations, Timers::now_ms());
        creations.charge(now_ms, 1, creations.rate_limit(self.settings().max_per_second));
        Duration::from_millis(
            creations.blocked_until_ms(now_ms).map_or(0, |due_ms| due_ms - now_ms),
        )
    }

    /// A permit on the shard that has the fewest.
    pub fn take(&self, address: IpAddr, audience: Audience) -> Result<ConnectionPermit, Full> {
        let (limits, settings, mut counts) = (&*self.0, self.settings(), self.counts());
        if counts.by_shard.iter().sum::<usize>() >= limits.all_descriptors {
            return Err(Full::Descriptors);
        }
        let per_address = *settings.overrides.get(&address).unwrap_or(&settings.max_per_address);
        let is_exempt = audience == Audience::Brokers;
        let full = if counts.clients >= settings.max_connections && !is_exempt {
            Some(Full::Broker)
        } else if counts.clients >= limits.client_descriptors && !is_exempt {
            Some(Full::Descriptors)
        } else {
            (*counts.by_address.get(&address).unwrap_or(&0) >= per_address).then_some(Full::Address)
        };
        // An address with a limit of 0 is barred, whoever is there.
        let may_try =
            audience != Audience::Clients && per_address > 0 && counts.trials < limits.max_trials;
        let holder = match full {
            None => Holder::Client(address),
            Some(full) if may_try => Holder::OnTrial(full),
            Some(full) => return Err(full),
        };
        counts.add(holder);
        let (_, shard) = counts.by_shard.iter().zip(0..).min().expect("there is a shard");
        counts.by_shard[shard] += 1;
        Ok(ConnectionPermit { limits: self.clone(), holder, shard })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.0.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Settings {
    /// Leaves out the overrides whose hosts cannot be looked up, and gives the reasons.
    fn of(config: &Config) -> (Self, Vec<ServeError>) {
        let (mut overrides, mut unknown) = (HashMap::new(), Vec::new());
        for ConnectionOverride { host, limit } in &config.max_connections_per_ip_overrides {
            match look_up(host, 0) {
                Ok(all) => overrides.extend(all.iter().map(|it| (it.ip().to_canonical(), *limit))),
                Err(cause) => unknown.push(ServeError::UnknownHost { host: host.clone(), cause }),
            }
        }
        let settings = Self {
            max_connections: config.max_connections as usize,
            max_per_address: config.max_connections_per_ip as usize,
            overrides,
            max_per_second: config.max_connection_creation_rate as u64,
        };
        (settings, unknown)
    }
}

impl Counts {
    fn add(&mut self, holder: Holder) {
        match holder {
            Holder::Client(address) => {
                self.clients += 1;
                *self.by_address.entry(address).or_default() += 1;
            }
            Holder::OnTrial(_) => self.trials += 1,
            Holder::Broker => {}
        }
    }

    fn remove(&mut self, holder: Holder) {
        match holder {
            Holder::Client(address) => {
                self.clients -= 1;
                if let Some(count @ 2..) = self.by_address.remove(&address) {
                    self.by_address.insert(address, count - 1);
                }
            }
            Holder::OnTrial(_) => self.trials -= 1,
            Holder::Broker => {}
        }
    }
}

impl ConnectionPermit {
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// The limit that it is past, while it is on trial.
    pub fn exceeded(&self) -> Option<Full> {
        if let Holder::OnTrial(full) = self.holder { Some(full) } else { None }
    }

    pub fn give_to_broker(&mut self) {
        if !matches!(self.holder, Holder::Broker) {
            self.limits.counts().remove(std::mem::replace(&mut self.holder, Holder::Broker));
        }
    }

    pub fn move_to(&mut self, shard: usize) {
        let by_shard = &mut self.limits.counts().by_shard;
        by_shard[shard] += 1;
        by_shard[std::mem::replace(&mut self.shard, shard)] -= 1;
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.limits.counts();
        counts.by_shard[self.shard] -= 1;
        counts.remove(self.holder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::resources::Resources;

    fn limits(settings: &[&str]) -> ConnectionLimits {
        let settings: Vec<_> = [&["kring.shards=2"], settings].concat();
        let settings: Vec<_> = settings.into_iter().map(String::from).collect();
        let config = Config::load(None, &settings).unwrap().0;
        ConnectionLimits::new(&config, &Resources::plan(&config, 1024).unwrap().descriptors)
            .unwrap()
    }

    /// The permits that an address gets, and why it gets no more.
    fn fill(
        limits: &ConnectionLimits,
        address: &str,
        audience: Audience,
    ) -> (Vec<ConnectionPermit>, Full) {
        let mut taken = Vec::new();
        loop {
            match limits.take(address.parse().unwrap(), audience) {
                Ok(permit) => taken.push(permit),
                Err(full) => return (taken, full),
            }
        }
    }

    #[test]
    fn each_address_has_its_own_limit_and_leaves_no_trace() {
        let overrides = "max.connections.per.ip.overrides=127.0.0.2:5, [::1]:0,::2:1";
        let limits = limits(&["max.connections.per.ip=2", overrides]);
        let addresses = ["127.0.0.1", "127.0.0.2", "::1", "::2"];
        let filled = addresses.map(|it| fill(&limits, it, Audience::Both));
        let outcomes = filled.each_ref().map(|(taken, full)| (taken.len(), *full));
        assert_eq!(outcomes, [2, 5, 0, 1].map(|count| (count, Full::Address)));
        drop(filled);
        assert_eq!((limits.by_shard(), limits.counts().by_address.len()), (vec![0, 0], 0));
    }

    #[test]
    fn a_listener_for_brokers_takes_connections_when_the_others_do_not() {
        let listeners = "listeners=PLAINTEXT://127.0.0.1:1,OTHER://127.0.0.1:2";
        let map = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OTHER:PLAINTEXT";
        for (limit, count, why) in [(9, 9, Full::Broker), (999, 384, Full::Descriptors)] {
            let limits = limits(&[&format!("max.connections={limit}"), listeners, map]);
            let (clients, full) = fill(&limits, "127.0.0.1", Audience::Clients);
            assert_eq!((clients.len(), full), (count, why));
            assert_eq!(fill(&limits, "127.0.0.1", Audience::Brokers).0.len(), 416 - count);
        }
    }

    #[test]
    fn in_a_cluster_so_many_are_on_trial_and_brokers_count_for_no_limit() {
        let cluster = ["broker.id=1", "zookeeper.connect=127.0.0.1:1", "max.connections.per.ip=3"];
        let limits =
            limits(&[&cluster[..], &["max.connections.per.ip.overrides=[::1]:0"]].concat());
        let (mut taken, _) = fill(&limits, "127.0.0.1", Audience::Both);
        let on_trial = taken.iter().filter(|it| it.exceeded() == Some(Full::Address)).count();
        assert_eq!((taken.len(), on_trial), (3 + 2 * TRIALS_PER_SHARD, 2 * TRIALS_PER_SHARD));
        taken.iter_mut().for_each(ConnectionPermit::give_to_broker);
        assert_eq!(fill(&limits, "127.0.0.1", Audience::Clients).0.len(), 3);
        assert_eq!(fill(&limits, "::1", Audience::Both).0.len(), 0);
    }
}
