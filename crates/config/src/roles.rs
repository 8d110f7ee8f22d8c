//! Which store a node uses, and whether it is a broker, a controller of the quorum, or both.

use std::net::IpAddr;
use std::path::Path;

use kring_wire::ids::{BrokerId, ClusterId};

use super::address::{Address, Listener, host_name};
use super::field::{Field, reads_as};
use super::given::{Entry, Given};
use super::layers::Layers;
use super::problem::{ConfigError, Mistakes, Warning};
use super::rule::{Kind, Rule, items};
use super::security::ClientSecurity;
use super::table::{Config, table};

pub const ROLES: &str = "process.roles";
pub const VOTERS: &str = "controller.quorum.voters";
pub const CONTROLLER_LISTENERS: &str = "controller.listener.names";
const SERVERS: &str = "controller.quorum.bootstrap.servers";
const STANDALONE_NODE_ID: &str = "1";
pub const MAX_VOTERS: usize = 15;
/// The quorum's own messages must fit, whatever is allowed to clients.
const LEAST_CONTROLLER_REQUEST_BYTES: i32 = 32 << 20;

pub const VOTER_LIST: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of up to 15 ID@HOST:PORT, each with an id of its own",
    accepts: |text| {
        Vec::<StaticVoter>::read(text).is_some_and(|all| {
            let is_first = |(place, it): (usize, &StaticVoter)| {
                all[..place].iter().all(|other| other.id != it.id)
            };
            all.len() <= MAX_VOTERS && all.iter().enumerate().all(is_first)
        })
    },
};

pub const SERVER_LIST: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of up to 15 HOST:PORT",
    accepts: |text| {
        Vec::<Address>::read(text)
            .is_some_and(|all| all.len() <= MAX_VOTERS && all.iter().all(|it| !it.host.is_empty()))
    },
};

pub const CLUSTER_ID: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "up to 64 ASCII letters, digits and signs, without quotes or backslashes",
    accepts: |text| text.is_empty() || reads_as::<ClusterId>(text),
};

/// Where the controller keeps the cluster's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    #[default]
    Standalone,
    ZooKeeper,
    Quorum,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Roles {
    pub store: Store,
    /// Only in a quorum. Otherwise the controller is one of the brokers.
    pub has_controller: bool,
    pub lacks_broker: bool,
    /// The settings name no other controller.
    pub is_alone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StaticVoter {
    pub id: BrokerId,
    pub address: Address,
}

impl Field for StaticVoter {
    fn read(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        let id = BrokerId::from_wire(id.parse().ok()?)?;
        Address::read(address).filter(|it| !it.host.is_empty()).map(|address| Self { id, address })
    }
}

impl Config {
    pub fn store(&self) -> Store {
        if self.zookeeper_connect.is_some() { Store::ZooKeeper } else { self.layers.roles.store }
    }

    pub fn is_clustered(&self) -> bool {
        self.store() != Store::Standalone
    }

    pub fn has_broker(&self) -> bool {
        !self.layers.roles.lacks_broker
    }

    pub fn has_controller(&self) -> bool {
        self.layers.roles.has_controller
    }

    pub fn names_no_other_controller(&self) -> bool {
        self.layers.roles.is_alone
    }

    /// Whether these are the settings of the node's controller, and not of its broker.
    pub fn is_controller(&self) -> bool {
        self.layers.is_controller
    }

    /// The settings of the node's controller, which has one shard and the controller listeners.
    pub fn controller(&self) -> Option<Self> {
        let layers = Layers { is_controller: true, ..self.layers.clone() };
        self.has_controller().then(|| Self::from_layers(layers))
    }

    /// The first of `log.dirs`, unless it is set.
    pub fn metadata_directory(&self) -> &Path {
        self.metadata_log_dir.as_ref().unwrap_or(&self.log_dirs[0])
    }

    /// How the peers on `inter_broker_listener_name` are called.
    pub fn peer_security(&self) -> &ClientSecurity {
        let security = self.security();
        if self.is_controller() { &security.controller } else { &security.inter_broker }
    }

    pub(super) fn narrow_to_role(mut self) -> Self {
        let (is_controller, names) = (self.is_controller(), &self.controller_listener_names);
        let place =
            |it: &Listener| names.iter().position(|name| it.name.eq_ignore_ascii_case(name));
        for listeners in [&mut self.listeners, &mut self.advertised_listeners] {
            listeners.retain(|listener| place(listener).is_some() == is_controller);
            listeners.sort_by_key(place);
        }
        if is_controller {
            self.inter_broker_listener_name = self.listeners[0].name.clone();
            (self.shards, self.log_dirs) = (1, vec![self.metadata_directory().into()]);
            self.socket_request_max_bytes =
                self.socket_request_max_bytes.max(LEAST_CONTROLLER_REQUEST_BYTES);
        }
        self
    }
}

/// Also gives the node's id.
pub fn read(given: &Given, warnings: &mut Vec<Warning>) -> Result<(Roles, String), ConfigError> {
    let set_id = node_id(given)?;
    let id = set_id.unwrap_or(STANDALONE_NODE_ID);
    let has_role = |role| given.get(ROLES).is_some_and(|it| items(&it.value).any(|it| it == role));
    let (has_controller, others) = (has_role("controller"), sign_of_other_nodes(given, id));
    let lacks_broker = has_controller && !has_role("broker");
    let names_a_quorum = given.get(VOTERS).or(given.get(SERVERS)).is_some();
    let is_listening = controller_names(given).any(|name| is_bound(given, name));
    let (store, cause) = match (given.get("zookeeper.connect"), given.get(ROLES), others) {
        (Some(_), Some(roles), _) if lacks_broker => {
            return Err(roles.error(
                "makes this node a controller only, but with zookeeper.connect the brokers elect \
                 one of themselves: remove that key everywhere, or do not start this node",
            ));
        }
        (Some(connect), ..) => (Store::ZooKeeper, Some(connect)),
        (None, None, Some(others)) => return Err(others.error(format!("needs {ROLES}"))),
        (None, None, None) => (Store::Standalone, None),
        // Such as Kafka's example file with other listeners.
        (None, _, None) if has_controller && !lacks_broker && !(names_a_quorum && is_listening) => {
            (Store::Standalone, None)
        }
        (None, Some(roles), _) => (Store::Quorum, Some(roles).filter(|_| others.is_some())),
    };
    if let Some(cause) = cause.filter(|_| set_id.is_none()) {
        let key = if store == Store::Quorum { "node.id" } else { "broker.id" };
        return Err(cause.error(format!(
            "makes this broker part of a cluster, where ids are not generated: \
             set {key} to a number from 0 up that no other broker has"
        )));
    }
    let has_controller = has_controller && store == Store::Quorum;
    let roles = Roles { store, has_controller, lacks_broker, is_alone: others.is_none() };
    match given.get(ROLES).filter(|_| store == Store::Quorum) {
        Some(entry) => check_quorum(given, entry, roles, id)?,
        None => warn_of_unused(given, store, warnings),
    }
    Ok((roles, id.to_owned()))
}

/// Enough for checking the listeners of a node whose roles have a mistake.
pub fn presume(given: &Given) -> Roles {
    let lacks_broker = given.get(ROLES).is_some_and(|roles| roles.value == "controller");
    Roles { lacks_broker, ..Roles::default() }
}

fn node_id(given: &Given) -> Result<Option<&str>, ConfigError> {
    let set = |key| given.get(key).filter(|entry| entry.value != "-1");
    match (set("node.id"), set("broker.id")) {
        (Some(node), Some(broker)) if node.value != broker.value => Err(broker.error(format!(
            "is {} but node.id is {} ({}); they are one setting, so remove either",
            broker.value, node.value, node.place
        ))),
        (node, broker) => Ok(node.or(broker).map(|entry| entry.value.as_str())),
    }
}

fn check_quorum(given: &Given, entry: &Entry, roles: Roles, id: &str) -> Result<(), ConfigError> {
    let mut mistakes = Mistakes::default();
    let mut refuse = |entry: &Entry, complaint: String| {
        mistakes.note::<()>(Err(entry.error(complaint)));
    };
    match given.get(VOTERS) {
        Some(voters) if is_among(voters, id) != roles.has_controller => {
            let verb = if roles.has_controller { "must have" } else { "must not have" };
            refuse(voters, format!("{verb} this node's id {id}, since {ROLES} is {}", entry.value));
        }
        None if given.get(SERVERS).is_none() => {
            refuse(entry, format!("needs {VOTERS} or {SERVERS}"));
        }
        _ => {}
    }
    match given.get(CONTROLLER_LISTENERS) {
        None => refuse(entry, format!("needs {CONTROLLER_LISTENERS}")),
        Some(names)
            if controller_names(given).any(|it| is_bound(given, it) != roles.has_controller) =>
        {
            let verb = if roles.has_controller { "must be" } else { "must not be" };
            refuse(names, format!("{verb} among listeners, since {ROLES} is {}", entry.value));
        }
        Some(_) => {}
    }
    mistakes.finish()
}

fn warn_of_unused(given: &Given, store: Store, warnings: &mut Vec<Warning>) {
    let reason = match store {
        Store::ZooKeeper => "With zookeeper.connect there is no quorum.",
        _ => "Without the controller's role, listener and quorum, the broker is standalone.",
    };
    let keys = table().areas.for_brokers.iter().filter(|area| area.title == "The quorum");
    for key in keys.flat_map(|area| &area.settings).map(|setting| setting.first_key()) {
        let entry = given.get(key.name).filter(|entry| key.default != Some(&entry.value));
        let warn = |it: &Entry| it.place.warning(format!("{} has no effect. {reason}", it.key));
        warnings.extend(entry.map(warn));
    }
}

pub fn controller_names(given: &Given) -> impl Iterator<Item = &str> {
    given.get(CONTROLLER_LISTENERS).into_iter().flat_map(|names| items(&names.value))
}

fn listed(given: &Given, key: &str) -> Vec<Listener> {
    given.get(key).and_then(|entry| Vec::read(&entry.value)).unwrap_or_default()
}

fn is_bound(given: &Given, name: &str) -> bool {
    listed(given, "listeners").iter().any(|listener| listener.name.eq_ignore_ascii_case(name))
}

fn is_own_vote(voter: &str, node_id: &str) -> bool {
    StaticVoter::read(voter).is_some_and(|voter| voter.id.to_string() == node_id)
}

fn is_among(voters: &Entry, node_id: &str) -> bool {
    items(&voters.value).any(|voter| is_own_vote(voter, node_id))
}

fn sign_of_other_nodes<'a>(given: &'a Given, node_id: &str) -> Option<&'a Entry> {
    // Kafka too goes by the voters when it has both.
    match given.get(VOTERS) {
        Some(voters) => {
            Some(voters).filter(|it| !items(&it.value).all(|it| is_own_vote(it, node_id)))
        }
        None => given.get(SERVERS).filter(|servers| {
            items(&servers.value).count() > 1 || !is_own_address(given, &servers.value)
        }),
    }
}

/// Judges by the file alone, because checking a file must not depend on a name server.
fn is_own_address(given: &Given, server: &str) -> bool {
    let Some(Address { host, port }) = Address::read(server) else { return false };
    let own = ["listeners", "advertised.listeners"].map(|key| listed(given, key)).concat();
    let is_own_host = ["localhost", &host_name()].iter().any(|it| host.eq_ignore_ascii_case(it))
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || own.iter().any(|listener| listener.host.eq_ignore_ascii_case(&host));
    is_own_host && own.iter().any(|listener| listener.port == port)
}
