//! The keys of Kafka 3.9 and 4 that have nothing to act on here, by reason.

use crate::rule::{BOOLEAN, Kind, Rule, long};
use crate::setting::{Class, Setting, broker, topic};

pub fn settings() -> Vec<Setting> {
    let fixed = BROKER_KEYS.iter().flat_map(|(reason, keys)| {
        keys.iter().map(|(name, kind)| (with_default(broker(name, Rule::of(*kind))), *reason))
    });
    let all = topic_keys().into_iter().chain(fixed);
    all.map(|(setting, reason)| setting.described(Class::NoEffect, reason)).collect()
}

fn with_default(setting: Setting) -> Setting {
    match DEFAULTS.iter().find(|(name, _)| *name == setting.first_key().name) {
        Some((_, default)) => setting.default(default),
        None => setting,
    }
}

/// Kafka's, for the keys that give a group's defaults and bounds.
const DEFAULTS: &[(&str, &str)] = &[
    ("group.consumer.assignor.offload.enable", "true"),
    ("group.share.assignor.offload.enable", "true"),
    ("group.streams.acceptable.recovery.lag", "10000"),
    ("group.streams.assignment.interval.ms", "1000"),
    ("group.streams.assignor.offload.enable", "true"),
    ("group.streams.assignors", "sticky"),
    ("group.streams.heartbeat.interval.ms", "5000"),
    ("group.streams.initial.rebalance.delay.ms", "3000"),
    ("group.streams.max.assignment.interval.ms", "15000"),
    ("group.streams.max.heartbeat.interval.ms", "15000"),
    ("group.streams.max.session.timeout.ms", "60000"),
    ("group.streams.max.standby.replicas", "2"),
    ("group.streams.max.warmup.replicas", "20"),
    ("group.streams.min.assignment.interval.ms", "0"),
    ("group.streams.min.heartbeat.interval.ms", "5000"),
    ("group.streams.min.session.timeout.ms", "45000"),
    ("group.streams.min.task.offset.interval.ms", "15000"),
    ("group.streams.num.standby.replicas", "0"),
    ("group.streams.num.warmup.replicas", "2"),
    ("group.streams.rack.aware.assignment.tags", ""),
    ("group.streams.session.timeout.ms", "45000"),
    ("group.streams.task.offset.interval.ms", "60000"),
];

/// A topic's owner would not see a warning, so a topic takes only the default.
fn topic_keys() -> Vec<(Setting, &'static str)> {
    let tiers = "There is no tiered storage.";
    vec![
        (
            topic("file.delete.delay.ms", long(0..))
                .or("log.segment.delete.delay.ms")
                .default("60000")
                .harmless(),
            "A deleted segment's file goes as soon as no fetch holds it.",
        ),
        (
            topic("preallocate", BOOLEAN).or("log.preallocate").default("false"),
            "A segment's file grows as it is written.",
        ),
        (
            topic("errors.deadletterqueue.group.enable", BOOLEAN).default("false"),
            "There are no dead-letter queues.",
        ),
        (
            topic("local.retention.bytes", long(-2..))
                .or("log.local.retention.bytes")
                .default("-2"),
            tiers,
        ),
        (topic("local.retention.ms", long(-2..)).or("log.local.retention.ms").default("-2"), tiers),
        (
            topic("remote.copy.lag.bytes", long(-1..))
                .or("log.remote.copy.lag.bytes")
                .default("-1"),
            tiers,
        ),
        (topic("remote.copy.lag.ms", long(-1..)).or("log.remote.copy.lag.ms").default("0"), tiers),
        (topic("remote.log.copy.disable", BOOLEAN).default("false"), tiers),
        (topic("remote.log.delete.on.disable", BOOLEAN).default("false"), tiers),
    ]
}

const BROKER_KEYS: &[(&str, &[(&str, Kind)])] = &[
    (
        "There are no dead-letter queues.",
        &[
            ("errors.deadletterqueue.auto.create.topics.enable", Kind::Boolean),
            ("errors.deadletterqueue.topic.name.prefix", Kind::String),
            ("group.share.dlq.manager.class.name", Kind::String),
        ],
    ),
    (
        "It is from a preview of share groups, and Kafka 4.4 does not have it either.",
        &[
            ("group.share.enable", Kind::Boolean),
            ("group.share.max.groups", Kind::Short),
            ("group.share.record.lock.partition.limit", Kind::Int),
            ("share.fetch.max.fetch.records", Kind::Int),
        ],
    ),
    (
        "Kafka Streams uses ordinary consumer groups here.",
        &[
            ("group.streams.acceptable.recovery.lag", Kind::Long),
            ("group.streams.assignment.interval.ms", Kind::Int),
            ("group.streams.assignor.offload.enable", Kind::Boolean),
            ("group.streams.assignors", Kind::List),
            ("group.streams.heartbeat.interval.ms", Kind::Int),
            ("group.streams.initial.rebalance.delay.ms", Kind::Int),
            ("group.streams.max.assignment.interval.ms", Kind::Int),
            ("group.streams.max.heartbeat.interval.ms", Kind::Int),
            ("group.streams.max.session.timeout.ms", Kind::Int),
            ("group.streams.max.size", Kind::Int),
            ("group.streams.max.standby.replicas", Kind::Int),
            ("group.streams.max.warmup.replicas", Kind::Int),
            ("group.streams.min.assignment.interval.ms", Kind::Int),
            ("group.streams.min.heartbeat.interval.ms", Kind::Int),
            ("group.streams.min.session.timeout.ms", Kind::Int),
            ("group.streams.min.task.offset.interval.ms", Kind::Int),
            ("group.streams.num.standby.replicas", Kind::Int),
            ("group.streams.num.warmup.replicas", Kind::Int),
            ("group.streams.rack.aware.assignment.tags", Kind::List),
            ("group.streams.session.timeout.ms", Kind::Int),
            ("group.streams.task.offset.interval.ms", Kind::Int),
            ("group.streams.topology.description.plugin.class", Kind::Class),
        ],
    ),
    (
        "There is no tiered storage.",
        &[
            ("follower.fetch.last.tiered.offset.enable", Kind::Boolean),
            ("remote.fetch.max.wait.ms", Kind::Int),
            ("remote.list.offsets.request.timeout.ms", Kind::Long),
            ("remote.log.index.file.cache.total.size.bytes", Kind::Long),
            ("remote.log.index.file.cache.ttl.ms", Kind::Long),
            ("remote.log.manager.copier.thread.pool.size", Kind::Int),
            ("remote.log.manager.copy.max.bytes.per.second", Kind::Long),
            ("remote.log.manager.copy.quota.window.num", Kind::Int),
            ("remote.log.manager.copy.quota.window.size.seconds", Kind::Int),
            ("remote.log.manager.expiration.thread.pool.size", Kind::Int),
            ("remote.log.manager.fetch.max.bytes.per.second", Kind::Long),
            ("remote.log.manager.fetch.quota.window.num", Kind::Int),
            ("remote.log.manager.fetch.quota.window.size.seconds", Kind::Int),
            ("remote.log.manager.follower.thread.pool.size", Kind::Int),
            ("remote.log.manager.task.interval.ms", Kind::Long),
            ("remote.log.manager.task.retry.backoff.max.ms", Kind::Long),
            ("remote.log.manager.task.retry.backoff.ms", Kind::Long),
            ("remote.log.manager.task.retry.jitter", Kind::Double),
            ("remote.log.manager.thread.pool.size", Kind::Int),
            ("remote.log.metadata.custom.metadata.max.bytes", Kind::Int),
            ("remote.log.metadata.manager.class.name", Kind::String),
            ("remote.log.metadata.manager.class.path", Kind::String),
            ("remote.log.metadata.manager.impl.prefix", Kind::String),
            ("remote.log.metadata.manager.listener.name", Kind::String),
            ("remote.log.reader.max.pending.tasks", Kind::Int),
            ("remote.log.reader.threads", Kind::Int),
            ("remote.log.storage.manager.class.name", Kind::String),
            ("remote.log.storage.manager.class.path", Kind::String),
            ("remote.log.storage.manager.impl.prefix", Kind::String),
        ],
    ),
    (
        "There is no Kerberos, delegation token, JWT assertion, encryption of stored passwords, or check for revoked certificates.",
        &[
            ("delegation.token.expiry.check.interval.ms", Kind::Long),
            ("delegation.token.expiry.time.ms", Kind::Long),
            ("delegation.token.master.key", Kind::Password),
            ("delegation.token.max.lifetime.ms", Kind::Long),
            ("delegation.token.secret.key", Kind::Password),
            ("early.start.listeners", Kind::List),
            ("password.encoder.cipher.algorithm", Kind::String),
            ("password.encoder.iterations", Kind::Int),
            ("password.encoder.key.length", Kind::Int),
            ("password.encoder.keyfactory.algorithm", Kind::String),
            ("password.encoder.old.secret", Kind::Password),
            ("password.encoder.secret", Kind::Password),
            ("sasl.kerberos.kinit.cmd", Kind::String),
            ("sasl.kerberos.min.time.before.relogin", Kind::Long),
            ("sasl.kerberos.principal.to.local.rules", Kind::List),
            ("sasl.kerberos.service.name", Kind::String),
            ("sasl.kerberos.ticket.renew.jitter", Kind::Double),
            ("sasl.kerberos.ticket.renew.window.factor", Kind::Double),
            ("sasl.oauthbearer.assertion.algorithm", Kind::String),
            ("sasl.oauthbearer.assertion.claim.aud", Kind::String),
            ("sasl.oauthbearer.assertion.claim.exp.seconds", Kind::Int),
            ("sasl.oauthbearer.assertion.claim.iss", Kind::String),
            ("sasl.oauthbearer.assertion.claim.jti.include", Kind::Boolean),
            ("sasl.oauthbearer.assertion.claim.nbf.seconds", Kind::Int),
            ("sasl.oauthbearer.assertion.claim.sub", Kind::String),
            ("sasl.oauthbearer.assertion.file", Kind::String),
            ("sasl.oauthbearer.assertion.private.key.file", Kind::String),
            ("sasl.oauthbearer.assertion.private.key.passphrase", Kind::Password),
            ("sasl.oauthbearer.assertion.template.file", Kind::String),
            ("sasl.oauthbearer.scope.claim.name", Kind::String),
            ("zookeeper.ssl.crl.enable", Kind::Boolean),
            ("zookeeper.ssl.ocsp.enable", Kind::Boolean),
        ],
    ),
    (
        "The shards do all the work; see kring.shards.",
        &[
            ("background.threads", Kind::Int),
            ("group.consumer.assignor.offload.enable", Kind::Boolean),
            ("group.coordinator.background.threads", Kind::Int),
            ("group.coordinator.threads", Kind::Int),
            ("group.share.assignor.offload.enable", Kind::Boolean),
            ("log.cleaner.threads", Kind::Int),
            ("num.io.threads", Kind::Int),
            ("num.network.threads", Kind::Int),
            ("num.recovery.threads.per.data.dir", Kind::Int),
            ("num.replica.alter.log.dirs.threads", Kind::Int),
            ("num.replica.fetchers", Kind::Int),
            ("share.coordinator.threads", Kind::Int),
        ],
    ),
    (
        "With ZooKeeper the controller needs no listener of its own, so this one is neither bound nor advertised.",
        &[("control.plane.listener.name", Kind::String)],
    ),
    (
        "The quorum keeps one file, and all its timing follows controller.quorum.fetch.timeout.ms.",
        &[
            ("controller.performance.always.log.threshold.ms", Kind::Long),
            ("controller.performance.sample.period.ms", Kind::Long),
            ("controller.quorum.append.linger.ms", Kind::Int),
            ("controller.quorum.election.backoff.max.ms", Kind::Int),
            ("controller.quorum.election.timeout.ms", Kind::Int),
            ("controller.quorum.fetch.max.bytes", Kind::Int),
            ("controller.quorum.fetch.snapshot.max.bytes", Kind::Int),
            ("controller.quorum.request.timeout.ms", Kind::Int),
            ("controller.quorum.retry.backoff.ms", Kind::Int),
            ("internal.metadata.delete.delay.millis", Kind::Long),
            ("internal.metadata.log.segment.bytes", Kind::Int),
            ("internal.metadata.max.batch.size.in.bytes", Kind::Int),
            ("metadata.log.max.snapshot.interval.ms", Kind::Long),
            ("metadata.log.segment.bytes", Kind::Int),
            ("metadata.log.segment.min.bytes", Kind::Int),
            ("metadata.log.segment.ms", Kind::Long),
            ("metadata.max.idle.interval.ms", Kind::Int),
            ("metadata.max.retention.bytes", Kind::Long),
            ("metadata.max.retention.ms", Kind::Long),
            ("zookeeper.metadata.migration.min.batch.size", Kind::Int),
        ],
    ),
    (
        "There is no JMX; metrics are served on kring.http.listener.",
        &[
            ("auto.include.jmx.reporter", Kind::Boolean),
            ("kafka.metrics.polling.interval.secs", Kind::Int),
            ("kafka.metrics.reporters", Kind::List),
            ("metric.reporters", Kind::List),
            ("metrics.num.samples", Kind::Int),
            ("metrics.recording.level", Kind::String),
            ("metrics.sample.window.ms", Kind::Long),
        ],
    ),
    (
        "There is no controller_mutation_rate, and throttles keep their own time.",
        &[
            ("alter.log.dirs.replication.quota.window.num", Kind::Int),
            ("alter.log.dirs.replication.quota.window.size.seconds", Kind::Int),
            ("controller.quota.window.num", Kind::Int),
            ("controller.quota.window.size.seconds", Kind::Int),
            ("replication.quota.window.num", Kind::Int),
            ("replication.quota.window.size.seconds", Kind::Int),
        ],
    ),
    (
        "Ids are never generated.",
        &[("broker.id.generation.enable", Kind::Boolean), ("reserved.broker.max.id", Kind::Int)],
    ),
    (
        "The protocols and the record format are those of Kafka 4.",
        &[
            ("eligible.leader.replicas.enable", Kind::Boolean),
            ("inter.broker.protocol.version", Kind::String),
            ("log.message.downconversion.enable", Kind::Boolean),
            ("log.message.format.version", Kind::String),
            ("offsets.commit.required.acks", Kind::Short),
            ("unstable.api.versions.enable", Kind::Boolean),
            ("unstable.feature.versions.enable", Kind::Boolean),
        ],
    ),
    (
        "The group coordinator always offers the classic, the consumer and the share protocol.",
        &[
            ("group.coordinator.new.enable", Kind::Boolean),
            ("group.coordinator.rebalance.protocols", Kind::List),
        ],
    ),
    (
        "Compaction is paced by its low share of each shard.",
        &[
            ("log.cleaner.io.buffer.load.factor", Kind::Double),
            ("log.cleaner.io.buffer.size", Kind::Int),
            ("log.cleaner.io.max.bytes.per.second", Kind::Double),
        ],
    ),
    (
        "Each transactional id has a timer of its own.",
        &[
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms", Kind::Int),
            ("transaction.remove.expired.transaction.cleanup.interval.ms", Kind::Int),
        ],
    ),
    (
        "Memory for requests is bounded by queued.max.request.bytes.",
        &[("queued.max.requests", Kind::Int)],
    ),
    (
        "A leader sends batches to its followers at once, and waits for no fetch.",
        &[("replica.fetch.min.bytes", Kind::Int), ("replica.fetch.wait.max.ms", Kind::Int)],
    ),
    (
        "It tunes a part of Kafka that is built differently here.",
        &[
            ("add.partitions.to.txn.retry.backoff.ms", Kind::Int),
            ("controlled.shutdown.max.retries", Kind::Int),
            ("controlled.shutdown.retry.backoff.ms", Kind::Long),
            ("controller.socket.timeout.ms", Kind::Int),
            ("delete.records.purgatory.purge.interval.requests", Kind::Int),
            ("fetch.purgatory.purge.interval.requests", Kind::Int),
            ("group.consumer.regex.refresh.interval.ms", Kind::Int),
            ("group.coordinator.append.linger.ms", Kind::Int),
            ("group.coordinator.cached.buffer.max.bytes", Kind::Int),
            ("group.share.initialize.retry.interval.ms", Kind::Int),
            ("group.share.persister.class.name", Kind::String),
            ("leader.imbalance.per.broker.percentage", Kind::Int),
            ("log.dir.failure.timeout.ms", Kind::Long),
            ("log.flush.start.offset.checkpoint.interval.ms", Kind::Int),
            ("log.initial.task.delay.ms", Kind::Long),
            ("offsets.load.buffer.size", Kind::Int),
            ("offsets.topic.compression.codec", Kind::Int),
            ("producer.purgatory.purge.interval.requests", Kind::Int),
            ("replica.high.watermark.checkpoint.interval.ms", Kind::Long),
            ("replica.socket.receive.buffer.bytes", Kind::Int),
            ("request.timeout.ms", Kind::Int),
            ("server.max.startup.time.ms", Kind::Long),
            ("share.coordinator.append.linger.ms", Kind::Int),
            ("share.coordinator.cached.buffer.max.bytes", Kind::Int),
            ("share.coordinator.cold.partition.snapshot.interval.ms", Kind::Int),
            ("share.coordinator.load.buffer.size", Kind::Int),
            ("share.coordinator.state.topic.compression.codec", Kind::Int),
            ("share.coordinator.state.topic.prune.interval.ms", Kind::Int),
            ("share.fetch.purgatory.purge.interval.requests", Kind::Int),
            ("socket.connection.setup.timeout.max.ms", Kind::Long),
            ("socket.connection.setup.timeout.ms", Kind::Long),
            ("transaction.state.log.load.buffer.size", Kind::Int),
            ("unclean.leader.election.interval.ms", Kind::Long),
            ("zookeeper.clientCnxnSocket", Kind::String),
            ("zookeeper.max.in.flight.requests", Kind::Int),
        ],
    ),
];
