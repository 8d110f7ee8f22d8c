//! Digest authentication, and the ACLs of the tree.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::PolicyViolation;
use zookeeper_client::{Client, Error, Permission};

use super::refusal_of;
use super::tree::{Tree, block_on};
use crate::conformance::steps::{BROKER_RESOURCE, describe_request};
use crate::harness::{Broker, Cluster, eventually_ok};
use crate::tenants::wire::{upsert, upsertion};

const SECURED: [&str; 3] = [
    "zookeeper.set.acl=true",
    "kring.zookeeper.digest.user=kring",
    "kring.zookeeper.digest.password=hunter2",
];

/// What ZooKeeper lets everybody do with each node.
fn public_rights(zookeeper_connect: &str) -> BTreeMap<String, Permission> {
    let walk = async || {
        let connector = Client::connector().with_auth("digest", b"kring:hunter2");
        let client = connector.connect(zookeeper_connect).await?;
        let (mut rights, mut pending) = (BTreeMap::new(), vec!["/".to_owned()]);
        while let Some(path) = pending.pop() {
            let (children, parent) =
                (client.list_children(&path).await?, path.trim_end_matches('/'));
            pending.extend(children.iter().map(|child| format!("{parent}/{child}")));
            let (acls, _) = client.get_acl(&path).await?;
            let public = acls.iter().find(|acl| acl.scheme() == "world");
            rights.insert(path, public.map_or(Permission::NONE, |acl| acl.permission()));
        }
        Ok::<_, Error>(rights)
    };
    eventually_ok("ZooKeeper answers", || block_on(walk()))
}

#[track_caller]
fn assert_secured(cluster: &Cluster, user: &str) {
    cluster.client().new_topic(1, &[]);
    assert_eq!(upsert(&cluster.client(), upsertion(user, 1, 4096)), None);
    let rights = public_rights(&cluster.zookeeper_connect);
    assert!(rights.contains_key(&format!("/config/users/{user}")), "{rights:?}");
    let secrets = ["/config/users", "/config/brokers", "/kring/secret", "/kring/first_users"];
    for (path, public) in rights {
        let expected = match path.as_str() {
            "/consumers" => Permission::ALL,
            _ if secrets.iter().any(|secret| path.contains(secret)) => Permission::NONE,
            _ => Permission::READ,
        };
        assert_eq!(public, expected, "{path}");
    }
}

#[test]
fn a_new_tree_is_secured_and_only_its_password_starts_a_broker() {
    let mut cluster = Cluster::on_zookeeper(1, &SECURED);
    assert_secured(&cluster, "alice");
    let broker = &cluster.brokers[0];
    let settings = broker.connect().call(4, &describe_request(BROKER_RESOURCE, "0", None));
    let shown = format!("{settings:?}{}", broker.log());
    assert!(shown.contains("kring.zookeeper.digest.password") && !shown.contains("hunter2"));

    let connect = format!("zookeeper.connect={}", cluster.zookeeper_connect);
    let mistaken = cluster.add_broker();
    mistaken.set("kring.zookeeper.digest.password=hunter3");
    for broker in [&*mistaken, &Broker::new(&["broker.id=1", &connect])] {
        let refusal = refusal_of(broker);
        assert!(refusal.contains("is secured") && !refusal.contains("hunter"), "{refusal}");
    }
}

#[test]
fn an_open_tree_is_secured_at_the_start_and_stays_so() {
    let mut cluster = Cluster::on_zookeeper(1, &["zookeeper.set.acl=false"]);
    cluster.client().new_topic(2, &[]);
    assert_eq!(upsert(&cluster.client(), upsertion("alice", 2, 4096)), None);

    SECURED.iter().for_each(|setting| cluster.brokers[0].set(setting));
    cluster.brokers[0].restart();
    assert_secured(&cluster, "bob");

    cluster.brokers[0].set("zookeeper.set.acl=false");
    cluster.brokers[0].restart();
    assert_secured(&cluster, "carol");
}

#[test]
fn scram_or_an_authorizer_on_an_open_tree_needs_the_operators_word() {
    let authorizer =
        ["authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"];
    let scram = [
        "listeners={listeners},SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
    ];
    for settings in [&authorizer[..], &scram] {
        let mut cluster = Cluster::on_zookeeper(0, settings);
        let refused = cluster.add_broker().program().finish();
        let refusal = refused.stderr;
        assert_eq!(refused.status.code(), Some(2), "{refusal}");
        assert!(
            SECURED.iter().all(|it| refusal.contains(it.split('=').next().unwrap())),
            "{refusal}"
        );
        assert_eq!(Tree::at(&cluster.zookeeper_connect).get("/kring"), None);

        cluster.brokers[0].set("zookeeper.set.acl=false");
        cluster.brokers[0].restart();
    }
}

#[test]
fn a_credential_neither_enters_an_open_tree_nor_stays_there_unnoticed() {
    let mut cluster = Cluster::on_zookeeper(1, &[]);
    assert_eq!(upsert(&cluster.client(), upsertion("alice", 1, 4096)), Some(PolicyViolation));
    assert_eq!(Tree::at(&cluster.zookeeper_connect).get("/config/users/alice"), None);

    cluster.brokers[0].set("zookeeper.set.acl=false");
    cluster.brokers[0].restart();
    assert_eq!(upsert(&cluster.client(), upsertion("alice", 1, 4096)), None);
    let refusal = refusal_of(cluster.add_broker());
    assert!(
        refusal.contains("holds SCRAM credentials") && refusal.contains(SECURED[0]),
        "{refusal}"
    );
}
