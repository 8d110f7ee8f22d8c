//! From what the user wrote to a [`Config`], with the rules that span several keys.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::given::{self, Given};
use super::layers::{Layers, Values};
use super::problem::{ConfigError, Place, Warning, printable};
use super::rule::items;
use super::security::Security;
use super::table::{Config, ORDERED, table};
use super::values::cpu_list;
use super::{
    Host, address, authorization, cordon, environment, kraft, listeners, memory, zookeeper,
};

const SESSIONS_PER_SHARD: usize = 500;
const LEAST_SESSIONS: usize = 1000;
const STANDALONE_NODE_ID: &str = "1";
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
        let mut written = file.map(given::read_file).transpose()?.unwrap_or_default();
        written.extend(environment::read(variables)?);
        let mut warnings = Vec::new();
        if let Some(file) = file.filter(|_| written.is_empty()) {
            let message = "the file has no settings, so Kafka's defaults apply".to_owned();
            warnings.push(Place::Line(file.into(), 1).warning(message));
        }
        for argument in overrides {
            written.push(given::read_override(argument)?);
        }
        let given = Given::check(written, &mut warnings)?;

        let mut derived = Values::new();
        let node_id = node_id(&given)?;
        kraft::check(&given, &node_id)?;
        zookeeper::check(&given)?;
        derived.extend([("node.id", node_id.clone()), ("broker.id", node_id)]);
        let layout = listeners::derive(&given, file.is_some(), &mut derived)?;
        derive_directories(&given, file, &mut derived, &mut warnings)?;
        authorization::warn_if_unused(&given, &mut warnings);
        let host = Arc::new(Host::read());
        derive_sizes(&given, &host, &mut derived);
        derive_mode(&given, &mut derived);

        let (values, derived) = (Arc::new(given.values()), Arc::new(derived));
        let security = Arc::new(Security::read(&given, &layout, &mut warnings)?);
        zookeeper::check_exposure(&given, &security)?;
        let layers = Layers { given: values, derived, security, host, ..Layers::default() };
        check_order(&given, &layers)?;
        check_somebody_may_connect(&given)?;
        let config = Self::from_layers(layers);
        cordon::check(&given, &config)?;
        Ok((config, warnings))
    }
}

fn node_id(given: &Given) -> Result<String, ConfigError> {
    let set = |key| given.get(key).filter(|entry| entry.value != "-1");
    match (set("node.id"), set("broker.id"), given.get("zookeeper.connect")) {
        (Some(node), Some(broker), _) if node.value != broker.value => Err(broker.error(format!(
            "is {} but node.id is {} ({}); they are one setting, so remove either",
            broker.value, node.value, node.place
        ))),
        (Some(id), ..) | (_, Some(id), _) => Ok(id.value.clone()),
        (None, None, Some(zookeeper)) => Err(zookeeper.error(
            "makes this broker part of a cluster, where ids are not generated: \
             set broker.id to a number from 0 up that no other broker has",
        )),
        (None, None, None) => Ok(STANDALONE_NODE_ID.to_owned()),
    }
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

fn derive_mode(given: &Given, derived: &mut Values) {
    let Some(connect) = given.get("zookeeper.connect") else {
        let defaults = table().settings().filter_map(|setting| {
            Some((setting.first_key().name, setting.standalone_default?.to_owned()))
        });
        derived.extend(defaults.filter(|(key, _)| given.get(key).is_none()));
        return;
    };
    derived.extend(address::zookeeper_connect(&connect.value).map(|value| (connect.key, value)));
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

fn check_order(given: &Given, layers: &Layers) -> Result<(), ConfigError> {
    let number = |key| layers.broker_value(table().broker_key(key)?.0)?.parse::<i64>().ok();
    for (lower, upper) in ORDERED {
        let Some((low, high)) = number(lower).zip(number(upper)).filter(|(low, high)| low > high)
        else {
            continue;
        };
        if let Some(entry) = given.get(lower) {
            return Err(entry.error(format!("must be at most {upper}, which is {high}, not {low}")));
        }
        if let Some(entry) = given.get(upper) {
            return Err(
                entry.error(format!("must be at least {lower}, which is {low}, not {high}"))
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_follow_the_cpu_quota_and_the_budget_the_memory_limit() {
        let mut host = Host::read();
        (host.cpus, host.quota_cpus, host.memory_bytes) = ((0..128).collect(), Some(6), 1 << 30);
        let mut derived = Values::new();
        derive_sizes(&Given::check(Vec::new(), &mut Vec::new()).unwrap(), &host, &mut derived);
        let keys =
            ["kring.shards", "kring.memory.bytes", "max.incremental.fetch.session.cache.slots"];
        assert_eq!(keys.map(|key| derived[key].as_str()), ["6", "536870912", "3000"]);
    }
}
