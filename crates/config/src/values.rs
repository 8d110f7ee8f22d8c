//! The types of settings that are more than a number or a text.

use kring_wire::ids::BrokerId;

use super::address::Address;
use super::field::{Field, reads_as};
use super::rule::{Kind, Rule, items};

/// As many CPUs as the kernel's fixed-size affinity mask can name.
pub const MAX_CPUS: usize = 1024;

macro_rules! choice {
    ($name:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub(super) const RULE: Rule = Rule::OneOf(&[$($word),*]);
        }

        impl Field for $name {
            fn read(text: &str) -> Option<Self> {
                match text {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

choice!(FetchPath { Auto = "auto", Splice = "splice", Sendfile = "sendfile", Copy = "copy", });

choice!(BalancerMode { Off = "off", Continuous = "continuous", });

choice!(TimestampType { CreateTime = "CreateTime", LogAppendTime = "LogAppendTime", });

choice!(CompressionType {
    Uncompressed = "uncompressed",
    Zstd = "zstd",
    Lz4 = "lz4",
    Snappy = "snappy",
    Gzip = "gzip",
    Producer = "producer",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaSelector {
    Leader,
    RackAware,
}

impl ReplicaSelector {
    pub(super) const RULE: Rule = Rule::Shaped {
        kind: Kind::String,
        allowed: "org.apache.kafka.common.replica.RackAwareReplicaSelector, \
                  org.apache.kafka.common.replica.LeaderSelector or empty",
        accepts: reads_as::<Self>,
    };
}

impl Field for ReplicaSelector {
    fn read(text: &str) -> Option<Self> {
        match text {
            "" | "org.apache.kafka.common.replica.LeaderSelector" => Some(Self::Leader),
            "org.apache.kafka.common.replica.RackAwareReplicaSelector" => Some(Self::RackAware),
            _ => None,
        }
    }
}

/// With neither, records are kept for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl Field for CleanupPolicy {
    fn read(text: &str) -> Option<Self> {
        let has = |policy| items(text).any(|item| item == policy);
        Some(Self { delete: has("delete"), compact: has("compact") })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Partition indexes and brokers, sorted.
    Listed(Vec<(i32, BrokerId)>),
}

impl ThrottledReplicas {
    pub(super) const RULE: Rule = Rule::Shaped {
        kind: Kind::List,
        allowed: "a list of PARTITION:BROKER, or * for all",
        accepts: reads_as::<Self>,
    };

    pub fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.binary_search(&(partition, broker)).is_ok(),
        }
    }
}

impl Field for ThrottledReplicas {
    fn read(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        let number = |text| i32::read(text).filter(|number| *number >= 0);
        let replicas = items(text).map(|item| {
            let (partition, broker) = item.split_once(':')?;
            Some((number(partition)?, BrokerId(number(broker)?)))
        });
        let mut replicas: Vec<_> = replicas.collect::<Option<_>>()?;
        replicas.sort_unstable();
        Some(Self::Listed(replicas))
    }
}

pub const CPU_LIST: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of CPU numbers and ranges below 1024, such as 0-3,8",
    accepts: |text| cpu_list(text).is_some(),
};

/// Spells out the ranges of a list such as `0-3,8`.
pub fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for item in items(text) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (usize::read(first.trim())?, usize::read(last.trim())?);
        if first > last || last >= MAX_CPUS || cpus.len() + (last - first) >= MAX_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    (!cpus.is_empty()).then_some(cpus)
}

pub const WINDOWS: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of 1 to 4 whole numbers from 1 to 86400",
    accepts: |text| {
        Vec::<usize>::read(text).is_some_and(|all| {
            (1..=4).contains(&all.len()) && all.iter().all(|it| (1..=86_400).contains(it))
        })
    },
};

pub const BANDWIDTHS: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of LISTENER:BYTES_PER_SECOND",
    accepts: reads_as::<Vec<ListenerBandwidth>>,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerBandwidth {
    /// In upper case.
    pub listener: String,
    pub bytes_per_sec: u64,
}

impl Field for ListenerBandwidth {
    fn read(text: &str) -> Option<Self> {
        let (listener, rate) = text.split_once(':')?;
        let rate = rate.trim().parse::<i64>().ok().filter(|&rate| rate > 0)?;
        Some(Self { listener: listener.trim().to_ascii_uppercase(), bytes_per_sec: rate as u64 })
    }
}

pub const CONNECTION_OVERRIDES: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "a list of HOST:COUNT",
    accepts: reads_as::<Vec<ConnectionOverride>>,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionOverride {
    /// Without brackets.
    pub host: String,
    pub limit: usize,
}

impl Field for ConnectionOverride {
    fn read(text: &str) -> Option<Self> {
        let (host, limit) = text.rsplit_once(':')?;
        let Address { host, .. } = Address::read(&format!("{}:0", host.trim()))?;
        let limit = usize::try_from(i32::read(limit.trim())?).ok()?;
        (!host.is_empty()).then_some(Self { host, limit })
    }
}
