//! Real clients, and brokers among themselves, with client credentials.

use super::PACKAGE;
use super::conformance::STAGE;
use super::issuer::{Issuer, SECRET};
use super::refresh::{balance_status, client};
use crate::authentication::certificates::Authority;
use crate::harness::{Batch, Cluster, Port, Program, eventually, now_ms};

/// With a signed token and with an unsigned one.
fn round_trips(program: Program, signed: Vec<String>, unsigned: Vec<String>) {
    let (topic, files) = (STAGE.target.client().new_topic(2, &[]), Authority::new());
    let files = [(&STAGE.signed, signed), (&STAGE.unsigned, unsigned)].map(|(port, mut lines)| {
        lines.push(format!("bootstrap.servers={}", port.address()));
        client(&files, &lines)
    });
    assert_eq!(program.arg(&topic.name).args(files).run(), "300\n300\n");
}

#[test]
fn conformance_of_the_java_client() {
    let entry = format!("sasl.jaas.config={PACKAGE}.OAuthBearerLoginModule required");
    round_trips(
        Program::java("Secured").env("JDK_JAVA_OPTIONS", STAGE.issuer.jvm_option()),
        [STAGE.issuer.login_settings("ann", SECRET), vec![format!("{entry};")]].concat(),
        vec![format!(
            "{entry} unsecuredLoginStringClaim_sub=ann unsecuredLoginStringClaim_scope=kafka;"
        )],
    );
}

#[test]
fn conformance_of_confluent_kafka() {
    round_trips(
        Program::python("secured.py").env("no_proxy", "127.0.0.1"),
        vec![
            "sasl.oauthbearer.method=oidc".into(),
            "sasl.oauthbearer.client.id=ann".into(),
            format!("sasl.oauthbearer.client.secret={SECRET}"),
            format!("sasl.oauthbearer.token.endpoint.url={}", STAGE.issuer.url("token")),
        ],
        vec![
            "enable.sasl.oauthbearer.unsecure.jwt=true".into(),
            "sasl.oauthbearer.config=principal=ann scope=kafka".into(),
        ],
    );
}

#[test]
fn conformance_of_kring_balance() {
    let (login, files) = (STAGE.issuer.login_settings("ann", SECRET), Authority::new());
    let status = balance_status(&STAGE.signed.address(), &client(&files, &login));
    assert!(status.status.success(), "{}", status.stderr);
    let refused = balance_status(&STAGE.unsigned.address(), &client(&files, &login));
    assert!(refused.stderr.contains("the token was refused"), "{}", refused.stderr);
}

#[test]
fn brokers_and_voters_go_on_after_their_first_tokens_expire() {
    let (issuer, ports) = (Issuer::start(None), [(); 3].map(|()| Port::reserve()));
    issuer.state().lifetime_seconds = 5;
    let mut settings = [
        issuer.listener_settings("internal"),
        issuer.listener_settings("controller"),
        issuer.login_settings("broker", SECRET),
    ]
    .concat();
    settings.extend(
        [
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,INTERNAL:SASL_PLAINTEXT,\
             CONTROLLER:SASL_PLAINTEXT",
            "inter.broker.listener.name=INTERNAL",
            "sasl.mechanism.inter.broker.protocol=OAUTHBEARER",
            "sasl.mechanism.controller.protocol=OAUTHBEARER",
        ]
        .map(String::from),
    );
    let mut cluster =
        Cluster::combined(3, &settings.iter().map(String::as_str).collect::<Vec<_>>());
    for (broker, port) in cluster.brokers.iter_mut().zip(&ports) {
        let listeners =
            format!("listeners={},INTERNAL://{}", broker.setting("listeners"), port.address());
        broker.set(&listeners);
    }
    let cluster = cluster.started();
    let replicate = |name| {
        let topic = cluster.client().create_topic(name, 3, 3, &["min.insync.replicas=3"]);
        for partition in 0..3 {
            cluster.client().produce(&topic, partition, &Batch::of(["a"]));
            assert_eq!(cluster.client().values(&topic, partition), ["a"]);
        }
    };
    replicate("before");
    issuer.state().lifetime_seconds = 3600;
    let last_ms = now_ms() + 5000;
    eventually("the short tokens have expired", || now_ms() > last_ms);
    replicate("after");
    assert!(cluster.brokers.iter().all(|broker| !broker.log().contains(SECRET)));
}
