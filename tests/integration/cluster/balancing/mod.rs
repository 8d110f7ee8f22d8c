//! `kring balance apply`, `status` and `cancel`, and continuous mode.

mod conformance;
mod continuous;
mod draining;
mod plans;
mod watching;

use std::collections::BTreeMap;
use std::fs;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Batch, Client, Program, Topic, eventually_ok, scratch_directory, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// The brokers' defaults go by this name.
const ALL_BROKERS: &str = "";
const OPERATORS_RATE: &str = "follower.replication.throttled.rate";
const SHORT_WINDOW: &str = "kring.balancer.windows.seconds=1";

fn balance(client: &Client, command: &str) -> Program {
    Program::kring().args(["balance", command, "--bootstrap-server", client.bootstrap()])
}

#[track_caller]
fn wait_for_status(client: &Client, expected: &str) {
    eventually_ok(&format!("the status has {expected:?}"), || {
        let status = balance(client, "status").run();
        status.contains(expected).then_some(()).ok_or(status)
    });
}

/// A reassignment file.
struct PlanFile(TempDir);

impl PlanFile {
    fn of(partitions: &[Value]) -> Self {
        let (directory, plan) =
            (scratch_directory(), json!({"version": 1, "partitions": partitions}));
        fs::write(directory.path().join("plan.json"), plan.to_string()).unwrap();
        Self(directory)
    }

    fn apply(&self, client: &Client, throttle: u64) -> Program {
        let program = balance(client, "apply").args(["--throttle", &throttle.to_string()]);
        program.arg("--plan").arg(self.0.path().join("plan.json"))
    }
}

fn entry(topic: &Topic, replicas: &[i32]) -> Value {
    json!({"topic": topic.name, "partition": 0, "replicas": replicas})
}

fn replicas(client: &Client, topic: &Topic, partition: i32) -> Vec<i32> {
    client.partition(topic, partition).replica_nodes.iter().map(|id| id.0).collect()
}

#[track_caller]
fn wait_for_placement(client: &Client, topic: &Topic, expected: &[i32]) {
    eventually_ok(&format!("{expected:?} hold the partition, and the first leads"), || {
        let state = client.partition(topic, 0);
        let is_expected = state.replica_nodes == expected && state.leader_id == expected[0];
        is_expected.then_some(()).ok_or(state)
    });
}

/// Writes batches of 100 kB.
fn fill(client: &Client, topic: &Topic, partition: i32, batches: usize) {
    (0..batches).for_each(|_| _ = client.produce(topic, partition, &Batch::of([[0; 100_000]])));
}

fn set(client: &Client, kind: i8, name: &str, key: &str, value: &str) {
    let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let answer = client.connect().call(1, &request).responses.remove(0);
    assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
}

/// The throttle settings that were made at run time, on a topic and on every broker.
fn throttles(client: &Client, topic: &Topic) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for (id, address) in client.brokers() {
        let resource = |(kind, name): (i8, &str)| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configuration_keys(None)
        };
        let resources = [(TOPIC, &*topic.name), (BROKER, &*id.to_string())].map(resource);
        let request = DescribeConfigsRequest::default().with_resources(resources.into());
        for result in Client::new(&address).connect().call(4, &request).results {
            let is_set = |source| (1..=3).contains(&source);
            for config in result.configs.iter().filter(|it| is_set(it.config_source)) {
                if config.name.contains("throttled") {
                    found.insert(config.name.to_string(), config.value.as_deref().unwrap().into());
                }
            }
        }
    }
    found
}
