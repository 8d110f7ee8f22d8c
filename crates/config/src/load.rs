//! From what the user wrote to a [`Config`], with the rules that span several keys.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::given::{self, Given};
use super::layers::{Layers, Values};
use super::problem::{ConfigError, Mistakes, Place, Warning, printable};
use super::renewal::Renewal;
use super::roles::{self, Roles, Store};
use super::rule::items;
use super::security::Security;
use super::table::{Config, ORDERED, table};
use super::values::cpu_list;
use super::{Host, address, authorization, cordon, environment, listeners, memory, zookeeper};

/// Parts of the names of the keys that decide what a node is and where it listens.
const DEPLOYMENT: &[&str] =
    &["node.id", "broker.id", "zookeeper.connect", "roles", "voters", "bootstrap", "listener"];
const SECURITY: &[&str] = &["ssl.", "sasl.", "scram.", "auth.login"];
const SESSIONS_PER_SHARD: usize = 500;
const LEAST_SESSIONS: usize = 1000;
const DIRECTORY_WITHOUT_FILE: &str = "./kring-data";
pub(super) const TEMPORARY: &str = "log.dirs is not set, so the data is kept in /tmp/kafka-logs, \
    which a reboot or the system's cleaning of /tmp may delete";

impl Config {
    /// Like [`Self::load_in`] an empty environment.
    pub fn load(
        file: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Self, Vec<Warning>), ConfigError> {
        Self::load_in([], file, overrides)
    }

    /// `overrides` are `KEY=VALUE`, and win over the variables, which win over the file.
    pub fn load_in(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        file: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Self, Vec<Warning>), ConfigError> {
        let variables: Vec<_> = variables.into_iter().collect();
        let (mut warnings, mut mistakes) = (Vec::new(), Mistakes::default());
        let mut written = file.map(given::read_file).transpose()?.unwrap_or_default();
        written.extend(environment::read(&variables, &mut mistakes));
        if let Some(file) = file.filter(|_| written.is_empty()) {
            let message = "the file has no settings, so Kafka's defaults apply".to_owned();
            warnings.push(Place::Line(file.into(), 1).warning(message));
        }
        written.extend(overrides.iter().filter_map(|it| mistakes.note(given::read_override(it))));
        written.extend(environment::listeners(&written));
        let given = Given::check(written, &variables, &mut warnings, &mut mistakes);
        let config = assemble(&given, file, &mut warnings, &mut mistakes);
        mistakes.finish()?;
        Ok((config.expect("only a mistake leaves no settings"), warnings))
    }
}

fn assemble(
    given: &Given,
    file: Option<&Path>,
    warnings: &mut Vec<Warning>,
    mistakes: &mut Mistakes,
) -> Option<Config> {
    let (mut derived, host) = (Values::new(), Arc::new(Host::read()));
    let node = mistakes.check(DEPLOYMENT, || roles::read(given, warnings));
    let (roles, id) = node.clone().unwrap_or_else(|| (roles::presume(given), String::new()));
    derived.extend([("node.id", id.clone()), ("broker.id", id)]);
    mistakes.check(&["zookeeper."], || zookeeper::check(given));
    let layout = mistakes
        .check(DEPLOYMENT, || listeners::derive(given, roles, file.is_some(), &mut derived));
    mistakes.note(derive_directories(given, file, &mut derived, warnings));
    authorization::warn_if_unused(given, warnings);
    derive_sizes(given, &host, &mut derived);
    derive_mode(given, roles, &mut derived);

    let security = (layout.as_ref())
        .and_then(|layout| mistakes.check(SECURITY, || Security::read(given, layout, warnings)));
    let security = Arc::new(security.unwrap_or_default());
    mistakes.check(&["zookeeper."], || zookeeper::check_exposure(given, &security));
    let is_complete = node.is_some() && layout.is_some();
    let layers = Layers {
        renewal: Arc::new(Renewal::new(layout.map(|it| (given.clone(), it)), &security)),
        given: Arc::new(given.values()),
        derived: Arc::new(derived),
        references: Arc::new(given.references.clone()),
        is_controller: roles.lacks_broker,
        roles,
        security,
        host,
        ..Layers::default()
    };
    for &(lower, upper) in ORDERED {
        mistakes.check(&[lower, upper], || check_order(given, &layers, lower, upper));
    }
    mistakes.check(&["max.connections.per.ip"], || check_somebody_may_connect(given));
    let config = is_complete.then(|| Config::from_layers(layers))?;
    if config.has_broker() {
        mistakes.check(&["log.dir"], || cordon::check(given, &config));
    }
    Some(config)
}

fn derive_directories(
    given: &Given,
    file: Option<&Path>,
    derived: &mut Values,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    if let (Some(list), Some(single)) = (given.get("log.dirs"), given.get("log.dir"))
        && list.value != single.value
    {
        let message = format!("log.dir has no effect, because log.dirs is set ({})", list.place);
        warnings.push(single.place.warning(message));
    }
    let Some(entry) = given.get("log.dirs").or(given.get("log.dir")) else {
        match file {
            Some(file) => warnings.push(Place::Line(file.into(), 1).warning(TEMPORARY.to_owned())),
            None => _ = derived.insert("log.dirs", DIRECTORY_WITHOUT_FILE.to_owned()),
        }
        return Ok(());
    };
    let mut seen = BTreeSet::new();
    for directory in items(&entry.value) {
        if !seen.insert(std::path::absolute(directory).unwrap_or(PathBuf::from(directory))) {
            let directory = printable(directory);
            return Err(
                entry.error(format!("must name each directory once, not {directory} twice"))
            );
        }
    }
    Ok(())
}

fn derive_sizes(given: &Given, host: &Host, derived: &mut Values) {
    let listed = given.get("kring.cpus").and_then(|entry| cpu_list(&entry.value));
    let cpus = listed.as_ref().unwrap_or(&host.cpus);
    derived.insert("kring.cpus", cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
    let set = given.get("kring.shards").and_then(|entry| entry.value.parse().ok());
    let shards = set.unwrap_or(cpus.len().min(host.quota_cpus.unwrap_or(usize::MAX)));
    let sessions = (SESSIONS_PER_SHARD * shards).max(LEAST_SESSIONS);
    let counts =
        [("kring.shards", shards), ("max.incremental.fetch.session.cache.slots", sessions)];
    let unset = counts.into_iter().filter(|(key, _)| given.get(key).is_none());
    derived.extend(unset.map(|(key, count)| (key, count.to_string())));
    let directories = given.get("log.dirs").map_or(1, |entry| items(&entry.value).count());
    memory::derive(given, host, (shards, directories), derived);
}

fn derive_mode(given: &Given, roles: Roles, derived: &mut Values) {
    if roles.store == Store::Standalone {
        let defaults = table().settings().filter_map(|setting| {
            Some((setting.first_key().name, setting.standalone_default?.to_owned()))
        });
        return derived.extend(defaults.filter(|(key, _)| given.get(key).is_none()));
    }
    let connect = given.get("zookeeper.connect");
    derived.extend(connect.and_then(|it| Some((it.key, address::zookeeper_connect(&it.value)?))));
    for (follower, leader) in [
        ("zookeeper.connection.timeout.ms", "zookeeper.session.timeout.ms"),
        ("kring.broker.silence.timeout.ms", "broker.session.timeout.ms"),
    ] {
        let followed = given.get(leader).filter(|_| given.get(follower).is_none());
        derived.extend(followed.map(|entry| (follower, entry.value.clone())));
    }
}

fn check_somebody_may_connect(given: &Given) -> Result<(), ConfigError> {
    let overrides = given.get("max.connections.per.ip.overrides");
    match given.get("max.connections.per.ip").filter(|entry| entry.value == "0") {
        Some(entry) if overrides.is_none_or(|overrides| overrides.value.is_empty()) => {
            Err(entry.error("can be 0 only together with max.connections.per.ip.overrides"))
        }
        _ => Ok(()),
    }
}

fn check_order(
    given: &Given,
    layers: &Layers,
    lower: &str,
    upper: &str,
) -> Result<(), ConfigError> {
    let number = |key| layers.broker_value(table().broker_key(key)?.0)?.parse::<i64>().ok();
    let Some((low, high)) = number(lower).zip(number(upper)).filter(|(low, high)| low > high)
    else {
        return Ok(());
    };
    let too_high = format!("must be at most {upper}, which is {high}, not {low}");
    let too_low = format!("must be at least {lower}, which is {low}, not {high}");
    match (given.get(lower), given.get(upper)) {
        (Some(entry), _) => Err(entry.error(too_high)),
        (None, entry) => entry.map_or(Ok(()), |entry| Err(entry.error(too_low))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_follow_the_cpu_quota_and_the_budget_the_memory_limit() {
        let mut host = Host::read();
        (host.cpus, host.quota_cpus, host.memory_bytes) = ((0..128).collect(), Some(6), 1 << 30);
        let mut derived = Values::new();
        derive_sizes(&Given::default(), &host, &mut derived);
        let keys =
            ["kring.shards", "kring.memory.bytes", "max.incremental.fetch.session.cache.slots"];
        assert_eq!(keys.map(|key| derived[key].as_str()), ["6", "536870912", "3000"]);
    }
}
