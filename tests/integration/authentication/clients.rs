//! The Java client, confluent-kafka and franz-go over each protocol.
//!
//! Each program takes a topic and files of client settings. With each file it writes 300 values of
//! 5000 bytes to the partition of that file's index, reads them, and prints how many were right.

use super::certificates::Authority;
use super::{PLAIN_MODULE, SCRAM_MODULE};
use crate::harness::{Broker, Port, Program, unique};

const PROTOCOLS: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const WAYS_IN: [(usize, &str); 5] =
    [(0, ""), (1, "PLAIN"), (1, "SCRAM-SHA-256"), (2, "PLAIN"), (2, "SCRAM-SHA-512")];

/// `settings` spells a client's certificate and login for a mechanism.
fn round_trips(program: Program, settings: impl Fn(&Authority, &str) -> Vec<String>) {
    let (authority, ports) = (Authority::new(), PROTOCOLS.map(|_| Port::reserve()));
    let mut broker = Broker::new(&[
        "ssl.client.auth=required",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        &format!("sasl.jaas.config={PLAIN_MODULE} user_ann=\"secret\";"),
        "kring.scram.first.user=ann",
        "kring.scram.first.password=secret",
    ]);
    let secured =
        PROTOCOLS.iter().zip(&ports).map(|(name, port)| format!(",{name}://{}", port.address()));
    broker.set(&format!(
        "listeners=PLAINTEXT://{}{}",
        broker.address(),
        secured.collect::<String>()
    ));
    authority.settings("broker").iter().for_each(|setting| broker.set(setting));
    broker.restart();
    let topic = broker.client().new_topic(WAYS_IN.len() as i32, &[]);

    let files = WAYS_IN.map(|(index, mechanism)| {
        let mut lines = settings(&authority, mechanism);
        lines.push(format!("bootstrap.servers={}", ports[index].address()));
        lines.push(format!("security.protocol={}", PROTOCOLS[index]));
        lines.extend((!mechanism.is_empty()).then(|| format!("sasl.mechanism={mechanism}")));
        authority.file(&unique("client"), &lines.join("\n"))
    });
    assert_eq!(program.arg(&topic.name).args(files).run(), "300\n".repeat(WAYS_IN.len()));
}

fn for_librdkafka(authority: &Authority, _: &str) -> Vec<String> {
    vec![
        format!("ssl.ca.location={}", authority.certificate()),
        format!("ssl.certificate.location={}", authority.identity("ann")),
        format!("ssl.key.location={}", authority.identity("ann")),
        "sasl.username=ann".into(),
        "sasl.password=secret".into(),
    ]
}

#[test]
fn the_java_client() {
    round_trips(Program::java("Secured"), |authority, mechanism| {
        let module = if mechanism == "PLAIN" { PLAIN_MODULE } else { SCRAM_MODULE };
        let login = format!("sasl.jaas.config={module} username=\"ann\" password=\"secret\";");
        [authority.settings("ann"), vec![login]].concat()
    });
}

#[test]
fn confluent_kafka() {
    round_trips(Program::python("secured.py"), for_librdkafka);
}

#[test]
fn franz_go() {
    round_trips(
        Program::new("franz-go", Program::build_go("groups/franz/secured")),
        for_librdkafka,
    );
}

#[test]
fn stores_that_keytool_made_open_with_their_password_only() {
    let (authority, port) = (Authority::new(), Port::reserve());
    let [keys, trust, certificate] =
        ["keys.p12", "trust.p12", "own.der"].map(|name| authority.certificate() + name);
    let keytool = |store: &str, command: &str| {
        let common =
            ["-J-XX:TieredStopAtLevel=1", "-noprompt", "-storepass", "hunter2", "-keystore", store];
        Program::new("keytool", "keytool").args(command.split(' ')).args(common)
    };
    keytool(&keys, "-genkeypair -keyalg RSA -keysize 2048 -dname CN=own -ext SAN=ip:127.0.0.1")
        .run();
    keytool(&keys, "-exportcert").args(["-file", &certificate]).run();
    keytool(&trust, "-importcert").args(["-file", &certificate]).run();
    let stores = [
        format!("ssl.keystore.location={keys}"),
        format!("ssl.truststore.location={trust}"),
        "ssl.keystore.password=hunter2".into(),
        "ssl.truststore.password=hunter2".into(),
    ];
    let mut broker = Broker::new(&["ssl.client.auth=required"]);
    broker.set(&format!("listeners=PLAINTEXT://{},SSL://{}", broker.address(), port.address()));
    stores.iter().for_each(|setting| broker.set(setting));
    broker.restart();
    let topic = broker.client().new_topic(1, &[]);
    let client = format!(
        "security.protocol=SSL\nbootstrap.servers={}\n{}",
        port.address(),
        stores.join("\n")
    );
    assert_eq!(
        Program::java("Secured").arg(&topic.name).arg(authority.file("client", &client)).run(),
        "300\n"
    );

    broker.set("ssl.keystore.password=hunter3");
    let refused = broker.program().finish();
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        refused.stderr.contains("ssl.keystore.password of listener SSL does not open the store")
    );
    assert!(!refused.stderr.contains("hunter"));
}
