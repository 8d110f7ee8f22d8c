//! Warns of the client settings that take no effect.

use super::clients::COMMIT_LINGER;
use super::properties::Property;
use super::reader::Reader;
use super::unknown;

/// Settings that the OpenMessaging Benchmark overwrites, or with which Java would send the same.
/// A final dot makes a prefix.
const WITHOUT_EFFECT: &[&str] = &[
    "allow.auto.create.topics",
    "bootstrap.servers",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "group.id",
    "key.deserializer",
    "key.serializer",
    "max.poll.records",
    "metadata.max.idle.ms",
    "metric.reporters",
    "metrics.",
    "transaction.timeout.ms",
    "value.deserializer",
    "value.serializer",
];

/// Java acts on these, but only between the requests that make the load.
const NOT_SERVED: &[&str] = &[
    "client.dns.lookup",
    "connections.max.idle.ms",
    "enable.metrics.push",
    "metadata.recovery.",
    "reconnect.backoff.max.ms",
    "socket.connection.setup.timeout.max.ms",
];

/// A longer key without a dot may be a line of a secret that has lost its continuation mark.
const MAX_QUOTED_WORD_BYTES: usize = 16;

/// `given` is a block that the `readers` have read. `other` is the client that does not get it.
pub fn warn(
    given: &[Property],
    readers: &[&Reader],
    other: Option<(&str, &Reader)>,
    warnings: &mut Vec<String>,
) {
    let known: Vec<_> =
        readers.iter().flat_map(|one| one.known()).chain(WITHOUT_EFFECT.iter().copied()).collect();
    for property in given.iter().filter(|one| find(&one.key, known.iter().copied()).is_none()) {
        let of_other = other.and_then(|(client, reader)| {
            let name = find(&property.key, reader.known())?;
            Some(format!("{name} is a setting of the {client}, and is ignored here"))
        });
        let warning = of_other.or_else(|| describe(property, readers[0], &known));
        warnings.extend(warning.map(|warning| format!("{}: {warning}", property.place)));
    }
}

fn find<'a>(key: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let covers = |name: &&str| {
        key.eq_ignore_ascii_case(name) || (name.ends_with('.') && key.starts_with(name))
    };
    names.into_iter().find(covers)
}

fn describe(property: &Property, reader: &Reader, known: &[&str]) -> Option<String> {
    let (key, protocol) = (&property.key, &reader.read["security.protocol"]);
    let layer = [("ssl.", "SSL"), ("sasl.", "SASL")].into_iter().find(|it| key.starts_with(it.0));
    Some(match layer {
        Some(_) if property.value.is_empty() => return None,
        Some((_, layer)) if !protocol.contains(layer) => {
            format!("{key} has no effect with security.protocol={protocol}")
        }
        _ if key.eq_ignore_ascii_case(COMMIT_LINGER) => {
            format!("{COMMIT_LINGER} is only for a consumer without enable.auto.commit=true")
        }
        _ if key.starts_with("share.") && !known.contains(&"share.acquire.mode") => {
            format!("{key} has no effect without consumerMode: share")
        }
        _ if find(key, NOT_SERVED.iter().copied()).is_some() => {
            format!("{key} is not served, and is ignored")
        }
        _ if may_be_secret(property) => {
            "this line does not begin with a setting, and is ignored".to_owned()
        }
        _ => unknown("setting", key, known.iter().copied()),
    })
}

fn may_be_secret(Property { key, value, .. }: &Property) -> bool {
    // Base 64 may end with `=`, but nothing else follows that.
    let is_assignment = !value.trim_matches('=').is_empty()
        && key.chars().all(|letter| letter.is_ascii_alphabetic() || "_-".contains(letter));
    key.len() > MAX_QUOTED_WORD_BYTES && !key.contains('.') && !is_assignment
}
