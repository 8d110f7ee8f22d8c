//! Settings made at run time, for topics and brokers.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kring_config::{self as config, Config, Cordon, InvalidOverride};
use kring_wire::ids::{BrokerId, PartitionId};
use tracing::warn;

use super::draft::Draft;
use super::policy;
use crate::link::{Alteration, Operation, Outcome, Refusal, SettingsOf};
use crate::metadata::{Change, Image, Origin, Overrides, PartitionState, Resource};

/// What a string of Kafka's protocol holds.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
/// As JSON, so that one resource's settings always fit a write beside its assignment.
const MAX_SETTINGS_BYTES: usize = 100_000;

impl Draft<'_> {
    pub fn alter_settings(&mut self, of: &SettingsOf, alterations: Vec<Alteration>) -> Outcome {
        let resource = self.find_registered_resource(of)?;
        let mut overrides = self.image.overrides(resource).cloned().unwrap_or_default();
        for Alteration { key, operation } in alterations {
            let value = match operation {
                Operation::Delete => {
                    overrides.remove(&key);
                    continue;
                }
                Operation::Set(value) => value,
                Operation::Append(items) => {
                    let list = self.current_list(resource, &overrides, &key, "APPEND")?;
                    join_distinct(split(&list).chain(split(&items)))
                }
                Operation::Subtract(items) => {
                    let list = self.current_list(resource, &overrides, &key, "SUBTRACT")?;
                    let unwanted: BTreeSet<_> = split(&items).collect();
                    join_distinct(split(&list).filter(|item| !unwanted.contains(item)))
                }
            };
            check_setting(resource, &key, &value)?;
            overrides.insert(key, value);
        }
        self.store_settings(resource, overrides, Origin::Client)
    }

    pub fn replace_settings(&mut self, of: &SettingsOf, overrides: Overrides) -> Outcome {
        let resource = self.find_registered_resource(of)?;
        overrides.iter().try_for_each(|(key, value)| check_setting(resource, key, value))?;
        self.store_settings(resource, overrides, Origin::Client)
    }

    pub fn adopt_settings(&mut self, of: &SettingsOf, overrides: Overrides) -> Outcome {
        let resource = self.find_resource(of)?;
        overrides.iter().try_for_each(|(key, value)| check_setting(resource, key, value))?;
        self.store_settings(resource, overrides, Origin::Tree)
    }

    /// Pushes a change that may move `min.insync.replicas`. Eligible replicas are complete only
    /// while nothing is committed, so where the minimum moves they are dropped first.
    pub fn push_setting(&mut self, change: Change) {
        let guarded = self.with_eligible_replicas(&change);
        if !guarded.is_empty() {
            let mut after = Image::clone(&self.image);
            after.apply(&change);
            for id in guarded {
                self.edit(id, |edit| {
                    let Some(topic) = after.topics.get(&id.topic) else { return };
                    let minimum = policy::min_insync_replicas(&after, topic, &edit.state.replicas);
                    if minimum != edit.min_insync_replicas() {
                        let dropped = std::mem::take(&mut edit.state.eligible);
                        edit.state.last_known.extend(dropped);
                    }
                });
            }
        }
        self.push(change);
    }

    /// Among the partitions that `change` can reach.
    fn with_eligible_replicas(&self, change: &Change) -> Vec<PartitionId> {
        let guarded = |state: &PartitionState| !state.eligible.is_empty();
        let Change::Overrides { resource: Resource::Topic(topic), .. } = *change else {
            return self.partitions_where(guarded);
        };
        let states = self.image.topics.get(&topic).into_iter().flat_map(|it| &it.partitions);
        let indexes = (0..).zip(states).filter(|(_, state)| guarded(state));
        indexes.map(|(index, _)| PartitionId { topic, index }).collect()
    }

    fn store_settings(&mut self, of: Resource, overrides: Overrides, origin: Origin) -> Outcome {
        match of {
            Resource::Topic(_) => check_topic_settings(self.config, &overrides)?,
            _ => check_size(&overrides, MAX_SETTINGS_BYTES)?,
        }
        self.check_cordon_setting(of, &overrides)?;
        if origin == Origin::Client && overrides.keys().any(|key| config::is_broker_password(key)) {
            self.check_tree()?;
        }
        let current = self.image.overrides(of);
        if current.map_or(!overrides.is_empty(), |current| *current != overrides) {
            // A broker tells of its own.
            if let Resource::Topic(_) = of {
                warn_of_ineffective(current, &overrides, config::ineffective_topic_override);
            }
            self.push_setting(Change::Overrides { resource: of, overrides, origin });
        }
        Ok(None)
    }

    /// An operator may prepare a broker's settings in the tree, but a client may not.
    fn find_registered_resource(&self, of: &SettingsOf) -> Result<Resource, Refusal> {
        match self.find_resource(of)? {
            Resource::Broker(id) if !self.image.brokers.contains_key(&id) => {
                let message = format!("No broker with id {id} is registered.");
                Err(Refusal::new(ResponseError::InvalidRequest, message))
            }
            resource => Ok(resource),
        }
    }

    fn find_resource(&self, of: &SettingsOf) -> Result<Resource, Refusal> {
        match of {
            SettingsOf::Topic(name) => match self.image.topic_named(name) {
                Some(topic) => Ok(Resource::Topic(topic.id)),
                None => {
                    let message = format!("The topic '{name}' does not exist.");
                    Err(Refusal::new(ResponseError::UnknownTopicOrPartition, message))
                }
            },
            SettingsOf::Broker(BrokerId(..0)) => {
                Err(Refusal::new(ResponseError::InvalidRequest, "A broker id is not negative."))
            }
            SettingsOf::Broker(id) => Ok(Resource::Broker(*id)),
            SettingsOf::DefaultBroker => Ok(Resource::DefaultBroker),
            SettingsOf::Named(..) => {
                Err(Refusal::new(ResponseError::InvalidRequest, "It is no topic or broker."))
            }
        }
    }

    /// A list that is not set starts from the value in force.
    fn current_list(
        &self,
        resource: Resource,
        overrides: &Overrides,
        key: &str,
        operation: &str,
    ) -> Result<String, Refusal> {
        let is_topic = matches!(resource, Resource::Topic(_));
        if !(if is_topic { config::is_topic_list(key) } else { config::is_broker_list(key) }) {
            return Err(not_a_list(operation, key));
        }
        let inherited = || {
            let config =
                self.config.with_dynamic(&self.image.default_broker_overrides, &Overrides::new());
            let all =
                if is_topic { config.describe_topic(overrides) } else { config.describe_broker() };
            // The controller's cordon says nothing about another broker's.
            all.into_iter().find(|setting| setting.name == key && key != Cordon::KEY)?.value
        };
        Ok(overrides.get(key).cloned().or_else(inherited).unwrap_or_default())
    }
}

pub(super) fn check_topic_settings(config: &Config, overrides: &Overrides) -> Result<(), Refusal> {
    if overrides.is_empty() {
        return Ok(());
    }
    for (key, value) in overrides {
        check_length(value)?;
        config::validate_topic_override(key, value).map_err(invalid_config)?;
    }
    check_size(overrides, MAX_SETTINGS_BYTES)?;
    config.validate_topic(overrides).map_err(invalid_config)
}

/// A reply has no room for a warning, so it goes to the controller's log.
pub(super) fn warn_of_ineffective(
    old: Option<&Overrides>,
    new: &Overrides,
    reason_of: fn(&str) -> Option<&'static str>,
) {
    for (key, value) in
        new.iter().filter(|(key, value)| old.and_then(|it| it.get(*key)) != Some(value))
    {
        if let Some(reason) = reason_of(key) {
            warn!("{key}={} has no effect. {reason}", value.trim());
        }
    }
}

fn check_setting(resource: Resource, key: &str, value: &str) -> Result<(), Refusal> {
    check_length(value)?;
    if let Resource::Topic(_) = resource {
        return config::validate_topic_override(key, value).map_err(invalid_config);
    }
    let per_broker = matches!(resource, Resource::Broker(_));
    config::validate_broker_override(key, value, per_broker).map_err(|fault| {
        // Kafka has another code for a sound value that one broker may not have alone.
        match config::validate_broker_override(key, value, false) {
            Ok(()) => invalid_config(fault),
            Err(_) => Refusal::new(ResponseError::InvalidRequest, fault.0),
        }
    })
}

fn check_length(value: &str) -> Result<(), Refusal> {
    if value.len() > MAX_VALUE_BYTES {
        let message = format!("A configuration value has at most {MAX_VALUE_BYTES} bytes.");
        return Err(invalid_config(InvalidOverride(message)));
    }
    Ok(())
}

pub(super) fn check_size(overrides: &Overrides, max_bytes: usize) -> Result<(), Refusal> {
    if serde_json::to_vec(overrides).is_ok_and(|json| json.len() <= max_bytes) {
        return Ok(());
    }
    let message = format!("The settings of one resource have at most {max_bytes} bytes.");
    Err(invalid_config(InvalidOverride(message)))
}

pub(super) fn not_a_list(operation: &str, key: &str) -> Refusal {
    let message = format!("Can't {operation} to key {key} because its type is not LIST.");
    Refusal::new(ResponseError::InvalidConfig, message)
}

pub(super) fn invalid_config(InvalidOverride(message): InvalidOverride) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, message)
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn join_distinct<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")
}
