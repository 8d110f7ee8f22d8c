//! Which listeners are bound, and how each is advertised.

use super::address::{Listener, host_name};
use super::field::Field;
use super::given::{Entry, Given};
use super::layers::Values;
use super::problem::ConfigError;
use super::rule::{Kind, Rule, items};
use super::values::ListenerBandwidth;

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const DEFAULT_PORT: u16 = 9092;

pub const PROTOCOL_MAP: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "a list of NAME:PROTOCOL, with the protocols PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL",
    accepts: |text| items(text).all(|item| mapping(item).is_some()),
};

pub fn derive(given: &Given, has_file: bool, derived: &mut Values) -> Result<(), ConfigError> {
    let bound = match given.get("listeners") {
        Some(entry) => bound(given, entry)?,
        None => {
            if let Some(map) = given.get("listener.security.protocol.map") {
                check_protocol(given, map, PLAINTEXT)?;
            }
            let host = if has_file { "" } else { "127.0.0.1" };
            vec![Listener { name: PLAINTEXT.into(), host: host.into(), port: DEFAULT_PORT }]
        }
    };
    let spell = |listeners: &[Listener]| {
        listeners.iter().map(Listener::to_string).collect::<Vec<_>>().join(",")
    };
    derived.insert("listeners", spell(&bound));
    derived.insert("advertised.listeners", spell(&advertised(given, &bound)?));
    derived.insert("inter.broker.listener.name", inter_broker(given, &bound)?);
    given.get("kring.listener.bandwidths").map_or(Ok(()), |entry| check_bandwidths(entry, &bound))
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

fn mapping(item: &str) -> Option<(&str, &'static str)> {
    let (name, protocol) = item.split_once(':')?;
    Some((name.trim(), protocol_named(protocol.trim())?))
}

fn protocol_named(name: &str) -> Option<&'static str> {
    PROTOCOLS.into_iter().find(|protocol| protocol.eq_ignore_ascii_case(name))
}

fn check_protocol(given: &Given, blamed: &Entry, name: &str) -> Result<(), ConfigError> {
    let map = given.get("listener.security.protocol.map");
    let mappings = map.into_iter().flat_map(|map| items(&map.value)).filter_map(mapping);
    let mut protocols: Vec<_> =
        mappings.filter(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, it)| it).collect();
    if protocols.is_empty() {
        protocols.push(protocol_named(name).ok_or_else(|| {
            blamed.error(format!(
                "has {name}, whose protocol is not known: add {name}:PLAINTEXT to \
                 listener.security.protocol.map"
            ))
        })?);
    }
    match protocols.into_iter().find(|protocol| *protocol != PLAINTEXT) {
        None => Ok(()),
        Some(protocol) => Err(blamed.error(format!(
            "has {name}, whose protocol is {protocol}. kring has neither TLS nor SASL, so every \
             listener must be PLAINTEXT."
        ))),
    }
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

fn inter_broker(given: &Given, bound: &[Listener]) -> Result<String, ConfigError> {
    let named = |name: &str| bound.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let listener = match given.get("inter.broker.listener.name") {
        Some(entry) => named(&entry.value).ok_or_else(|| not_bound(entry, &entry.value, bound))?,
        None => named(PLAINTEXT).unwrap_or(&bound[0]),
    };
    Ok(listener.name.clone())
}

fn not_bound(entry: &Entry, name: &str, bound: &[Listener]) -> ConfigError {
    let names: Vec<_> = bound.iter().map(|listener| listener.name.as_str()).collect();
    let name = super::problem::printable(name);
    entry.error(format!("must keep to the names in listeners ({}), not {name}", names.join(", ")))
}
