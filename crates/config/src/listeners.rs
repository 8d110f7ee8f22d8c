//! Which listeners are bound, and how each is advertised.

use super::address::{Listener, host_name};
use super::field::Field;
use super::given::{Entry, Given};
use super::layers::Values;
use super::problem::{ConfigError, Mistakes};
use super::roles::{
    CONTROLLER_LISTENERS, ROLES, Roles, StaticVoter, Store, VOTERS, controller_names,
};
use super::rule::{Kind, Rule, items};
use super::security::Protocol;
use super::values::ListenerBandwidth;

const PLAINTEXT: &str = "PLAINTEXT";
const DEFAULT_PORT: u16 = 9092;

pub const PROTOCOL_MAP: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "a list of NAME:PROTOCOL, with the protocols PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL",
    accepts: |text| items(text).all(|item| mapping(item).is_some()),
};

pub struct Layout {
    /// Each as it is advertised.
    pub bound: Vec<(Listener, Protocol)>,
    /// The listener on which other brokers call this one, if there are any.
    pub inter_broker: Option<String>,
    /// The one on which the quorum's controllers are called, whether this node has it or not.
    pub controller: Option<(String, Protocol)>,
}

pub fn derive(
    given: &Given,
    roles: Roles,
    has_file: bool,
    derived: &mut Values,
) -> Result<Layout, ConfigError> {
    let bound = match given.get("listeners") {
        Some(entry) => bound(given, roles, entry)?,
        None if controller_names(given).any(|name| name.eq_ignore_ascii_case(PLAINTEXT)) => {
            let names = given.get(CONTROLLER_LISTENERS).expect("it has a name");
            return Err(names.error("must not have PLAINTEXT, unless listeners is set"));
        }
        None => {
            let host = if has_file { "" } else { "127.0.0.1" };
            vec![Listener { name: PLAINTEXT.into(), host: host.into(), port: DEFAULT_PORT }]
        }
    };
    let mut mistakes = Mistakes::default();
    let advertised = mistakes.note(advertised(given, roles, &bound, &derived["node.id"]));
    let of_broker: Vec<_> = bound.iter().filter(|it| !is_controllers(given, it)).cloned().collect();
    let inter_broker = (!roles.lacks_broker).then(|| inter_broker(given, &of_broker));
    let inter_broker = inter_broker.and_then(|it| mistakes.note(it)).map(|it| it.name.clone());
    if let Some(entry) = given.get("kring.listener.bandwidths").filter(|_| !roles.lacks_broker) {
        mistakes.note(check_bandwidths(entry, &of_broker));
    }
    let names = given.get(CONTROLLER_LISTENERS).filter(|_| roles.store == Store::Quorum);
    let controller = names.zip(controller_names(given).next()).and_then(|(entry, name)| {
        Some((name.to_ascii_uppercase(), mistakes.note(check_protocol(given, entry, name))?))
    });
    mistakes.finish()?;

    let advertised = advertised.unwrap_or_default();
    let spell = |listeners: &[Listener]| {
        listeners.iter().map(Listener::to_string).collect::<Vec<_>>().join(",")
    };
    derived.extend([("listeners", spell(&bound)), ("advertised.listeners", spell(&advertised))]);
    derived.extend(inter_broker.clone().map(|name| ("inter.broker.listener.name", name)));
    let with_protocol = |it: Listener| protocol_of(given, &it.name).map(|known| (it, known));
    Ok(Layout {
        bound: advertised.into_iter().filter_map(with_protocol).collect(),
        inter_broker: inter_broker.filter(|_| roles.store != Store::Standalone),
        controller,
    })
}

fn check_bandwidths(entry: &Entry, bound: &[Listener]) -> Result<(), ConfigError> {
    let all: Vec<ListenerBandwidth> = Vec::read(&entry.value).expect("the value was checked");
    for (index, ListenerBandwidth { listener: name, .. }) in all.iter().enumerate() {
        if bound.iter().all(|listener| listener.name != *name) {
            return Err(not_bound(entry, name, bound));
        }
        if all[..index].iter().any(|other| other.listener == *name) {
            return Err(entry.error(format!("must name each listener once, not {name} twice")));
        }
    }
    Ok(())
}

fn bound(given: &Given, roles: Roles, entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let (listeners, mut mistakes) = (in_use(given, roles, entry)?, Mistakes::default());
    match listeners.iter().find(|listener| !is_controllers(given, listener)) {
        None if !roles.lacks_broker => {
            return Err(entry.error("must have a listener that is not a controller's"));
        }
        Some(Listener { name, .. }) if roles.lacks_broker => {
            return Err(entry.error(format!("must not have {name}, since {ROLES} is controller")));
        }
        _ => {}
    }
    for (index, listener) in listeners.iter().enumerate() {
        mistakes.note(check_protocol(given, entry, &listener.name));
        let collides = |other: &&Listener| {
            let overlaps = other.host == listener.host || other.host.is_empty();
            other.port == listener.port && other.port != 0 && (overlaps || listener.host.is_empty())
        };
        if let Some(other) = listeners[..index].iter().find(collides) {
            let complaint = format!("must give each its own port, unlike {other} and {listener}");
            mistakes.note::<()>(Err(entry.error(complaint)));
        }
    }
    mistakes.finish().map(|()| listeners)
}

fn is_controllers(given: &Given, listener: &Listener) -> bool {
    controller_names(given).any(|name| listener.name.eq_ignore_ascii_case(name))
}

fn in_use(given: &Given, roles: Roles, entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners: Vec<Listener> = Vec::read(&entry.value).expect("the value was checked");
    for (index, Listener { name, .. }) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|other| other.name == *name) {
            return Err(entry.error(format!("must name each listener once, not {name} twice")));
        }
    }
    let control_plane = given.get("control.plane.listener.name").map_or("", |it| &it.value);
    listeners.retain(|listener| !listener.name.eq_ignore_ascii_case(control_plane));
    listeners.retain(|listener| roles.has_controller || !is_controllers(given, listener));
    Ok(listeners)
}

fn mapping(item: &str) -> Option<(&str, Protocol)> {
    let (name, protocol) = item.split_once(':')?;
    Some((name.trim(), Protocol::named(protocol.trim())?))
}

fn mapped<'a>(given: &'a Given, name: &'a str) -> impl Iterator<Item = Protocol> {
    let map = given.get("listener.security.protocol.map");
    let mappings = map.into_iter().flat_map(|map| items(&map.value)).filter_map(mapping);
    mappings.filter(move |(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, protocol)| protocol)
}

/// Also of a listener that is not bound. A controller's is PLAINTEXT by default, unless a listener
/// is secured: it would be a way around that one.
pub fn protocol_of(given: &Given, name: &str) -> Option<Protocol> {
    let stated = |name: &str| mapped(given, name).next().or_else(|| Protocol::named(name));
    stated(name).or_else(|| {
        let bound = given.get("listeners").and_then(|it| Vec::<Listener>::read(&it.value));
        let mut protocols = bound.into_iter().flatten().filter_map(|it| stated(&it.name));
        let is_controllers = controller_names(given).any(|it| it.eq_ignore_ascii_case(name));
        (is_controllers && protocols.all(|it| it == Protocol::default())).then(Protocol::default)
    })
}

fn check_protocol(given: &Given, blamed: &Entry, name: &str) -> Result<Protocol, ConfigError> {
    let protocol = protocol_of(given, name).ok_or_else(|| {
        blamed.error(format!(
            "has {name}, whose protocol is not known: add {name}:PLAINTEXT, or another protocol, \
             to listener.security.protocol.map"
        ))
    })?;
    if mapped(given, name).any(|other| other != protocol) {
        let complaint =
            format!("has {name}, which listener.security.protocol.map gives two protocols");
        return Err(blamed.error(complaint));
    }
    Ok(protocol)
}

/// One for each bound listener, in the same order.
fn advertised(
    given: &Given,
    roles: Roles,
    bound: &[Listener],
    node_id: &str,
) -> Result<Vec<Listener>, ConfigError> {
    let mut advertised = bound.to_vec();
    if let Some(entry) = given.get("advertised.listeners") {
        for listener in in_use(given, roles, entry)? {
            if listener.is_on_every_interface() && !listener.host.is_empty() {
                let complaint = format!("must have hosts that clients can reach, not {listener}");
                return Err(entry.error(complaint));
            }
            let Some(slot) = advertised.iter_mut().find(|slot| slot.name == listener.name) else {
                return Err(not_bound(entry, &listener.name, bound));
            };
            let port = if listener.port == 0 { slot.port } else { listener.port };
            *slot = Listener { port, ..listener };
        }
    }
    // Other nodes call a listed voter where the list says.
    let voters = given.get(VOTERS).and_then(|entry| Vec::<StaticVoter>::read(&entry.value));
    if let Some(own) = voters.into_iter().flatten().find(|it| it.id.to_string() == node_id)
        && let Some(first) = controller_names(given).next()
        && let Some(slot) = advertised.iter_mut().find(|it| it.name.eq_ignore_ascii_case(first))
    {
        (slot.host, slot.port) = (own.address.host, own.address.port);
    }
    for listener in advertised.iter_mut().filter(|listener| listener.is_on_every_interface()) {
        listener.host = host_name();
    }
    Ok(advertised)
}

fn inter_broker<'a>(given: &Given, bound: &'a [Listener]) -> Result<&'a Listener, ConfigError> {
    let named = |name: &str| bound.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let protocol = given.get("security.inter.broker.protocol");
    let listener = match given.get("inter.broker.listener.name").or(protocol) {
        Some(entry) => named(&entry.value).ok_or_else(|| not_bound(entry, &entry.value, bound))?,
        None => named(PLAINTEXT).unwrap_or(&bound[0]),
    };
    match protocol.filter(|it| Protocol::named(&it.value) != protocol_of(given, &listener.name)) {
        Some(entry) => Err(entry.error(format!("is not the protocol of {}", listener.name))),
        None => Ok(listener),
    }
}

fn not_bound(entry: &Entry, name: &str, bound: &[Listener]) -> ConfigError {
    let names: Vec<_> = bound.iter().map(|listener| listener.name.as_str()).collect();
    let name = super::problem::printable(name);
    entry.error(format!("must keep to the names in listeners ({}), not {name}", names.join(", ")))
}
