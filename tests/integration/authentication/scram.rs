//! The SCRAM users that come from the settings, and the salts of those that do not exist.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kring_client::Secret;
use kring_client::sasl::{Claim, Mechanism, ScramMechanism};
use ring::pbkdf2;

use crate::harness::{Broker, Connection, Port, text};
use crate::tenants::wire::{upsert, upsertion};

const SETTINGS: [&str; 4] = [
    "sasl.enabled.mechanisms=SCRAM-SHA-256",
    "connection.failed.authentication.delay.ms=0",
    "kring.scram.first.user=admin",
    "kring.scram.first.password=hunter2",
];

/// Starts the broker with a SASL listener beside its plain one.
fn start(broker: &mut Broker) -> Port {
    let port = Port::reserve();
    broker.set(&format!("listeners={{listeners}},SASL_PLAINTEXT://{}", port.address()));
    broker.restart();
    port
}

/// Whether the login succeeds, and the salt that the broker shows.
fn log_in(port: &Port, user: &str, password: &str) -> (bool, Vec<u8>) {
    log_in_on(&mut Connection::open(&port.address()), user, password)
}

fn log_in_on(connection: &mut Connection, user: &str, password: &str) -> (bool, Vec<u8>) {
    let mechanism = Mechanism::ScramSha256;
    connection.call(1, &SaslHandshakeRequest::default().with_mechanism(text(mechanism.name())));
    let mut send = |message: String| {
        connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
    };
    let (mut claim, first) = Claim::with_password(mechanism, user, &Secret::new(password));
    let challenge = send(first).auth_bytes;
    let salt = str::from_utf8(&challenge).unwrap().split(',').find_map(|it| it.strip_prefix("s="));
    let verdict = send(claim.answer(&challenge).unwrap().unwrap());
    (verdict.error_code == 0, STANDARD.decode(salt.unwrap()).unwrap())
}

fn credential_of(user: &str, password: &str) -> ScramCredentialUpsertion {
    let (upsertion, mut salted) = (upsertion(user, 1, 4096), [0; 32]);
    let iterations = 4096.try_into().unwrap();
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        iterations,
        &upsertion.salt,
        password.as_bytes(),
        &mut salted,
    );
    upsertion.with_salted_password(salted.to_vec().into())
}

fn delete(broker: &Broker, user: &str, mechanism: ScramMechanism) -> Option<ResponseError> {
    let deletion =
        ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(mechanism.code());
    let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    broker.connect().call(0, &request).results[0].error_code.err()
}

fn check_the_first_user_is_stored_once(broker: &mut Broker) {
    let port = start(broker);
    assert!(log_in(&port, "admin", "hunter2").0);
    broker.set("kring.scram.first.password=hunter3");
    broker.restart();
    assert!(log_in(&port, "admin", "hunter2").0);

    for mechanism in ScramMechanism::VALUES {
        assert_eq!(delete(broker, "admin", mechanism), None);
    }
    for _ in 0..2 {
        assert!(!log_in(&port, "admin", "hunter2").0 && !log_in(&port, "admin", "hunter3").0);
        broker.restart();
    }

    broker.set("kring.scram.first.user=successor");
    broker.restart();
    assert!(log_in(&port, "successor", "hunter3").0);
}

#[test]
fn a_deleted_first_user_stays_deleted() {
    check_the_first_user_is_stored_once(&mut Broker::new(&SETTINGS));
}

#[test]
fn deleting_a_user_ends_its_connections() {
    let mut broker = Broker::new(&SETTINGS);
    let port = start(&mut broker);
    let mut connection = Connection::open(&port.address());
    assert_eq!(upsert(&broker.client(), credential_of("ann", "hunter5")), None);
    assert!(log_in_on(&mut connection, "ann", "hunter5").0);
    assert_eq!(upsert(&broker.client(), credential_of("ann", "hunter6")), None);
    connection.try_metadata(&[]).unwrap();

    assert_eq!(delete(&broker, "ann", ScramMechanism::Sha256), None);
    assert!(connection.try_metadata(&[]).is_err());
}

#[cfg(feature = "peers")]
mod in_a_cluster {
    use super::*;
    use crate::authentication::SCRAM_MODULE;
    use crate::control::tree::Tree;
    use crate::harness::Cluster;

    fn cluster(more: &[&str]) -> Cluster {
        let settings = [&SETTINGS[..], &["zookeeper.set.acl=false"], more].concat();
        Cluster::on_zookeeper(0, &settings)
    }

    #[test]
    fn a_deleted_first_user_stays_deleted() {
        check_the_first_user_is_stored_once(cluster(&[]).add_broker());
    }

    #[test]
    fn all_brokers_show_the_same_salt_for_an_unknown_user() {
        let mut cluster = cluster(&[]);
        let ports = [(); 2].map(|()| start(cluster.add_broker()));
        assert_eq!(log_in(&ports[0], "nobody", "guess"), log_in(&ports[1], "nobody", "guess"));
    }

    #[test]
    fn an_unknown_users_salt_follows_the_secret_and_not_the_clusters_id() {
        let mut cluster = cluster(&[]);
        let connect = cluster.zookeeper_connect.clone();
        let broker = cluster.add_broker();
        let port = start(broker);
        let mut restart = || {
            broker.restart();
            (broker.client().metadata(&[]).cluster_id, log_in(&port, "nobody", "guess").1)
        };
        let before = restart();
        assert_eq!(restart(), before);
        Tree::at(&connect).delete("/kring/secret");
        let after = restart();
        assert!(after.0 == before.0 && after.1 != before.1, "{before:?} {after:?}");
    }

    #[test]
    fn no_deletion_brings_back_the_password_in_the_brokers_settings() {
        let mut cluster = cluster(&[
            "inter.broker.listener.name=SASL_PLAINTEXT",
            "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
            &format!(r#"sasl.jaas.config={SCRAM_MODULE} username="broker" password="hunter4";"#),
        ]);
        let broker = cluster.add_broker();
        let port = start(broker);
        assert!(log_in(&port, "broker", "hunter4").0);
        assert_eq!(upsert(&broker.client(), upsertion("broker", 1, 4096)), None);

        let refusal = delete(broker, "broker", ScramMechanism::Sha256);
        assert!(!log_in(&port, "broker", "hunter4").0);
        assert_eq!(refusal, Some(ResponseError::PolicyViolation));
    }
}
