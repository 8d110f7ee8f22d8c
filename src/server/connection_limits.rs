//! Which connections are let in, how fast, and on which shard. Only their start and end come here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kring_config::{Config, ConnectionOverride};
use kring_rules::replication::Throttle;
use kring_runtime::{control, look_up};

use super::ServeError;
use crate::shard::Timers;

#[derive(Clone)]
pub struct ConnectionLimits(Arc<Counts>);

struct Counts {
    by_shard: Box<[AtomicUsize]>,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    max_connections: usize,
    descriptors: usize,
    max_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    max_per_second: u64,
    creations: Throttle,
}

/// One connection's part of the counts.
pub struct ConnectionPermit {
    limits: ConnectionLimits,
    address: IpAddr,
    pub shard: usize,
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
    /// `descriptors` is the limit of the process.
    pub fn new(config: &Config, descriptors: u64) -> Result<Self, ServeError> {
        let mut overrides = HashMap::new();
        for ConnectionOverride { host, limit } in &config.max_connections_per_ip_overrides {
            let unknown = |cause| ServeError::UnknownHost { host: host.clone(), cause };
            let addresses = look_up(host, 0).map_err(unknown)?.into_iter();
            overrides.extend(addresses.map(|address| (address.ip().to_canonical(), *limit)));
        }
        Ok(Self(Arc::new(Counts {
            by_shard: (0..config.shards).map(|_| AtomicUsize::new(0)).collect(),
            by_address: Mutex::default(),
            max_connections: config.max_connections as usize,
            descriptors: usize::try_from(descriptors).unwrap_or(usize::MAX),
            max_per_address: config.max_connections_per_ip as usize,
            overrides,
            max_per_second: config.max_connection_creation_rate as u64,
            creations: Throttle::default(),
        })))
    }

    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.0.by_shard.iter().map(|count| count.load(Ordering::Relaxed))
    }

    /// Waits until `max.connection.creation.rate` allows one more.
    pub async fn pace(&self) {
        let Counts { creations, max_per_second, .. } = &*self.0;
        let now_ms = Timers::now_ms();
        let due_ms = creations.blocked_until_ms(now_ms);
        creations.charge(now_ms, 1, creations.rate_limit(*max_per_second));
        if let Some(due_ms) = due_ms {
            control::sleep(Duration::from_millis(due_ms - now_ms)).await;
        }
    }

    /// A permit on the shard that has the fewest. Brokers with a listener of their own get in when
    /// clients have taken all others.
    pub fn take(&self, address: IpAddr, is_for_brokers: bool) -> Result<ConnectionPermit, Full> {
        let (counts, taken) = (&*self.0, self.counts().sum::<usize>());
        if taken >= counts.max_connections && !is_for_brokers {
            return Err(Full::Broker);
        }
        // Open segments have half of the descriptors, and replies and outbound calls need some.
        if taken >= counts.descriptors / 32 * if is_for_brokers { 13 } else { 12 } {
            return Err(Full::Descriptors);
        }
        let limit = counts.overrides.get(&address).unwrap_or(&counts.max_per_address);
        let mut by_address = counts.by_address();
        if by_address.get(&address).unwrap_or(&0) >= limit {
            return Err(Full::Address);
        }
        *by_address.entry(address).or_default() += 1;
        let (_, shard) = self.counts().zip(0..).min().expect("there is a shard");
        counts.by_shard[shard].fetch_add(1, Ordering::Relaxed);
        Ok(ConnectionPermit { limits: self.clone(), address, shard })
    }
}

impl Counts {
    fn by_address(&self) -> MutexGuard<'_, HashMap<IpAddr, usize>> {
        self.by_address.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ConnectionPermit {
    pub fn move_to(&mut self, shard: usize) {
        let by_shard = &self.limits.0.by_shard;
        by_shard[shard].fetch_add(1, Ordering::Relaxed);
        by_shard[std::mem::replace(&mut self.shard, shard)].fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.limits.0.by_shard[self.shard].fetch_sub(1, Ordering::Relaxed);
        let mut by_address = self.limits.0.by_address();
        if let Some(count @ 2..) = by_address.remove(&self.address) {
            by_address.insert(self.address, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(settings: &[&str], descriptors: u64) -> ConnectionLimits {
        let settings: Vec<_> = settings.iter().map(|&setting| setting.to_owned()).collect();
        ConnectionLimits::new(&Config::load(None, &settings).unwrap().0, descriptors).unwrap()
    }

    /// The permits that an address gets, and why it gets no more.
    fn fill(
        limits: &ConnectionLimits,
        address: &str,
        is_for_brokers: bool,
    ) -> (Vec<ConnectionPermit>, Full) {
        let mut taken = Vec::new();
        loop {
            match limits.take(address.parse().unwrap(), is_for_brokers) {
                Ok(permit) => taken.push(permit),
                Err(full) => return (taken, full),
            }
        }
    }

    #[test]
    fn each_address_has_its_own_limit_and_leaves_no_trace() {
        let overrides = "max.connections.per.ip.overrides=127.0.0.2:5, [::1]:0,::2:1";
        let limits = limits(&["max.connections.per.ip=2", overrides], 1024);
        let filled = ["127.0.0.1", "127.0.0.2", "::1", "::2"].map(|it| fill(&limits, it, false));
        let outcomes = filled.each_ref().map(|(taken, full)| (taken.len(), *full));
        assert_eq!(outcomes, [2, 5, 0, 1].map(|count| (count, Full::Address)));
        drop(filled);
        assert_eq!((limits.counts().sum::<usize>(), limits.0.by_address().len()), (0, 0));
    }

    #[test]
    fn brokers_get_in_when_clients_do_not() {
        for (limit, count, why) in [(9, 9, Full::Broker), (999, 384, Full::Descriptors)] {
            let limits = limits(&[&format!("max.connections={limit}")], 1024);
            let (clients, full) = fill(&limits, "127.0.0.1", false);
            assert_eq!((clients.len(), full), (count, why));
            assert_eq!(fill(&limits, "127.0.0.1", true).0.len(), 416 - count);
        }
    }
}
