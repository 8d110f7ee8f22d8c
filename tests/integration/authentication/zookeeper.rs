//! TLS and SASL towards ZooKeeper.

use std::sync::LazyLock;

use zookeeper_client::{Client, Error};

use super::PLAIN_MODULE;
use super::certificates::Authority;
use crate::harness::{Broker, Cluster, Port, ZooKeeper, eventually_ok, unique};
use crate::tenants::wire::{upsert, upsertion};

const DIGEST_MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";

/// A server whose port for TLS wants a certificate, and which knows two SASL users on both ports.
struct Secured {
    server: ZooKeeper,
    tls_port: Port,
    authority: Authority,
}

static SECURED: LazyLock<Secured> = LazyLock::new(|| {
    let (authority, tls_port) = (Authority::new(), Port::reserve());
    let users =
        format!("Server {{ {DIGEST_MODULE} user_kafka=\"hunter2\" user_bo=\"hunter3\"; }};");
    let settings = format!(
        "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
         fips-mode=false\nsecureClientPortAddress=127.0.0.1\nsecureClientPort={}\n\
         ssl.keyStore.location={}\nssl.trustStore.location={}\nssl.hostnameVerification=false\n",
        tls_port.number(),
        authority.identity("zookeeper"),
        authority.certificate()
    );
    let option = format!("-Djava.security.auth.login.config={}", authority.file("server", &users));
    Secured { server: ZooKeeper::start_with(&settings, &option), tls_port, authority }
});

fn jaas(module: &str, user: &str, password: &str) -> String {
    let section = format!("Client {{ {module} username=\"{user}\" password=\"{password}\"; }};");
    let file = SECURED.authority.file(&unique("jaas"), &section);
    format!("java.security.auth.login.config={file}")
}

/// The cluster stores a credential that a client without a login cannot read.
fn secured_cluster(server: &str, settings: &[&str]) -> Cluster {
    let (chroot, settings) = (unique("chroot"), [settings, &["zookeeper.set.acl=true"]].concat());
    let cluster = Cluster::start_on(&format!("{server}/{chroot}"), 1, &settings);
    assert_eq!(upsert(&cluster.client(), upsertion("ann", 1, 4096)), None);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let plain = format!("{}/{chroot}", SECURED.server.address());
    let stranger = eventually_ok("ZooKeeper answers", || runtime.block_on(Client::connect(&plain)));
    let read = |path| runtime.block_on(stranger.get_data(path)).err();
    assert_eq!([read("/cluster/id"), read("/config/users/ann")], [None, Some(Error::NoAuth)]);
    cluster
}

#[track_caller]
fn assert_refused(broker: &Broker, expected: &str) {
    let refused = broker.program().env("KRING_LOG", "info,zookeeper_client=debug").finish();
    assert_eq!(refused.status.code(), Some(1), "{}", refused.stderr);
    assert!(
        refused.stderr.contains(expected) && !refused.stderr.contains("hunter"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_tree_belongs_to_the_user_in_the_jaas_files_section_client() {
    let login = jaas(DIGEST_MODULE, "kafka", "hunter2");
    let mut cluster = secured_cluster(&SECURED.server.address(), &[&login]);
    let second = cluster.add_broker();
    second.set(&jaas(DIGEST_MODULE, "kafka", "hunter3"));
    assert_refused(second, "refuses the name or password");
    second.set(&jaas(DIGEST_MODULE, "bo", "hunter3"));
    assert_refused(second, "is secured");
    second.set(&jaas(PLAIN_MODULE, "kafka", "hunter2"));
    second.set("zookeeper.set.acl=false");
    second.restart();
}

#[test]
fn a_tree_is_reached_over_tls_and_belongs_to_the_certificates_subject() {
    let (authority, stranger) = (&SECURED.authority, Authority::new());
    let settings = authority.settings("kafka").into_iter().map(|it| format!("zookeeper.{it}"));
    let settings: Vec<_> = settings.chain(["zookeeper.ssl.client.enable=true".into()]).collect();
    let settings: Vec<_> = settings.iter().map(String::as_str).collect();
    let mut cluster = secured_cluster(&SECURED.tls_port.address(), &settings);
    let misnamed = cluster.zookeeper_connect.replace("127.0.0.1", "localhost");
    let second = cluster.add_broker();
    second.set("zookeeper.ssl.protocol=TLSv1.3");
    second.set(&format!("zookeeper.ssl.keystore.location={}", authority.identity("bo")));
    assert_refused(second, "is secured");

    second.set(&format!("zookeeper.ssl.keystore.location={}", authority.identity("kafka")));
    second.set("zookeeper.connection.timeout.ms=1000");
    second.set(&format!("zookeeper.ssl.truststore.location={}", stranger.certificate()));
    assert_refused(second, "if TLS is the cause");
    second.set(&format!("zookeeper.ssl.truststore.location={}", authority.certificate()));
    second.set(&format!("zookeeper.connect={misnamed}"));
    assert_refused(second, "if TLS is the cause");

    second.set("zookeeper.connection.timeout.ms=60000");
    second.set(&jaas(DIGEST_MODULE, "kafka", "hunter2"));
    second.set("zookeeper.ssl.endpoint.identification.algorithm=");
    second.restart();
}
