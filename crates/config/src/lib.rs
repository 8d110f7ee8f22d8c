//! Settings: Kafka's `server.properties` and variables, the overrides made at run time, and those of
//! topics, groups and subscriptions to clients' metrics.
//!
//! One table of keys drives parsing, the typed fields of [`Config`] and [`TopicConfig`],
//! DescribeConfigs and the reference page.

mod address;
mod authorization;
mod cordon;
mod describe;
mod environment;
mod field;
mod given;
mod group;
mod host;
mod layers;
mod listeners;
mod load;
mod memory;
mod overrides;
pub mod pattern;
mod problem;
mod providers;
#[cfg(test)]
mod reference;
mod renewal;
mod roles;
mod rule;
mod security;
mod setting;
mod subscription;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod zookeeper;

pub use address::{Address, Listener};
pub use cordon::Cordon;
pub use describe::{Described, Synonym};
pub use group::{
    AutoOffsetReset, GroupConfig, GroupConfigs, IsolationLevel, ineffective_group_override,
};
pub use host::Host;
pub use layers::{NamedOverrides, Overrides, Source};
pub use memory::ShardMemory;
pub use overrides::{
    InvalidOverride, ineffective_broker_override, ineffective_topic_override, is_broker_list,
    is_broker_password, is_topic_list, validate_broker_override, validate_topic_override,
};
pub use problem::{ConfigError, Warning};
pub use renewal::is_local_key;
pub use roles::{MAX_VOTERS, StaticVoter, Store};
pub use rule::Kind;
pub use security::{ClientSecurity, ListenerSecurity, SaslListener, Security, TlsListener};
pub use subscription::{ClientAttribute, InvalidSubscription, Subscription};
pub use table::{Config, TopicConfig};
pub use values::{
    BalancerMode, CleanupPolicy, CompressionType, ConnectionOverride, FetchPath, ReplicaSelector,
    ThrottledReplicas, TimestampType,
};
pub use zookeeper::OPEN_TREE_ADVICE;
