//! Kafka's keys that kring does not serve, by reason.

use crate::config::rule::{BOOLEAN, CLASS, DOUBLE, LIST, PASSWORD, TEXT, int, long};
use crate::config::setting::{Change, Class, Setting, broker};

pub fn settings() -> Vec<Setting> {
    let ignored = [
        broker("process.roles", LIST),
        broker("controller.listener.names", LIST),
        broker("controller.quorum.voters", LIST),
        broker("controller.quorum.bootstrap.servers", LIST),
        broker("ssl.key.password", PASSWORD),
        broker("log.cleaner.io.max.bytes.per.second", DOUBLE),
        broker("num.io.threads", int(..)),
        broker("replica.alter.log.dirs.io.max.bytes.per.second", long(0..)).change(Change::Dynamic),
    ];
    let refused = [
        broker("authorizer.class.name", CLASS),
        broker("security.inter.broker.protocol", TEXT).default("PLAINTEXT"),
        broker("zookeeper.set.acl", BOOLEAN).default("false"),
    ];
    let not_built = Class::NotBuilt { harmless: &[] };
    let ignored = ignored.map(|it| it.described(Class::NoEffect, "kring has no such part."));
    let refused = refused.map(|it| it.described(not_built, "kring has no security features."));
    ignored.into_iter().chain(refused).collect()
}
