//! New key and trust stores for a listener that is running.

use std::fs;
use std::sync::Arc;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::ApiVersionsRequest;
use kring_client::{Blocking, Connection};
use kring_config::ClientSecurity;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::{ClientConnection, StreamOwned};

use crate::authentication::certificates::Authority;
use crate::harness::{self, Port, Target, eventually, unique};
use crate::settings::steps::Settings;

/// A connection, if a client that trusts the first and has its certificate from the second gets in.
fn connect(
    port: &Port,
    trusted: &Authority,
    signer: &Authority,
) -> Option<impl FnMut() -> bool + use<>> {
    let (trust, identity) = (trusted.certificate(), signer.identity("client"));
    let settings = format!(
        "security.protocol=SSL\nssl.truststore.location={trust}\nssl.keystore.location={identity}"
    );
    let security =
        ClientSecurity::load(trusted.file(&unique("client"), &settings).as_ref()).unwrap();
    let (config, host) = security.tls("127.0.0.1").unwrap().unwrap();
    let session = ClientConnection::new(Arc::clone(&config), host).unwrap();
    let socket = harness::Connection::open(&port.address()).stream;
    let mut connection = Connection::new(Blocking(StreamOwned::new(session, socket)), "tests");
    let mut is_answered =
        move || connection.call_blocking(0, &ApiVersionsRequest::default()).is_ok();
    is_answered().then_some(is_answered)
}

fn identity_for_another_host() -> String {
    let mut parameters = CertificateParams::new(["127.0.0.2".to_owned()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, "broker");
    let key = KeyPair::generate().unwrap();
    key.serialize_pem() + &parameters.self_signed(&key).unwrap().pem()
}

#[test]
fn a_listener_takes_sound_stores_and_keeps_its_old_ones_otherwise() {
    let (port, [first, second, third]) = (Port::reserve(), [(); 3].map(|()| Authority::new()));
    let mut settings = first.settings("broker");
    settings.extend([
        format!("listeners={{listeners}},SSL://{}", port.address()),
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL".into(),
        "ssl.client.auth=required".into(),
    ]);
    let target = Target::single(&Vec::from_iter(settings.iter().map(String::as_str)));
    let mut broker = Settings::of_broker(&target.client());
    let mut give = |store: &str, path: &str| {
        broker
            .alter(&[&format!("listener.name.ssl.ssl.{store}.location={path}")])
            .map_err(|it| it.0)
    };
    let admits = |trusted, signer| connect(&port, trusted, signer).is_some();
    // Kafka's network threads take the new stores one after another, and connections in turn.
    let admits_only = |(trusted, signer), (former_trusted, former_signer)| {
        (0..4).all(|_| admits(trusted, signer)) && !admits(former_trusted, former_signer)
    };
    let mut oldest = connect(&port, &first, &first).unwrap();

    let keys = second.identity("broker");
    assert_eq!(give("keystore", &keys), Ok(()));
    eventually("it shows the new certificate", || admits_only((&second, &first), (&first, &first)));

    let bad_stores = [
        ("keystore", format!("{keys}.absent")),
        ("keystore", third.file("noise", "noise")),
        ("keystore", third.certificate()),
        ("keystore", third.identity("another-subject")),
        ("keystore", third.file("elsewhere", &identity_for_another_host())),
        ("truststore", third.file("noise", "noise")),
    ];
    for (store, path) in bad_stores {
        assert_eq!(give(store, &path), Err(InvalidRequest), "{path}");
        assert!(admits(&second, &first), "{path}");
    }

    fs::copy(third.identity("broker"), &keys).unwrap();
    assert_eq!(give("keystore", &keys), Ok(()));
    eventually("it has read the file again", || admits_only((&third, &first), (&second, &first)));

    assert_eq!(give("truststore", &second.certificate()), Ok(()));
    eventually("it trusts the new authority", || admits_only((&third, &second), (&third, &first)));
    assert!(oldest());
}
