//! Listeners, ZooKeeper, and files written for KRaft.

use super::*;
use crate::address::host_name;

const KRAFT: &str = "process.roles=broker,controller\nnode.id=1\n\
                     listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
                     controller.listener.names=controller\n";

fn spelled(listeners: &[Listener]) -> Vec<String> {
    listeners.iter().map(Listener::to_string).collect()
}

#[test]
fn only_without_a_file_does_the_broker_keep_to_loopback() {
    let config = Config::default();
    assert_eq!(spelled(&config.listeners), ["PLAINTEXT://127.0.0.1:9092"]);
    assert_eq!(config.advertised_listeners, config.listeners);
    let config = load("");
    assert_eq!(spelled(&config.listeners), ["PLAINTEXT://:9092"]);
    assert_eq!(config.advertised_listeners[0].host, host_name());
}

#[test]
fn every_listener_is_advertised_in_its_place() {
    let config = load(
        "listeners=a://[::1]:0, B://0.0.0.0:0,C://:7\nadvertised.listeners=C://c.example:0\n\
         listener.security.protocol.map=A:PLAINTEXT,b:plaintext,C:PLAINTEXT,UNUSED:SSL",
    );
    assert_eq!((&*config.listeners[0].host, &*config.inter_broker_listener_name), ("::1", "A"));
    let everywhere = format!("B://{}:0", host_name());
    assert_eq!(
        spelled(&config.advertised_listeners),
        ["A://[::1]:0", &everywhere, "C://c.example:7"]
    );
}

#[test]
fn listeners_that_cannot_work_are_refused() {
    let map = "listener.security.protocol.map";
    assert_refused(&[
        ("listeners=localhost:9092", "line 1: listeners must be a list of NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://:65536", "line 1: listeners must be a list of NAME://HOST:PORT"),
        ("listeners=SSL://:1", "line 1: ssl.keystore.location of listener SSL must be set"),
        (
            &format!("listeners=A://:1\n{map}=A:PLAINTEXT,A:SSL"),
            "line 1: listeners has A, which listener.security.protocol.map gives two",
        ),
        (&format!("{map}=PLAINTEXT:SSL"), "line 1: ssl.keystore.location of listener PLAINTEXT"),
        ("listeners=A://:1", "line 1: listeners has A, whose protocol is not known"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "line 1: listeners must name each listener"),
        (
            &format!("listeners=PLAINTEXT://:1,A://a:1\n{map}=A:PLAINTEXT"),
            "line 1: listeners must give each its own port",
        ),
        ("listeners=C://:1\ncontroller.listener.names=C", "line 1: listeners must have a listener"),
        (
            "advertised.listeners=PLAINTEXT://0.0.0.0:1",
            "line 1: advertised.listeners must have hosts",
        ),
        ("advertised.listeners=A://a:1", "line 1: advertised.listeners must keep to the names"),
        ("inter.broker.listener.name=A", "line 1: inter.broker.listener.name must keep to the"),
    ]);
}

#[test]
fn a_combined_node_gives_its_broker_and_its_controller_their_own_listeners() {
    for (quorum, advertised, is_alone) in [
        ("controller.quorum.voters=1@kafka:9094", "kafka:9094", true),
        ("controller.quorum.voters=2@b:1, 1@[::1]:2", "[::1]:2", false),
        (
            "controller.quorum.bootstrap.servers=k:9093\nadvertised.listeners=CONTROLLER://k:9093",
            "k:9093",
            true,
        ),
        (
            "controller.quorum.bootstrap.servers=a:1,k:9093\nadvertised.listeners=CONTROLLER://k:9093",
            "k:9093",
            false,
        ),
    ] {
        let (broker, warnings) = try_load(&format!("{KRAFT}{quorum}"), &[]).unwrap();
        let controller =
            broker.controller().unwrap().with_dynamic(&Overrides::new(), &Overrides::new());
        assert_eq!((broker.store(), broker.names_no_other_controller()), (Store::Quorum, is_alone));
        assert_eq!(spelled(&broker.listeners), ["PLAINTEXT://:9092"]);
        assert_eq!(spelled(&controller.listeners), ["CONTROLLER://:9093"]);
        assert_eq!(
            spelled(&controller.advertised_listeners),
            [format!("CONTROLLER://{advertised}")]
        );
        assert_eq!((broker.offsets_topic_replication_factor, warnings.len()), (3, 0));
        let printed = load(&broker.to_properties()).controller().unwrap();
        assert_eq!(printed.advertised_listeners, controller.advertised_listeners);
    }
}

#[test]
fn a_node_with_one_role_has_only_that_ones_listeners() {
    let voters = "controller.quorum.voters=1@a:9093";
    let controller =
        load(&format!("{KRAFT}{voters}\nprocess.roles=controller\nlisteners=CONTROLLER://:1"));
    assert!(controller.is_controller() && !controller.has_broker());
    assert_eq!(spelled(&controller.listeners), ["CONTROLLER://:1"]);
    let broker = load(&format!(
        "{KRAFT}{voters}\nprocess.roles=broker\nnode.id=2\nlisteners=PLAINTEXT://:1"
    ));
    assert_eq!((broker.store(), broker.controller()), (Store::Quorum, None));
}

#[test]
fn a_single_node_without_a_quorum_or_its_listener_is_standalone_and_zookeeper_wins() {
    for (more, store) in [
        ("", Store::Standalone),
        ("controller.quorum.voters=1@a:9093\nlisteners=PLAINTEXT://:9092", Store::Standalone),
        ("controller.quorum.voters=1@a:9093,2@b:9093\nzookeeper.connect=z:1", Store::ZooKeeper),
    ] {
        let (config, warnings) = try_load(&format!("{KRAFT}{more}"), &[]).unwrap();
        assert_eq!((config.store(), config.controller()), (store, None));
        assert_eq!(spelled(&config.listeners), ["PLAINTEXT://:9092"]);
        assert!(warnings.iter().any(|it| it.starts_with("line 1: process.roles has no effect")));
    }
}

#[test]
fn roles_that_do_not_fit_the_voters_or_the_listeners_are_refused() {
    let with = |more: &str| format!("{KRAFT}controller.quorum.voters=1@a:1,2@b:1\n{more}");
    let sixteen: Vec<_> = (1..=16).map(|id| format!("{id}@a:{id}")).collect();
    let secured = "listeners=SASL_PLAINTEXT://:1,CONTROLLER://:2";
    for (more, part) in [
        ("node.id=3", "line 5: controller.quorum.voters must have this node's id 3"),
        ("node.id=-1", "line 1: process.roles makes this broker part of a cluster"),
        ("process.roles=", "line 5: controller.quorum.voters needs process.roles"),
        ("process.roles=broker", "line 5: controller.quorum.voters must not have this node's id"),
        ("process.roles=broker", "line 4: controller.listener.names must not be among listeners"),
        ("process.roles=controller", "line 3: listeners must not have PLAINTEXT"),
        (
            "process.roles=controller\nzookeeper.connect=z:1",
            "line 6: process.roles makes this node",
        ),
        ("listeners=PLAINTEXT://:1", "line 4: controller.listener.names must be among listeners"),
        ("controller.listener.names=", "line 1: process.roles needs controller.listener.names"),
        ("controller.quorum.voters=\nprocess.roles=broker", "needs controller.quorum.voters or"),
        ("controller.quorum.voters=1@a:1,1@b:1", "line 6: controller.quorum.voters must be a list"),
        (&format!("controller.quorum.voters={}", sixteen.join(",")), "a list of up to 15"),
        (secured, "line 6: listeners has CONTROLLER, whose protocol is not known"),
    ] {
        let message = refusal(&with(more));
        assert!(message.contains(part), "{more:?} gives: {message}");
    }
}

#[test]
fn one_message_has_every_mistake_and_none_that_follows_from_another() {
    let message = refusal(
        "num.partitions=none\nlisteners=SSL://:1,SASL_PLAINTEXT://:2\nlog.dirs=a,a\n\
         group.min.session.timeout.ms=9999999\nremote.log.storage.system.enable=true",
    );
    let lines: Vec<_> =
        message.lines().map(|line| line.split(' ').take(5).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "the settings have 6 mistakes:",
        "  line 1: num.partitions",
        "  line 2: ssl.keystore.location",
        "  line 2: sasl.enabled.mechanisms",
        "  line 3: log.dirs",
        "  line 4: group.min.session.timeout.ms",
        "  line 5: remote.log.storage.system.enable",
    ];
    assert_eq!(lines, expected, "{message}");
    let message =
        refusal("listeners=A:1\nadvertised.listeners=A://a:1\ninter.broker.listener.name=A");
    assert!(message.starts_with("line 1: listeners must be a list") && !message.contains('\n'));
    let flood: String = (0..300).map(|number| format!("ssl.{number}=\n")).collect();
    assert_eq!(refusal(&flood).lines().count(), 102);
}

#[test]
fn a_cluster_needs_an_id_and_a_sound_connect_string() {
    let config =
        load("broker.id=0\nzookeeper.connect=a:1, b ,[::1]:3/x/y/\nzookeeper.session.timeout.ms=7");
    assert_eq!(config.zookeeper_connect.as_deref(), Some("a:1,b:2181,[::1]:3/x/y"));
    assert_eq!(config.zookeeper_connection_timeout_ms, 7);
    assert_refused(&[
        ("zookeeper.connect=a:1", "line 1: zookeeper.connect makes this broker part of a cluster"),
        ("zookeeper.connect=a:1/x,b:1/x", "line 1: zookeeper.connect must be a list of HOST:PORT"),
        ("zookeeper.connect=a:b", "line 1: zookeeper.connect must be a list of HOST:PORT"),
    ]);
}

#[test]
fn standalone_the_internal_topics_have_one_replica_unless_set() {
    let replicas = |text| load(text).offsets_topic_replication_factor;
    assert_eq!(replicas(""), 1);
    assert_eq!(replicas("offsets.topic.replication.factor=2"), 2);
    assert_eq!(replicas("broker.id=0\nzookeeper.connect=a:1"), 3);
}

#[test]
fn a_session_timeout_that_is_set_is_the_only_one() {
    let silence = |more| {
        load(&format!("broker.id=0\nzookeeper.connect=a:1\n{more}")).broker_silence_timeout_ms
    };
    assert_eq!((silence(""), silence("broker.session.timeout.ms=6000")), (1000, 6000));
}
