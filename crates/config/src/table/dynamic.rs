//! The broker keys that Kafka 4.4 lets change at run time, beside those that are marked in their area.

use super::UNLIMITED;
use crate::setting::{Change, Setting};

/// Counts without effect, each with Kafka's least value and its default.
const COUNTS: &[(&str, i64, &str)] = &[
    ("background.threads", 1, "10"),
    ("group.coordinator.cached.buffer.max.bytes", 524_288, "1048588"),
    ("log.cleaner.io.buffer.size", 0, "524288"),
    ("log.cleaner.threads", 0, "1"),
    ("num.io.threads", 1, "8"),
    ("num.network.threads", 1, "3"),
    ("num.recovery.threads.per.data.dir", 1, "2"),
    ("num.replica.fetchers", 1, "1"),
    ("remote.fetch.max.wait.ms", 1, "500"),
    ("remote.list.offsets.request.timeout.ms", 1, "30000"),
    ("remote.log.index.file.cache.total.size.bytes", 1, "1073741824"),
    ("remote.log.manager.copier.thread.pool.size", 1, "10"),
    ("remote.log.manager.copy.max.bytes.per.second", 1, UNLIMITED),
    ("remote.log.manager.expiration.thread.pool.size", 1, "10"),
    ("remote.log.manager.fetch.max.bytes.per.second", 1, UNLIMITED),
    ("remote.log.manager.follower.thread.pool.size", 1, "2"),
    ("remote.log.reader.threads", 1, "10"),
    ("share.coordinator.cached.buffer.max.bytes", 524_288, "1048588"),
];

/// For one broker, or for all.
const DYNAMIC: &[&str] = &[
    "config.providers",
    "errors.deadletterqueue.auto.create.topics.enable",
    "errors.deadletterqueue.topic.name.prefix",
    "follower.fetch.last.tiered.offset.enable",
    "group.consumer.assignor.offload.enable",
    "group.share.assignor.offload.enable",
    "group.streams.assignment.interval.ms",
    "group.streams.assignor.offload.enable",
    "log.cleaner.io.buffer.load.factor",
    "log.cleaner.io.max.bytes.per.second",
    "metric.reporters",
];

const PER_BROKER: &[&str] = &[
    "listener.security.protocol.map",
    "listeners",
    "principal.builder.class",
    "sasl.enabled.mechanisms",
    "sasl.jaas.config",
    "sasl.kerberos.kinit.cmd",
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.principal.to.local.rules",
    "sasl.kerberos.service.name",
    "sasl.kerberos.ticket.renew.jitter",
    "sasl.kerberos.ticket.renew.window.factor",
    "sasl.login.refresh.buffer.seconds",
    "sasl.login.refresh.min.period.seconds",
    "sasl.login.refresh.window.factor",
    "sasl.login.refresh.window.jitter",
    "sasl.mechanism.inter.broker.protocol",
    "ssl.cipher.suites",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.engine.factory.class",
    "ssl.keymanager.algorithm",
    "ssl.protocol",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
];

/// They change only under a listener's prefix.
pub const STORE_KEYS: &[&str] = &[
    "ssl.key.password",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

/// Only a start acts on them, so at run time they take only the value that they have.
pub const FIXED: &[&str] = &[
    "config.providers",
    "listener.security.protocol.map",
    "listeners",
    "sasl.mechanism.inter.broker.protocol",
];

pub fn mark(setting: &mut Setting) {
    let Some(key) = setting.broker_keys.first_mut() else { return };
    if let Some((.., default)) = count(key.name) {
        (key.default, setting.change) = (Some(default), Change::Dynamic);
    } else if DYNAMIC.contains(&key.name) {
        setting.change = Change::Dynamic;
    } else if PER_BROKER.contains(&key.name) || STORE_KEYS.contains(&key.name) {
        setting.change = Change::PerBroker;
    }
}

/// What Kafka demands of a count without effect. A start takes any.
pub fn least(name: &str) -> Option<i64> {
    count(name).map(|(_, least, _)| least)
}

fn count(name: &str) -> Option<(&'static str, i64, &'static str)> {
    COUNTS.iter().copied().find(|count| count.0 == name)
}
