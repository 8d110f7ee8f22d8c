//! Checks each write that ZooKeeper commits, and what brokers tell of it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kring::link::Frames;
use kring::store::zookeeper::model::{Committed, OperationKind};
use kring_client::Connection;
use kring_runtime::{control, simulation};
use serde::Deserialize;

use super::replicas;
use crate::broker::Broker;
use crate::cluster::Cluster;
use crate::{fail, sleep_ms};

/// A partition's node, by its documented fields.
#[derive(Clone, Debug, Deserialize)]
pub struct State {
    controller_epoch: i32,
    leader: i32,
    leader_epoch: i32,
    partition_epoch: i32,
    pub isr: Vec<i32>,
    pub eligible: Vec<i32>,
}

/// By `<topic>-<index>`.
pub type States = Rc<RefCell<BTreeMap<String, State>>>;

pub fn watch(cluster: &Rc<Cluster>) -> States {
    let states = States::default();
    for topic in cluster.store.children("/brokers/topics") {
        let partitions = format!("/brokers/topics/{topic}/partitions");
        for index in cluster.store.children(&partitions) {
            let node = cluster.store.read(&format!("{partitions}/{index}/state"));
            states.borrow_mut().extend(node.map(|node| (format!("{topic}-{index}"), parse(&node))));
        }
    }
    let (observed, stored) = (Rc::clone(cluster), Rc::clone(&states));
    cluster.store.observe(move |committed| check(&observed, &stored, committed));
    states
}

fn parse(node: &[u8]) -> State {
    serde_json::from_slice(node).expect("a state node has its documented fields")
}

fn partition_at(path: &str) -> Option<String> {
    let partition = path.strip_prefix("/brokers/topics/")?.strip_suffix("/state")?;
    Some(partition.replace("/partitions/", "-"))
}

fn check(cluster: &Cluster, states: &States, committed: &Committed) {
    for operation in committed.operations.iter().filter(|_| !cluster.is_store_restored.get()) {
        let Some(name) = partition_at(&operation.path) else { continue };
        if operation.kind == OperationKind::Delete {
            states.borrow_mut().remove(&name);
            continue;
        }
        let (state, writer) = (parse(&operation.data), committed.host.name());
        simulation::trace(format_args!("{writer} stores {name}: {state:?}"));
        deposition(cluster, &name, &state);
        replicas::completeness(cluster, &name, &state);
        if let Some(former) = states.borrow_mut().insert(name.clone(), state.clone()) {
            leadership(&name, &former, &state);
        }
    }
}

/// No write of a deposed controller is stored.
fn deposition(cluster: &Cluster, name: &str, state: &State) {
    let node = cluster.store.read("/controller_epoch").expect("a controller was elected");
    let (epoch, writer) = (String::from_utf8_lossy(&node), state.controller_epoch);
    if epoch != writer.to_string() {
        fail("deposition", format_args!("controller epoch {writer} has written {name} in {epoch}"));
    }
}

/// Each write builds on the one before, and a leader epoch has one leader, who is in the ISR.
fn leadership(name: &str, former: &State, state: &State) {
    let is_sound = state.partition_epoch > former.partition_epoch
        && state.leader_epoch >= former.leader_epoch + i32::from(state.leader != former.leader)
        && (state.leader < 0 || state.isr.contains(&state.leader));
    if !is_sound {
        fail("leadership", format_args!("{name} has gone from {former:?} to {state:?}"));
    }
    if former.eligible.contains(&state.leader) {
        simulation::reached("store: an eligible replica was elected");
    }
}

/// Brokers tell only of stored states, and a process never goes back to an older one.
pub async fn publication(cluster: Rc<Cluster>, states: States) {
    let mut told = BTreeMap::new();
    while !cluster.is_store_restored.get() {
        sleep_ms(50..300).await;
        let broker = cluster.any_broker();
        let run = (broker.id, broker.starts.get());
        let Some(metadata) = ask(broker).await else { continue };
        // A topic's name may be another topic's by now, and the process another process.
        let is_comparable = |name: &str| name != "scratch" && broker.starts.get() == run.1;
        for topic in metadata.topics {
            let Some(name) = topic.name.filter(|name| is_comparable(name)) else { continue };
            for partition in topic.partitions {
                let name = format!("{}-{}", name.as_str(), partition.partition_index);
                let stored = states.borrow().get(&name).map(|state| state.leader_epoch);
                let epoch = Some(partition.leader_epoch);
                let former = told.insert((run, name.clone()), epoch).flatten();
                if epoch > stored || epoch < former {
                    let reason = format!("{epoch:?} after {former:?}, while {stored:?} is stored");
                    fail("publication", format_args!("broker {} gives {name} {reason}", broker.id));
                }
            }
        }
    }
}

async fn ask(broker: &Broker) -> Option<MetadataResponse> {
    let call = async {
        let stream = Frames::new(control::connect(broker.address()).await.ok()?);
        let request = MetadataRequest::default().with_topics(None);
        Connection::new(stream, "checker").call(12, &request).await.ok()
    };
    control::timeout(Duration::from_millis(200), call).await.ok()?
}
