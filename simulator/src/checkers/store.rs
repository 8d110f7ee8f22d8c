//! Checks each write that the store commits, and what brokers tell of it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kring::link::Frames;
use kring::store::quorum::Command;
use kring::store::zookeeper::model::{Committed, OperationKind};
use kring_client::Connection;
use kring_rules::metadata::{Image, PartitionState};
use kring_runtime::{control, simulation};
use kring_wire::ids::{BrokerId, TopicId};
use serde::Deserialize;

use super::replicas;
use crate::cluster::Cluster;
use crate::node::Node;
use crate::store::Store;
use crate::{fail, sleep_ms};

/// A partition, by the documented fields of its node in ZooKeeper.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct State {
    leader: i32,
    leader_epoch: i32,
    partition_epoch: i32,
    pub isr: Vec<i32>,
    pub eligible: Vec<i32>,
}

/// By `<topic>-<index>`.
pub type States = Rc<RefCell<BTreeMap<String, State>>>;

pub fn watch(cluster: &Rc<Cluster>) -> States {
    let known = partitions_of(&cluster.image());
    let states: States = Rc::new(RefCell::new(
        known.clone().into_iter().map(|((name, _), it)| (name, it)).collect(),
    ));
    let (observed, stored) = (Rc::clone(cluster), Rc::clone(&states));
    match &cluster.store {
        Store::ZooKeeper(ensemble, _) => {
            ensemble.observe(move |committed| check_nodes(&observed, &stored, committed))
        }
        Store::Quorum(quorum) => {
            let known = RefCell::new(known);
            quorum.observe(move |command, state| {
                let Command::Write { epoch, .. } = command else { return };
                let former = known.replace(partitions_of(&state.image));
                check_changes(&observed, &stored, epoch.0, [&former, &known.borrow()]);
            });
        }
    }
    states
}

/// The topic's id tells a partition from an earlier one with its name.
type Partitions = BTreeMap<(String, TopicId), State>;

fn partitions_of(image: &Image) -> Partitions {
    let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let state = |it: &PartitionState| State {
        leader: it.leader.map_or(-1, |leader| leader.0),
        leader_epoch: it.leader_epoch.0,
        partition_epoch: it.partition_epoch.0,
        isr: numbers(&it.isr),
        eligible: numbers(&it.eligible),
    };
    let born = image.partitions().filter(|(_, partition)| !partition.is_unborn());
    born.map(|(id, it)| {
        ((format!("{}-{}", image.topics[&id.topic].name, id.index), id.topic), state(it))
    })
    .collect()
}

fn check_changes(
    cluster: &Cluster,
    states: &States,
    writer: i32,
    [former, latest]: [&Partitions; 2],
) {
    if cluster.is_store_restored.get() {
        return;
    }
    for (name, _) in former.keys().filter(|key| !latest.contains_key(key)) {
        states.borrow_mut().remove(name);
    }
    for (key, state) in latest.iter().filter(|&(key, state)| former.get(key) != Some(state)) {
        check(cluster, states, &key.0, state, writer);
    }
}

fn partition_at(path: &str) -> Option<String> {
    let partition = path.strip_prefix("/brokers/topics/")?.strip_suffix("/state")?;
    Some(partition.replace("/partitions/", "-"))
}

fn check_nodes(cluster: &Cluster, states: &States, committed: &Committed) {
    #[derive(Deserialize)]
    struct Stored {
        controller_epoch: i32,
        #[serde(flatten)]
        state: State,
    }
    for operation in committed.operations.iter().filter(|_| !cluster.is_store_restored.get()) {
        let Some(name) = partition_at(&operation.path) else { continue };
        if operation.kind == OperationKind::Delete {
            states.borrow_mut().remove(&name);
            continue;
        }
        let Stored { controller_epoch, state } = serde_json::from_slice(&operation.data)
            .expect("a state node has its documented fields");
        check(cluster, states, &name, &state, controller_epoch);
    }
}

fn check(cluster: &Cluster, states: &States, name: &str, state: &State, writer: i32) {
    simulation::trace(format_args!("controller epoch {writer} stores {name}: {state:?}"));
    deposition(cluster, name, writer);
    replicas::completeness(cluster, name, state);
    if let Some(former) = states.borrow_mut().insert(name.into(), state.clone()) {
        leadership(name, &former, state);
    }
}

/// No write of a deposed controller is stored.
fn deposition(cluster: &Cluster, name: &str, writer: i32) {
    let (_, epoch) = cluster.store.election();
    if epoch != writer {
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
        let is_comparable = |name: &str| {
            name != "scratch" && broker.starts.get() == run.1 && !cluster.is_store_restored.get()
        };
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

async fn ask(broker: &Node) -> Option<MetadataResponse> {
    let call = async {
        let stream = Frames::new(control::connect(broker.address()).await.ok()?);
        let request = MetadataRequest::default().with_topics(None);
        Connection::new(stream, "checker").call(12, &request).await.ok()
    };
    control::timeout(Duration::from_millis(200), call).await.ok()?
}
