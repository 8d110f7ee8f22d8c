//! Which listeners are bound, and how each is advertised.

use super::address::{Listener, host_name};
use super::field::Field;
use super::given::{Entry, Given};
use super::layers::Values;
use super::problem::ConfigError;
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
    pub protocols: Vec<(String, Protocol)>,
    /// As it is advertised.
    pub inter_broker: Listener,
}

pub fn derive(given: &Given, has_file: bool, derived: &mut Values) -> Result<Layout, ConfigError> {
    let bound = match given.get("listeners") {
        Some(entry) => bound(given, entry)?,
        None => {
            let host = if has_file { "" } else { "127.0.0.1" };
            vec![Listener { name: PLAINTEXT.into(), host: host.into(), port: DEFAULT_PORT }]
        }
    };
    let spell = |listeners: &[Listener]| {
        listeners.iter().map(Listener::to_string).collect::<Vec<_>>().join(",")
    };
    derived.insert("listeners", spell(&bound));
    let advertised = advertised(given, &bound)?;
    derived.insert("advertised.listeners", spell(&advertised));
    let inter_broker = inter_broker(given, &advertised)?.clone();
    derived.insert("inter.broker.listener.name", inter_broker.name.clone());
    if let Some(entry) = given.get("kring.listener.bandwidths") {
        check_bandwidths(entry, &bound)?;
    }
    let with_protocol = |it: Listener| protocol_of(given, &it.name).map(|known| (it.name, known));
    Ok(Layout { protocols: bound.into_iter().filter_map(with_protocol).collect(), inter_broker })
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

fn bound(given: &Given, entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let listeners = without_controllers(given, entry)?;
    if listeners.is_empty() {
        return Err(entry.error("must have a listener that is not a controller's"));
    }
    for (index, listener) in listeners.iter().enumerate() {
        check_protocol(given, entry, &listener.name)?;
        let collides = |other: &&Listener| {
            let overlaps = other.host == listener.host || other.host.is_empty();
            other.port == listener.port && other.port != 0 && (overlaps || listener.host.is_empty())
        };
        if let Some(other) = listeners[..index].iter().find(collides) {
            let complaint = format!("must give each its own port, unlike {other} and {listener}");
            return Err(entry.error(complaint));
        }
    }
    Ok(listeners)
}

fn without_controllers(given: &Given, entry: &Entry) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners: Vec<Listener> = Vec::read(&entry.value).expect("the value was checked");
    for (index, Listener { name, .. }) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|other| other.name == *name) {
            return Err(entry.error(format!("must name each listener once, not {name} twice")));
        }
    }
    for key in ["controller.listener.names", "control.plane.listener.name"] {
        for name in given.get(key).into_iter().flat_map(|names| items(&names.value)) {
            listeners.retain(|listener| !listener.name.eq_ignore_ascii_case(name));
        }
    }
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

/// Also of a listener that is not bound.
pub fn protocol_of(given: &Given, name: &str) -> Option<Protocol> {
    mapped(given, name).next().or_else(|| Protocol::named(name))
}

fn check_protocol(given: &Given, blamed: &Entry, name: &str) -> Result<(), ConfigError> {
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
    Ok(())
}

/// One for each bound listener, in the same order.
fn advertised(given: &Given, bound: &[Listener]) -> Result<Vec<Listener>, ConfigError> {
    let mut advertised = bound.to_vec();
    if let Some(entry) = given.get("advertised.listeners") {
        for listener in without_controllers(given, entry)? {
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
