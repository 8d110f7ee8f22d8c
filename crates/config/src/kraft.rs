//! Files written for Kafka's KRaft mode. One for a single node runs standalone; those of a
//! cluster must not become so many unrelated brokers.

use std::net::IpAddr;

use super::address::{Address, Listener, host_name};
use super::field::Field;
use super::given::{Entry, Given};
use super::problem::ConfigError;
use super::rule::items;

const QUORUM_KEYS: [&str; 3] =
    ["process.roles", "controller.quorum.voters", "controller.quorum.bootstrap.servers"];

pub fn check(given: &Given, node_id: &str) -> Result<(), ConfigError> {
    if let Some(roles) = given.get("process.roles").filter(|roles| !has_role(roles, "broker")) {
        return Err(roles.error(
            "makes this node a controller only. kring has no such nodes, because its brokers \
             elect a controller among themselves through ZooKeeper: do not start this one.",
        ));
    }
    if given.get("zookeeper.connect").is_some() {
        return Ok(());
    }
    let Some(evidence) = sign_of_other_nodes(given, node_id) else { return Ok(()) };
    let lines = QUORUM_KEYS.iter().filter_map(|key| given.get(key));
    let lines: Vec<_> = lines.map(|entry| format!("\n  {} ({})", entry.key, entry.place)).collect();
    Err(evidence.error(format!(
        "describes a KRaft cluster of several nodes, but kring's brokers find each other through \
         ZooKeeper. For a cluster, add the same line on every broker:\n  \
         zookeeper.connect=HOST:2181\nFor one broker on its own, remove instead:{}",
        lines.concat()
    )))
}

fn has_role(roles: &Entry, role: &str) -> bool {
    items(&roles.value).any(|item| item == role)
}

fn sign_of_other_nodes<'a>(given: &'a Given, node_id: &str) -> Option<&'a Entry> {
    let [roles, voters, servers] = QUORUM_KEYS.map(|key| given.get(key));
    let is_own_vote = |voter: &str| voter.split_once('@').is_some_and(|(id, _)| id == node_id);
    // Kafka too goes by the voters when it has both.
    let quorum = match voters {
        Some(voters) => Some(voters).filter(|voters| !items(&voters.value).all(is_own_vote)),
        None => servers.filter(|servers| {
            items(&servers.value).count() > 1 || !is_own_address(given, &servers.value)
        }),
    };
    quorum.or(roles.filter(|roles| !has_role(roles, "controller")))
}

/// Judges by the file alone, because checking a file must not depend on a name server.
fn is_own_address(given: &Given, server: &str) -> bool {
    let Some(Address { host, port }) = Address::read(server) else { return false };
    let own: Vec<Listener> = ["listeners", "advertised.listeners"]
        .iter()
        .filter_map(|key| Vec::read(&given.get(key)?.value))
        .flatten()
        .collect();
    let is_own_host = ["localhost", &host_name()].iter().any(|it| host.eq_ignore_ascii_case(it))
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || own.iter().any(|listener| listener.host.eq_ignore_ascii_case(&host));
    is_own_host && own.iter().any(|listener| listener.port == port)
}
