//! The ZooKeeper store by itself.

use std::rc::Rc;
use std::sync::Arc;

use kring::store::{
    ClusterStore, Connector, ExpectedCluster, Fence, Member, StoreError, WriteOutcome,
};
use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_config::Config;
use kring_rules::metadata::{
    AclEntry, BalancingChange, Batch, Broker, Change, Endpoint, Image, Operation, Origin,
    Overrides, PartitionState, PatternType, Permission, QuotaEntity, QuotaKind, QuotaName,
    Resource, ResourcePattern, ResourceType, Round, Run, SecurityChange, Step,
};
use kring_wire::ids::{BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, ProducerId, TopicId};
use serde_json::json;
use uuid::Uuid;

use super::tree::{Tree, block_on};
use crate::harness::ZooKeeper;

const REPLICAS: [BrokerId; 3] = [BrokerId(1001), BrokerId(1002), BrokerId(1003)];

async fn open(zookeeper_connect: &str) -> Rc<dyn ClusterStore> {
    let mut config = Config::default();
    config.zookeeper_connect = Some(zookeeper_connect.into());
    config.zookeeper_session_timeout_ms = 120_000;
    config.zookeeper_connection_timeout_ms = 120_000;
    let connector = Connector { config: Arc::new(config), directories: Vec::new(), quorum: None };
    connector.open(ExpectedCluster::Any).await.unwrap()
}

fn member() -> Member {
    let link = Endpoint { listener: "PLAINTEXT".into(), host: "127.0.0.1".into(), port: 1 };
    let (id, incarnation) = (REPLICAS[0], Uuid::new_v4());
    Member {
        id,
        incarnation,
        directories: vec![],
        endpoints: vec![],
        protocols: [].into(),
        link: Some(link),
        rack: None,
    }
}

async fn elect(store: &dyn ClusterStore) -> (Fence, Arc<Image>) {
    let (controller, _) = store.controller().await.unwrap();
    let fence = store.campaign(controller, &member()).await.unwrap().unwrap();
    let image = Arc::new(store.load(&fence).await.unwrap());
    (fence, image)
}

/// Writes one batch, and drops its changes from the list.
async fn write_one(
    store: &dyn ClusterStore,
    fence: &Fence,
    image: &mut Arc<Image>,
    changes: &mut Vec<Change>,
) {
    let batch = Batch::cut(image, changes, store.batch_bytes());
    let outcome = store.write(fence, &batch).await;
    assert!(matches!(outcome, WriteOutcome::Stored), "{outcome:?}");
    changes.drain(..batch.changes.len());
    *image = batch.after;
}

async fn write_all(
    store: &dyn ClusterStore,
    fence: &Fence,
    image: &mut Arc<Image>,
    mut changes: Vec<Change>,
) {
    while !changes.is_empty() {
        write_one(store, fence, image, &mut changes).await;
    }
}

fn first_state() -> PartitionState {
    PartitionState {
        leader: Some(REPLICAS[0]),
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
        ..PartitionState::unborn(REPLICAS.into())
    }
}

fn creation(id: TopicId, name: &str, partitions: i32) -> Vec<Change> {
    let replicas = vec![REPLICAS.into(); partitions as usize];
    let topic =
        Change::CreateTopic { id, name: name.into(), overrides: Overrides::new(), replicas };
    let state =
        |index| Change::Partition { id: PartitionId { topic: id, index }, state: first_state() };
    [topic].into_iter().chain((0..partitions).map(state)).collect()
}

#[test]
fn the_next_controller_loads_every_kind_of_change_from_kafkas_nodes() {
    let (connect, topic) = (ZooKeeper::shared_chroot(), TopicId::random());
    let overrides = Overrides::from([("key".into(), "a \"quoted\"\n value".into())]);
    let settings = |resource| Change::Overrides {
        resource,
        overrides: overrides.clone(),
        origin: Origin::Client,
    };
    let moving = PartitionState {
        adding: vec![REPLICAS[0]],
        removing: vec![REPLICAS[2]],
        leader: None,
        isr: vec![],
        eligible: vec![REPLICAS[1]],
        last_known: vec![REPLICAS[2]],
        offline: vec![REPLICAS[0]],
        ..first_state()
    };
    let later = vec![
        Change::Broker { id: REPLICAS[0], broker: Broker { fenced: true, ..Broker::default() } },
        Change::AddPartitions { topic, replicas: vec![REPLICAS.into()] },
        Change::Partition { id: PartitionId { topic, index: 1 }, state: moving },
        Change::ProducerIds { broker: REPLICAS[0], first: ProducerId(0), next: ProducerId(1000) },
        settings(Resource::Topic(topic)),
        settings(Resource::Broker(REPLICAS[1])),
        settings(Resource::DefaultBroker),
    ];
    let partition = PartitionId { topic, index: 0 };
    let (from, to) = (REPLICAS.into(), vec![REPLICAS[1]]);
    let step = Step { partition, from, to, size_bytes: 1, bytes_in_per_sec: 2 };
    let round = Round { run: topic.0, ended_ms: 3, bytes: 4, partitions: vec![partition] };
    let page = |length| BalancingChange::AddPage(vec![step.clone(); length].into());
    let plan = |changes: Vec<_>| changes.into_iter().map(Change::Balancing).collect();
    let next_plan = plan(vec![
        BalancingChange::CutPages(0),
        page(4),
        page(5),
        BalancingChange::Run(Run { active: vec![step.clone()], ..Run::default() }.into()),
        BalancingChange::Rounds([round].into()),
    ]);
    block_on(async {
        let store = open(&connect).await;
        let (fence, mut image) = elect(&*store).await;
        write_all(&*store, &fence, &mut image, creation(topic, "t", 2)).await;
        write_all(&*store, &fence, &mut image, later).await;
        write_all(&*store, &fence, &mut image, plan((1..=3).map(page).collect())).await;
        write_all(&*store, &fence, &mut image, next_plan).await;
        let id = REPLICAS[1];
        for change in [Change::Broker { id, broker: Broker::default() }, Change::Unregister { id }]
        {
            write_all(&*store, &fence, &mut image, vec![change]).await;
        }
        assert_eq!(elect(&*store).await.1, image);
    });

    let tree = Tree::at(&connect);
    let assignment = tree.json("/brokers/topics/t");
    assert_eq!(assignment["partitions"]["2"], json!([1001, 1002, 1003]));
    assert_eq!(assignment["adding_replicas"], json!({"1": [1001]}));
    let state = tree.json("/brokers/topics/t/partitions/0/state");
    assert_eq!((&state["leader"], &state["controller_epoch"]), (&json!(1001), &json!(1)));
    assert_eq!(tree.json("/config/brokers/<default>"), json!({"version": 1, "config": overrides}));
    assert_eq!(tree.json("/latest_producer_id_block")["block_end"], "999");
}

fn rules(pattern_type: PatternType, name: &str, count: usize) -> Change {
    let entry = |user| AclEntry {
        principal: format!("User:{user}").into(),
        host: "*".into(),
        operation: Operation::ClusterAction,
        permission: Permission::Deny,
    };
    let (resource_type, name) = (ResourceType::TransactionalId, name.into());
    let pattern = ResourcePattern { resource_type, pattern_type, name };
    Change::Security(SecurityChange::Acls { pattern, entries: (0..count).map(entry).collect() })
}

fn credential(user: &str, iterations: Option<u32>) -> Change {
    let mechanism = ScramMechanism::Sha256;
    let of =
        |count| (mechanism, ScramCredential::from_salted_password(mechanism, b"s", count, b"p"));
    let credentials = iterations.map(of).into_iter().collect();
    Change::Security(SecurityChange::Credentials { user: user.into(), credentials })
}

/// An empty name is the default.
fn quota(user: Option<&str>, client_id: Option<&str>, limit: Option<f64>) -> Change {
    let part = |name: &str| match name {
        "" => QuotaName::Default,
        name => QuotaName::Named(name.into()),
    };
    let entity = QuotaEntity { user: user.map(part), client_id: client_id.map(part) };
    let limits = limit.map(|limit| (QuotaKind::Produce, limit)).into_iter().collect();
    Change::Security(SecurityChange::Quotas { entity, limits })
}

#[test]
fn rules_users_and_quotas_of_any_name_are_in_kafkas_nodes_and_leave_none_behind() {
    let (connect, long) = (ZooKeeper::shared_chroot(), "é".repeat(250));
    let mut names = Vec::from(["a/b", "..", "*", "<default>", "\0"].map(String::from));
    names.extend((0..200).map(|number| format!("{long}{number}")));
    let changes = |is_set: bool| {
        let (count, limit) = (usize::from(is_set), is_set.then_some(1024.0));
        let of_name = |name: &String| {
            [
                rules(PatternType::Literal, name, count),
                rules(PatternType::Prefixed, name, 2 * count),
                credential(name, is_set.then_some(4096)),
                quota(Some(name), Some(name), limit),
                quota(Some(""), Some(name), limit),
                quota(None, Some(name), limit),
            ]
        };
        let large = ["x", "y"].map(|name| rules(PatternType::Literal, name, 7000 * count));
        let few = [quota(Some("a/b"), None, limit), quota(None, Some(""), limit)];
        names.iter().flat_map(of_name).chain(large).chain(few).collect()
    };
    let store_and_load = |changes| {
        block_on(async {
            let store = open(&connect).await;
            let (fence, mut image) = elect(&*store).await;
            write_all(&*store, &fence, &mut image, changes).await;
            assert!(elect(&*store).await.1 == image);
            image
        })
    };
    let tree = Tree::at(&connect);
    store_and_load(Vec::new());
    // As in a tree that an earlier version made.
    for folder in ["/config/users", "/config/clients", "/kafka-acl/TransactionalId"] {
        tree.delete(folder);
    }

    store_and_load(changes(true));
    let acl = json!({
        "principal": "User:0", "host": "*", "operation": "ClusterAction", "permissionType": "Deny",
    });
    assert_eq!(tree.json("/kafka-acl/TransactionalId/*"), json!({"version": 1, "acls": [acl]}));
    assert_eq!(tree.json("/kafka-acl-extended/prefixed/TransactionalId/a%2Fb")["acls"][0], acl);
    let user = &tree.json("/config/users/a%2Fb")["config"];
    assert!(user["SCRAM-SHA-256"].as_str().unwrap().starts_with("salt=cw==,stored_key="));
    for path in ["users/a%2Fb", "users/<default>/clients/%2E%2E", "clients/<default>"] {
        assert_eq!(tree.json(&format!("/config/{path}"))["config"]["producer_byte_rate"], "1024");
    }

    tree.put("/config/users/a%2Fb/note", "");
    tree.put("/config/clients/spoilt", "{");
    let image = store_and_load(changes(false));
    assert_eq!((image.acls.len(), image.credentials.users().len(), image.quotas.len()), (0, 0, 0));
    assert_eq!(tree.versions("/config/users").len(), 3);
    assert_eq!(tree.versions("/kafka-acl/TransactionalId").len(), 1);
}

#[test]
fn a_topic_too_large_for_one_write_is_resumed_deleted_and_made_again() {
    let (connect, name) = (ZooKeeper::shared_chroot(), "n".repeat(249));
    let (old, new) = (TopicId::random(), TopicId::random());
    block_on(async {
        let store = open(&connect).await;
        let (fence, mut image) = elect(&*store).await;
        let mut changes = creation(old, &name, 2000);
        write_one(&*store, &fence, &mut image, &mut changes).await;

        let (fence, mut loaded) = elect(&*store).await;
        assert_eq!(loaded, image);
        assert!(loaded.topics[&old].partitions[1999].is_unborn());
        write_all(&*store, &fence, &mut loaded, changes).await;
        assert_eq!(*store.load(&fence).await.as_ref().unwrap(), *loaded);

        let again = [vec![Change::DeleteTopic { id: old }], creation(new, &name, 1)].concat();
        write_all(&*store, &fence, &mut loaded, again).await;
        assert_eq!(elect(&*store).await.1, loaded);
    });
    assert_eq!(Tree::at(&connect).versions("/brokers/topics").len(), 5);
}

#[test]
fn a_deposed_controller_changes_and_loads_nothing() {
    block_on(async {
        let store = open(&ZooKeeper::shared_chroot()).await;
        let (old, image) = elect(&*store).await;
        let (new, _) = elect(&*store).await;

        let batch = Batch::cut(&image, &creation(TopicId::random(), "t", 1), usize::MAX);
        assert!(matches!(
            store.write(&old, &batch).await,
            WriteOutcome::Failed(StoreError::Deposed)
        ));
        assert!(matches!(store.raise_fence(&old).await, Err(StoreError::Deposed)));
        assert!(matches!(store.read_sequence(&old).await, Err(StoreError::Deposed)));
        assert!(matches!(store.load(&old).await, Err(StoreError::Deposed)));
        assert_eq!(store.load(&new).await.unwrap(), *image);
    });
}

#[test]
fn of_two_brokers_that_saw_the_same_controller_or_claim_one_wins() {
    block_on(async {
        let store = open(&ZooKeeper::shared_chroot()).await;
        let (controller, _) = store.controller().await.unwrap();
        assert!(store.campaign(controller, &member()).await.unwrap().is_some());
        assert!(store.campaign(controller, &member()).await.unwrap().is_none());

        for _ in 0..2 {
            let (first, second) = (member(), member());
            let seen = store.read_claim(first.id).await.unwrap();
            store.register(&seen, &first).await.unwrap();
            store.register(&seen, &second).await.unwrap();
            let owner = store.read_claim(first.id).await.unwrap().owner.unwrap();
            assert_eq!(owner.incarnation, Some(first.incarnation));
        }
    });
}
