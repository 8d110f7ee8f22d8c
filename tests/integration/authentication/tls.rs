//! Who gets through a TLS listener, and what a connection survives.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::ApiVersionsRequest;
use kring_client::{Blocking, Connection};
use kring_config::ClientSecurity;
use rcgen::{BasicConstraints, IsCa};
use rustls::{ClientConnection, StreamOwned};

use super::certificates::Authority;
use crate::harness::{self, Batch, Broker, PATIENCE, Port, eventually, unique};
use crate::settings::steps::Settings;

struct Secured {
    broker: Broker,
    port: Port,
    authority: Authority,
}

type Encrypted = Blocking<StreamOwned<ClientConnection, TcpStream>>;

impl Secured {
    fn start(settings: &[&str]) -> Self {
        let (mut broker, port, authority) =
            (Broker::new(settings), Port::reserve(), Authority::new());
        broker.set(&format!("listeners=PLAINTEXT://{},SSL://{}", broker.address(), port.address()));
        authority.settings("broker").iter().for_each(|setting| broker.set(setting));
        broker.restart();
        Self { broker, port, authority }
    }

    fn connect(&self, setting: &str) -> Connection<Encrypted> {
        connect(&self.authority, &self.port, setting)
    }

    fn admits(&self, setting: &str) -> bool {
        self.connect(setting).call_blocking(0, &ApiVersionsRequest::default()).is_ok()
    }
}

pub fn connect(authority: &Authority, port: &Port, setting: &str) -> Connection<Encrypted> {
    let trust = authority.certificate();
    let settings = format!("security.protocol=SSL\nssl.truststore.location={trust}\n{setting}");
    let file = authority.file(&unique("client"), &settings);
    let (config, host) =
        ClientSecurity::load(file.as_ref()).unwrap().tls("127.0.0.1").unwrap().unwrap();
    let socket = harness::Connection::open(&port.address()).stream;
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let session = ClientConnection::new(Arc::clone(&config), host).unwrap();
    Connection::new(Blocking(StreamOwned::new(session, socket)), "tests")
}

#[test]
fn a_certificate_must_come_from_the_authority_and_fit_a_rule() {
    let (stranger, rules) = (Authority::new(), "ssl.principal.mapping.rules=RULE:CN=(a.*)/$1/");
    for (demand, admits_none) in [("required", false), ("requested", true)] {
        let secured = Secured::start(&[&format!("ssl.client.auth={demand}"), rules]);
        let showing =
            |identity: String| secured.admits(&format!("ssl.keystore.location={identity}"));
        assert!(showing(secured.authority.identity("ann")));
        assert!(!showing(secured.authority.identity("bo")));
        assert!(!showing(stranger.identity("ann")));
        assert_eq!(secured.admits(""), admits_none);
    }
}

#[test]
fn a_trusted_certificate_admits_its_holder_and_signs_only_if_it_is_an_authority() {
    let authority = IsCa::Ca(BasicConstraints::Unconstrained);
    for (mark, signs) in [(IsCa::NoCa, false), (IsCa::ExplicitNoCa, false), (authority, true)] {
        let holder = Authority::marked(mark);
        let trust = format!("listener.name.ssl.ssl.truststore.location={}", holder.certificate());
        let secured = Secured::start(&["ssl.client.auth=required", &trust]);
        let showing = |identity| secured.admits(&format!("ssl.keystore.location={identity}"));
        assert!(showing(holder.own_identity()));
        assert_eq!(showing(holder.identity("admin")), signs);
    }
}

#[test]
fn stored_settings_hold_from_the_first_connection_or_stop_the_start() {
    let (mut secured, users) = (Secured::start(&[]), Authority::new());
    let (keys, trust) = (secured.authority.file("new.pem", ""), users.certificate());
    fs::copy(secured.authority.identity("broker"), &keys).unwrap();
    Settings::of_broker(&secured.broker.client()).set(&[
        "listener.name.ssl.ssl.client.auth=required",
        &format!("listener.name.ssl.ssl.keystore.location={keys}"),
        &format!("listener.name.ssl.ssl.truststore.location={trust}"),
    ]);
    let ann = format!("ssl.keystore.location={}", users.identity("ann"));

    fs::remove_file(&keys).unwrap();
    secured.broker.kill();
    secured.broker.spawn();
    let began = Instant::now();
    while TcpStream::connect(secured.port.address()).is_err() {
        assert!(began.elapsed() < PATIENCE, "it never listens");
    }
    assert_eq!([secured.admits(""), secured.admits(&ann)], [false, true]);
    eventually("it tells", || secured.broker.log().contains("the key stores of the start"));

    secured.broker.kill();
    fs::remove_file(&trust).unwrap();
    secured.broker.spawn();
    assert!(!secured.broker.process().wait().success());
    assert!(secured.broker.log().contains(&format!("names {trust}, which cannot be read")));
}

#[test]
fn only_what_is_enabled_is_spoken() {
    let secured = Secured::start(&["ssl.cipher.suites=TLS_AES_128_GCM_SHA256"]);
    assert!(secured.admits(""));
    assert!(!secured.admits("ssl.enabled.protocols=TLSv1.2"));
    assert!(!secured.admits("ssl.cipher.suites=TLS_AES_256_GCM_SHA384"));
    let mut plain = harness::Connection::open(&secured.port.address());
    plain.send(0, &ApiVersionsRequest::default());
    let mut reply = Vec::new();
    _ = plain.stream.read_to_end(&mut reply);
    assert!(reply.len() < 10, "at most an alert");
}

#[test]
fn records_of_every_size_survive_new_keys_and_moves_between_shards() {
    let secured = Secured::start(&[]);
    let topic = secured.broker.client().new_topic(2, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    for (partition, version) in [(0, "TLSv1.2"), (1, "TLSv1.3")] {
        let mut connection = secured.connect(&format!("ssl.enabled.protocols={version}"));
        let lengths: Vec<_> = (0..140).map(|it| random.usize(1..2 << (it % 19))).collect();
        let values: Vec<_> =
            lengths.iter().map(|it| random.alphabetic().to_string().repeat(*it)).collect();
        // It writes long enough to each partition to be moved to that one's shard.
        for (index, value) in values.iter().enumerate() {
            let target = if index < 70 { partition } else { 1 - partition };
            let request = topic.produce_request(target, Batch::of([value]).encode());
            let reply = connection.call_blocking(11, &request).unwrap();
            assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
            _ = connection.stream().0.conn.refresh_traffic_keys();
        }
        let (mut read, start) = (Vec::new(), 70 * i64::from(partition));
        while read.len() < 70 {
            let request = topic.fetch_request(&[(partition, start + read.len() as i64)]);
            let mut reply = connection.call_blocking(12, &request).unwrap();
            let records = reply.responses[0].partitions[0].records.take().unwrap();
            read.extend(Batch::read_all(&records).iter().map(|batch| batch.records[0].text()));
        }
        assert!(read == values[..70]);
    }
    assert!(secured.broker.metric("kring_connections_moved_total", &[]) >= 2.0);
}
