//! Kafka's throttle settings. A plan only adds to them, and takes out only what it added, so even
//! a killed process loses nothing that an operator has set.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kring_rules::balancer::steps::PartitionName;
use kring_rules::metadata::Step;
use kring_wire::ids::BrokerId;

use super::Fallible;
use crate::cli::balance::admin::{Admin, check};

const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const SENDERS: &str = "leader.replication.throttled.replicas";
const RECEIVERS: &str = "follower.replication.throttled.replicas";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Topic(String),
    Broker(BrokerId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Setting(Resource, &'static str);

#[derive(Clone, Copy)]
enum Operation {
    Set = 0,
    Delete = 1,
    Append = 2,
    Subtract = 3,
}

#[derive(Default)]
struct Value {
    text: String,
    /// It is set on this very resource, and not inherited.
    is_own: bool,
}

/// A topic's list of throttled replicas.
struct List {
    before: Value,
    added: BTreeSet<String>,
}

pub struct Throttles {
    rate: u64,
    /// Less than `rate` where an operator has asked for less.
    pub lowest_rate: u64,
    rates: Vec<Setting>,
    lists: BTreeMap<Setting, List>,
}

impl Throttles {
    /// Changes nothing yet.
    pub fn prepare(admin: &mut Admin, steps: &[Step<PartitionName>], rate: u64) -> Fallible<Self> {
        let mut throttles =
            Self { rate, lowest_rate: rate, rates: Vec::new(), lists: BTreeMap::new() };
        let live: BTreeSet<_> =
            admin.metadata()?.brokers.iter().map(|it| BrokerId(it.node_id.0)).collect();
        let copies = steps.iter().filter(|step| step.receivers().next().is_some());
        let brokers: BTreeSet<_> =
            copies.flat_map(|step| step.from.iter().chain(&step.to)).collect();
        for &broker in brokers.into_iter().filter(|id| live.contains(id)) {
            for key in RATES {
                let setting = Setting(Resource::Broker(broker), key);
                let Value { text, is_own } = setting.read(admin)?;
                match text.parse::<u64>() {
                    Ok(set) if set <= rate => {
                        throttles.lowest_rate = throttles.lowest_rate.min(set)
                    }
                    _ if is_own => {
                        let advice = "remove it, or give that rate as --throttle";
                        return Err(
                            format!("{setting} is {}: {advice}", text.escape_debug()).into()
                        );
                    }
                    _ => throttles.rates.push(setting),
                }
            }
        }
        Ok(throttles)
    }

    pub fn set_rates(&self, admin: &mut Admin) -> Fallible<()> {
        let rate = self.rate.to_string();
        self.rates.iter().try_for_each(|setting| setting.alter(admin, Operation::Set, &rate))
    }

    pub fn hold(&mut self, admin: &mut Admin, step: &Step<PartitionName>) -> Fallible<()> {
        for (setting, mut entries) in entries_of(step) {
            if !self.lists.contains_key(&setting) {
                let list = List { before: setting.read(admin)?, added: BTreeSet::new() };
                self.lists.insert(setting.clone(), list);
            }
            let list = self.lists.get_mut(&setting).expect("it was just inserted");
            entries.retain(|entry| items(&list.before.text).all(|it| it != "*" && it != entry));
            list.added.extend(entries.clone());
            setting.alter_list(admin, Operation::Append, entries)?;
        }
        Ok(())
    }

    pub fn release(&self, admin: &mut Admin, step: &Step<PartitionName>) -> Fallible<()> {
        for (setting, entries) in entries_of(step) {
            setting.alter_list(
                admin,
                Operation::Subtract,
                &entries & &self.lists[&setting].added,
            )?;
        }
        Ok(())
    }

    /// Tries every setting, and names those that remain.
    pub fn remove(&self, admin: &mut Admin) -> Fallible<()> {
        let mut failures = Vec::new();
        for (setting, list) in self.lists.iter().filter(|(_, list)| !list.added.is_empty()) {
            failures.extend(list.restore(admin, setting).err().map(|error| (setting, error)));
        }
        for setting in &self.rates {
            failures.extend(self.remove_rate(admin, setting).err().map(|error| (setting, error)));
        }
        let Some((_, cause)) = failures.first() else { return Ok(()) };
        let settings: Vec<_> = failures.iter().map(|(setting, _)| setting.to_string()).collect();
        Err(format!("cannot remove the throttle from {}: {cause}", settings.join(", ")).into())
    }

    /// A rate that an operator has changed meanwhile is theirs.
    fn remove_rate(&self, admin: &mut Admin, setting: &Setting) -> Fallible<()> {
        let now = setting.read(admin)?;
        if now.is_own && now.text != self.rate.to_string() {
            return Ok(());
        }
        setting.alter(admin, Operation::Delete, "")
    }
}

impl List {
    fn restore(&self, admin: &mut Admin, setting: &Setting) -> Fallible<()> {
        let now = setting.read(admin)?;
        if self.before.is_own || items(&now.text).any(|entry| !self.added.contains(entry)) {
            return setting.alter_list(admin, Operation::Subtract, self.added.clone());
        }
        setting.alter(admin, Operation::Delete, "")
    }
}

/// Any replica may lead while another is copied.
fn entries_of(step: &Step<PartitionName>) -> Vec<(Setting, BTreeSet<String>)> {
    let PartitionName { topic, index } = &step.partition;
    let entry = |broker: BrokerId| format!("{index}:{broker}");
    let setting = |key| Setting(Resource::Topic(topic.clone()), key);
    let receivers: BTreeSet<_> = step.receivers().map(entry).collect();
    if receivers.is_empty() {
        return Vec::new();
    }
    let senders = step.from.iter().chain(&step.to).copied().map(entry).collect();
    vec![(setting(SENDERS), senders), (setting(RECEIVERS), receivers)]
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Setting {
    /// Kafka's numbers for the type of the resource and for its own settings, and its name.
    fn on_wire(&self) -> (i8, i8, String) {
        match &self.0 {
            Resource::Topic(name) => (2, 1, name.clone()),
            Resource::Broker(id) => (4, 2, id.to_string()),
        }
    }

    fn call<R: kafka_protocol::protocol::Request>(
        &self,
        admin: &mut Admin,
        request: &R,
    ) -> Fallible<R::Response> {
        Ok(match self.0 {
            Resource::Topic(_) => admin.call(request)?,
            Resource::Broker(id) => admin.call_broker(id, request)?,
        })
    }

    fn read(&self, admin: &mut Admin) -> Fallible<Value> {
        let (kind, own_source, name) = self.on_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configuration_keys(Some(vec![self.1.into()]));
        let reply =
            self.call(admin, &DescribeConfigsRequest::default().with_resources(vec![resource]))?;
        let mut value = Value::default();
        for result in reply.results.iter().filter(|it| !is_gone(it.error_code)) {
            check(&format!("describe {self}"), result.error_code, &result.error_message)?;
            if let Some(found) = result.configs.iter().find(|it| it.name.as_str() == self.1) {
                let text = found.value.as_deref().unwrap_or_default().to_owned();
                value = Value { text, is_own: found.config_source == own_source };
            }
        }
        Ok(value)
    }

    fn alter_list(
        &self,
        admin: &mut Admin,
        operation: Operation,
        entries: BTreeSet<String>,
    ) -> Fallible<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.alter(admin, operation, &Vec::from_iter(entries).join(","))
    }

    fn alter(&self, admin: &mut Admin, operation: Operation, value: &str) -> Fallible<()> {
        let (kind, _, name) = self.on_wire();
        let config = AlterableConfig::default()
            .with_name(self.1.into())
            .with_config_operation(operation as i8)
            .with_value(Some(value.to_owned().into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configs(vec![config]);
        let reply = self.call(
            admin,
            &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]),
        )?;
        let mut answers = reply.responses.iter().filter(|it| !is_gone(it.error_code));
        answers.try_for_each(|it| check(&format!("alter {self}"), it.error_code, &it.error_message))
    }
}

/// A deleted topic takes its throttles with it.
fn is_gone(code: i16) -> bool {
    code == ResponseError::UnknownTopicOrPartition.code()
}

impl std::fmt::Display for Setting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Resource::Topic(name) => {
                write!(formatter, "{} of topic {}", self.1, name.escape_debug())
            }
            Resource::Broker(id) => write!(formatter, "{} of broker {id}", self.1),
        }
    }
}
