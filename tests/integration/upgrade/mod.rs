//! What a release has stored opens whole. Each folder of `tests/fixtures` is one release's.

#![cfg(feature = "peers")]

mod fixture;
mod mixed;

use std::path::Path;
use std::{env, fs};

use self::fixture::{Fixture, TOPICS};
use crate::cluster::replicas::wait_for_isr;
use crate::harness::{Batch, Broker, LATEST, Port};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const STOPPED: &str = "standalone-stopped.tar.gz";
const KILLED: &str = "standalone-killed.tar.gz";
const CLUSTER: &str = "cluster.tar.gz";

fn for_each_release(archive: &str, check: impl Fn(&Path)) {
    let releases: Vec<_> = fs::read_dir(FIXTURES).unwrap().flatten().collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| check(&release.path().join(archive)));
}

/// It shows what its release showed, also after a restart in this format, and takes writes.
#[track_caller]
fn assert_opens_whole(fixture: &mut Fixture, expected: &str) {
    for part in ["read_uncommitted", "b'aborted'", "group copier [(", "acl User:ann", "ann sees"] {
        assert!(expected.contains(part), "the fixture lacks {part}");
    }
    for _ in 0..2 {
        fixture.brokers().iter_mut().for_each(Broker::spawn);
        fixture.brokers().iter_mut().for_each(Broker::wait_until_ready);
        assert_eq!(fixture.describe(), expected);
    }
    let client = fixture.brokers()[0].client();
    let topic = client.topic("compressed");
    let end = client.offset(&topic, 0, LATEST);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["new"])), end);
}

#[test]
fn a_standalone_broker_that_was_stopped() {
    for_each_release(STOPPED, |archive| {
        let mut fixture = Fixture::standalone();
        let expected = fixture.unpack(archive);
        assert_opens_whole(&mut fixture, &expected);
    });
}

#[test]
fn a_standalone_broker_that_was_killed_with_and_without_a_reboot() {
    for_each_release(KILLED, |archive| {
        for boot_id in [fixture::BOOT_ID, "another"] {
            let mut fixture = Fixture::standalone();
            fixture.brokers()[0].set_env("KRING_BOOT_ID", boot_id);
            let expected = fixture.unpack(archive);
            assert_opens_whole(&mut fixture, &expected);
        }
    });
}

#[test]
fn a_standalone_broker_whose_file_makes_it_a_quorum_of_one() {
    for_each_release(KILLED, |archive| {
        let (mut fixture, port) = (Fixture::standalone(), Port::reserve());
        let expected = fixture.unpack(archive);
        let broker = &mut fixture.brokers()[0];
        let listeners =
            format!("listeners={},CONTROLLER://{}", broker.setting("listeners"), port.address());
        broker.set(&listeners);
        broker.set("process.roles=broker,controller");
        broker.set("controller.listener.names=CONTROLLER");
        broker.set("listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT");
        broker.set(&format!("controller.quorum.voters=1@{}", port.address()));
        assert_opens_whole(&mut fixture, &expected);
        assert!(fixture.brokers()[0].log_dir().join("metadata.quorum").exists());
    });
}

#[test]
fn a_cluster_whose_tree_is_secured_on_the_way() {
    for_each_release(CLUSTER, |archive| {
        let mut fixture = Fixture::cluster();
        let expected = fixture.unpack(archive);
        for broker in fixture.brokers() {
            broker.set("zookeeper.set.acl=true");
            broker.set("kring.zookeeper.digest.user=kring");
            broker.set("kring.zookeeper.digest.password=secret");
        }
        assert_opens_whole(&mut fixture, &expected);
        let client = fixture.cluster.client();
        for topic in TOPICS.map(|name| client.topic(name)) {
            wait_for_isr(&client, &topic, 0, &[0, 1, 2]);
            fixture.wait_for_equal_replicas(&topic);
        }
    });
}

#[test]
#[ignore = "it writes the fixtures of a release; see docs/testing.md"]
fn record() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let folder = Path::new(FIXTURES).join(variable("KRING_RELEASE"));
    let executable = fs::canonicalize(variable("KRING_RELEASE_BINARY")).unwrap();
    fs::create_dir_all(&folder).unwrap();
    Fixture::standalone().record(&executable, Broker::stop, &folder.join(STOPPED));
    Fixture::standalone().record(&executable, Broker::kill, &folder.join(KILLED));
    Fixture::cluster().record(&executable, Broker::stop, &folder.join(CLUSTER));
}
