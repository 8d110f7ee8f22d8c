//! Kafka's keys whose promise kring would break by ignoring them. Any value but the default is
//! refused.

use crate::rule::{BOOLEAN, CLASS, TEXT, int, long};
use crate::setting::{Class, Setting, broker, topic};

pub fn settings() -> Vec<Setting> {
    let mut settings = Vec::new();
    for (reason, group) in protections().into_iter().chain(features()) {
        settings.extend(group.into_iter().map(|it| it.described(Class::NotBuilt, reason)));
    }
    settings
}

fn protections() -> Vec<(&'static str, Vec<Setting>)> {
    vec![
        (
            "TLS is rustls, not one of Java's providers.",
            vec![
                broker("security.providers", TEXT),
                broker("ssl.engine.factory.class", CLASS),
                broker("ssl.keymanager.algorithm", TEXT).default("SunX509"),
                broker("ssl.provider", TEXT),
                broker("ssl.secure.random.implementation", TEXT),
                broker("ssl.trustmanager.algorithm", TEXT).default("PKIX"),
            ],
        ),
        (
            "Java plug-ins cannot be loaded.",
            vec![
                broker("alter.config.policy.class.name", CLASS),
                broker("client.quota.callback.class", CLASS),
                broker("create.topic.policy.class.name", CLASS),
                broker("principal.builder.class", CLASS).default(
                    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
                ),
                broker("sasl.client.callback.handler.class", CLASS),
                broker("sasl.login.class", CLASS),
            ],
        ),
        (
            "The limit on decompression is kring.max.decompressed.batch.bytes, for the whole broker.",
            vec![
                topic("max.decompressed.message.bytes", int(1..))
                    .or("max.decompressed.message.bytes")
                    .default("2147483639"),
            ],
        ),
        (
            "As in Kafka 4, the limits are log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms.",
            vec![
                broker("log.message.timestamp.difference.max.ms", long(0..))
                    .default(super::UNLIMITED),
            ],
        ),
    ]
}

fn features() -> Vec<(&'static str, Vec<Setting>)> {
    vec![
        (
            "There is no tiered storage.",
            vec![
                broker("remote.log.storage.system.enable", BOOLEAN).default("false"),
                topic("remote.storage.enable", BOOLEAN).default("false"),
            ],
        ),
        (
            "The broker has only LZ4's fast compressor, which is Kafka's at level 9.",
            vec![
                topic("compression.lz4.level", int(1..=17))
                    .or("compression.lz4.level")
                    .default("9"),
            ],
        ),
        (
            "Transactions cannot take part in an outside two-phase commit.",
            vec![broker("transaction.two.phase.commit.enable", BOOLEAN).default("false")],
        ),
        (
            "A cluster cannot change its store.",
            vec![broker("zookeeper.metadata.migration.enable", BOOLEAN).default("false")],
        ),
        (
            "Set segment.bytes, which allows small segments here.",
            vec![topic("internal.segment.bytes", int(1..))],
        ),
    ]
}
