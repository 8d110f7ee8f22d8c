//! What a broker's keys do when they change while it runs.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, InvalidTxnState};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::steps::{BROKER, GROUP, Settings};
use crate::authentication::PLAIN_MODULE;
use crate::authentication::certificates::Authority;
use crate::conformance::steps::{appended, only_answer};
use crate::harness::{Batch, Broker, Connection, Port, Record, eventually, now_ms};
use crate::transactions::producer::Producer;

fn start(settings: &[&str]) -> (Broker, Settings) {
    let broker = Broker::start(settings);
    let own = Settings::of_broker(&broker.client());
    (broker, own)
}

#[test]
fn a_key_without_effect_is_stored_and_the_log_says_so_also_after_a_restart() {
    let (mut broker, mut own) = start(&[]);
    Settings::of(&broker.client(), BROKER, "")
        .set(&["num.replica.fetchers=4", "log.preallocate=true"]);
    own.set(&["num.io.threads=64", "listener.name.plaintext.ssl.key.password=hunter2"]);
    for _ in 0..2 {
        for key in ["num.io.threads", "num.replica.fetchers", "log.preallocate", "ssl.key.password"]
        {
            eventually(key, || broker.log().contains(&format!("{key} has no effect. ")));
        }
        assert!(!broker.log().contains("hunter2"));
        broker.restart();
    }
    let mut own = Settings::of_broker(&broker.client());
    own.wait_for("num.io.threads", "64/2 num.io.threads=64/2 num.io.threads=8/5");
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_reason() {
    let (broker, mut own) = start(&[]);
    let cases = [
        ("listeners=PLAINTEXT://127.0.0.1:1", "listeners changes only with a restart"),
        ("config.providers=file", "config.providers changes only with a restart"),
        ("ssl.provider=BC", "TLS is rustls"),
        ("compression.lz4.level=1", "only LZ4's fast compressor"),
        ("listener.name.plaintext.max.connections=5", "a limit for one listener"),
        ("listener.name.other.ssl.keystore.type=PEM", "which is no listener's name"),
        ("listener.name.plaintext.ssl.keystore.location=/", "must name a regular file"),
        ("max.connections=0", "would lock every client out"),
    ];
    for (change, reason) in cases {
        let (error, message) = own.alter(&[change]).unwrap_err();
        assert!(error == InvalidRequest && message.contains(reason), "{change}: {message}");
    }
    let mut group = Settings::of(&broker.client(), GROUP, "g");
    for change in ["topic.name=dlq.g", "copy.record.enable=true"] {
        let (error, message) =
            group.alter(&[&format!("errors.deadletterqueue.{change}")]).unwrap_err();
        assert!(error == InvalidConfig && message.ends_with("no dead-letter queues."), "{message}");
    }
    group.set(&["streams.num.standby.replicas=1"]);
    eventually("it warns", || {
        broker.log().contains("streams.num.standby.replicas=1 has no effect")
    });
}

#[test]
fn limits_on_connections_hold_for_the_next_one() {
    let (broker, mut own) = start(&[]);
    let admits = || broker.connect().try_metadata(&[]).is_ok();
    let limits = [
        ("max.connections", "1"),
        ("max.connections.per.ip", "1"),
        ("max.connections.per.ip.overrides", "127.0.0.1:1"),
    ];
    for (key, value) in limits {
        own.set(&[&format!("{key}={value}")]);
        assert!(!admits(), "{key}");
        own.set(&[key]);
        assert!(admits(), "{key}");
    }
    own.set(&["max.connections.per.ip.overrides=localhost:1"]);
    eventually("the name is looked up", || !admits());
    own.set(&["max.connections.per.ip.overrides", "max.connection.creation.rate=2"]);
    let began = std::time::Instant::now();
    assert!((0..3).all(|_| admits()));
    assert!(began.elapsed().as_millis() >= 500, "the third has not waited for its turn");
}

#[test]
fn compaction_follows_a_new_rest_and_a_new_buffer() {
    let (broker, mut own) = start(&["log.cleaner.backoff.ms=3600000"]);
    let settings = ["cleanup.policy=compact", "segment.bytes=100", "min.cleanable.dirty.ratio=0"];
    let (client, keyed) = (broker.client(), |value| Batch::new([Record::new(value).keyed("k")]));
    let topic = client.new_topic(1, &settings);
    ["a", "b", "c"].into_iter().for_each(|value| _ = client.produce(&topic, 0, &keyed(value)));
    assert_eq!(client.values(&topic, 0), ["a", "b", "c"]);
    own.set(&["log.cleaner.backoff.ms=10", "log.cleaner.dedupe.buffer.size=2000000"]);
    eventually("it is compacted", || client.values(&topic, 0)[0] != "a");
    assert_eq!(own.describe("log.cleaner.dedupe.buffer.size").unwrap().value.unwrap(), *"2000000");
}

#[test]
fn producers_are_forgotten_and_verified_as_the_new_values_say() {
    let (broker, mut own) = start(&["producer.id.expiration.check.interval.ms=10"]);
    let topic = broker.client().new_topic(2, &[]);
    let batch = Batch::new([Record::new("a").at(now_ms())]).by(1, 0, 0);
    let offset = || {
        let reply = broker.connect().call(11, &topic.produce_request(0, batch.encode()));
        appended(&only_answer(reply))
    };
    assert_eq!([offset(), offset()], [Ok(0); 2]);
    own.set(&["producer.id.expiration.ms=1"]);
    eventually("the same batch is new", || offset() == Ok(1));

    let producer = Producer::start(&broker.client());
    let write = || producer.produce(10, (&topic, 1), 0, Batch::of(["not added"]));
    assert_eq!(write(), Err(InvalidTxnState));
    own.set(&["transaction.partition.verification.enable=false"]);
    assert_eq!(write(), Ok(0));
}

#[test]
fn a_listener_gets_new_users_also_from_a_provider() {
    let (port, files) = (Port::reserve(), Authority::new());
    let users = |entry: &str| {
        format!("listener.name.sasl_plaintext.plain.sasl.jaas.config={PLAIN_MODULE} {entry};")
    };
    let (mut broker, mut own) = start(&[
        &format!("listeners={{listeners}},SASL_PLAINTEXT://{}", port.address()),
        "sasl.enabled.mechanisms=PLAIN",
        "config.providers=file",
        "config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider",
        &users("user_ann=\"first\""),
    ]);
    let admits = |password: &str| {
        let mut connection = Connection::open(&port.address());
        connection.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
        let login = SaslAuthenticateRequest::default();
        connection.call(1, &login.with_auth_bytes(format!("\0ann\0{password}").into())).error_code
            == 0
    };
    let secrets = files.file("secrets", "ann=hunter2");
    own.set(&[&users(&format!("user_ann=\"${{file:{secrets}:ann}}\""))]);
    assert_eq!([admits("first"), admits("hunter2")], [false, true]);
    let (_, message) = own.alter(&[&users("user_ann=\"hunter3\" hunter4")]).unwrap_err();
    assert!(!(message + &broker.log()).contains("hunter"));
    let (_, message) = own.alter(&[&users("user_ann=\"${file:/dev/null:ann}\"")]).unwrap_err();
    assert!(message.ends_with("that is no regular file"), "{message}");
    broker.restart();
    assert_eq!([admits("first"), admits("hunter2")], [false, true]);
}

#[test]
fn a_certificate_gets_another_subject_only_with_leave() {
    let (port, authority) = (Port::reserve(), Authority::new());
    let mut settings = authority.settings("broker");
    settings.push(format!("listeners={{listeners}},SSL://{}", port.address()));
    let (_broker, mut own) = start(&Vec::from_iter(settings.iter().map(String::as_str)));
    let keys = format!("listener.name.ssl.ssl.keystore.location={}", authority.identity("other"));
    let (_, message) = own.alter(&[&keys]).unwrap_err();
    assert!(message.ends_with("which needs ssl.allow.dn.changes=true."), "{message}");
    own.set(&[&keys, "listener.name.ssl.ssl.allow.dn.changes=true"]);
}

#[cfg(feature = "peers")]
#[test]
fn a_client_on_the_brokers_listener_gets_no_further_with_a_login_from_before_the_first_image() {
    use std::net::TcpStream;

    use kafka_protocol::messages::ApiVersionsRequest;

    use crate::authentication::tls::connect;
    use crate::harness::Cluster;

    let (port, authority) = (Port::reserve(), Authority::new());
    let mut cluster = Cluster::start(0, &[]);
    let broker = cluster.add_broker();
    broker.set(&format!("listeners={{listeners}},SSL://{}", port.address()));
    broker.set("listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL");
    broker.set("inter.broker.listener.name=SSL");
    authority.settings("broker").iter().for_each(|setting| broker.set(setting));
    broker.restart();
    Settings::of(&broker.client(), BROKER, "0")
        .set(&["listener.name.ssl.ssl.client.auth=required"]);
    broker.stop();
    broker.spawn();
    let began = std::time::Instant::now();
    while TcpStream::connect(port.address()).is_err() {
        assert!(began.elapsed() < crate::harness::PATIENCE, "it never listens");
    }
    let mut early = connect(&authority, &port, "");
    assert!(early.call_blocking(0, &ApiVersionsRequest::default()).is_err());
}

#[cfg(feature = "peers")]
#[test]
fn brokers_call_each_other_with_their_new_stores() {
    use std::fs;

    use crate::harness::Cluster;

    let (ports, old, new) = ([(); 2].map(|()| Port::reserve()), Authority::new(), Authority::new());
    let mut cluster = Cluster::start(0, &[]);
    for port in &ports {
        let broker = cluster.add_broker();
        broker.set(&format!("listeners={{listeners}},SSL://{}", port.address()));
        broker
            .set("listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL");
        broker.set("inter.broker.listener.name=SSL");
        broker.set("ssl.client.auth=required");
        old.settings("broker").iter().for_each(|setting| broker.set(setting));
        broker.restart();
    }
    let mut first = Settings::of(&cluster.broker(0).client(), BROKER, "0");
    let mut misplaced = Settings::of(&cluster.broker(0).client(), BROKER, "1");
    let keys = format!("listener.name.ssl.ssl.keystore.location={}", old.identity("broker"));
    assert!(misplaced.alter(&[&keys]).unwrap_err().1.starts_with("Only broker 1 itself"));

    fs::copy(new.identity("broker"), old.identity("broker")).unwrap();
    assert!(first.alter(&[&keys]).unwrap_err().1.contains("would not let brokers connect"));
    fs::copy(new.certificate(), old.certificate()).unwrap();
    first.set(&[&keys]);
    cluster.broker(1).restart();
    let client = cluster.client();
    eventually("both are listed", || client.brokers().len() == 2);
    let topic = client.create_topic("both-ways", 2, 2, &["min.insync.replicas=2"]);
    for partition in 0..2 {
        assert_eq!(client.produce(&topic, partition, &Batch::of(["a"])), 0);
    }
}
