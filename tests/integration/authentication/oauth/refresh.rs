//! How keys and tokens reach kring, and what happens while the issuer is down.

use std::net::TcpListener;
use std::sync::Arc;

use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest};
use kring_client::{Blocking, tls};
use kring_config::ClientSecurity;
use rustls::ServerConfig;
use serde_json::json;

use super::issuer::{Issuer, Key, SECRET};
use super::{PACKAGE, log_in, message, shake_hands};
use crate::authentication::certificates::Authority;
use crate::harness::{Broker, Connection, Finished, Program, eventually, now_ms, unique};

fn broker(issuer: &Issuer, settings: &[&str]) -> Broker {
    let mut broker = Broker::new(&["listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT"]);
    issuer.listener_settings("plaintext").iter().for_each(|setting| broker.set(setting));
    settings.iter().for_each(|setting| broker.set(setting));
    broker.set_env("KRING_LOG", "trace");
    broker.restart();
    broker
}

/// A file of client properties.
pub fn client(authority: &Authority, settings: &[String]) -> String {
    let protocol = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER";
    authority.file(&unique("client"), &format!("{protocol}\n{}", settings.join("\n")))
}

pub fn balance_status(address: &str, client: &str) -> Finished {
    let status = ["balance", "status", "--bootstrap-server", address, "--command-config", client];
    Program::kring().args(status).finish()
}

/// Sends a token, and does not wait for the answer.
fn present(broker: &Broker, token: &str) -> Connection {
    let mut connection = broker.connect();
    shake_hands(&mut connection);
    connection.send(2, &SaslAuthenticateRequest::default().with_auth_bytes(message(token).into()));
    connection
}

#[test]
fn a_new_key_counts_at_once_and_unknown_ones_do_not_hammer_the_issuer() {
    let issuer = Issuer::start(None);
    let broker = broker(&issuer, &["sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms=600000"]);
    let (old, key) = (issuer.key.sign(json!({})), Key::new());
    log_in(&mut broker.connect(), &old).unwrap();
    issuer.state().published = vec![key.public()];
    let new = key.sign(json!({}));
    log_in(&mut broker.connect(), &new).unwrap();

    let _waiting: Vec<_> = (0..50).map(|_| present(&broker, &Key::new().sign(json!({})))).collect();
    log_in(&mut broker.connect(), &new).unwrap();
    let expired = key.sign(json!({"exp": 1000}));
    assert!(log_in(&mut broker.connect(), &expired).is_err());
    eventually("the reason is logged", || broker.log().contains("its token has expired"));
    assert_eq!(issuer.state().key_requests, 2);
    let log = broker.log();
    assert!([old, new, expired].iter().all(|it| !log.contains(it.rsplit('.').next().unwrap())));
}

#[test]
fn while_the_issuer_is_down_known_keys_count_and_nobody_is_refused_for_good() {
    let issuer = Issuer::start(None);
    issuer.state().is_down = true;
    let often = [
        "sasl.oauthbearer.jwks.endpoint.refresh.ms=50",
        "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms=50",
    ];
    let (broker, token) = (broker(&issuer, &often), issuer.key.sign(json!({})));
    assert!(present(&broker, &token).gets_closed());
    issuer.state().is_down = false;
    eventually("the keys have come", || broker.log().contains("/keys again"));
    issuer.state().is_down = true;
    eventually("the issuer fails again", || {
        broker.log().matches("will keep trying: it answers 503").count() == 2
    });
    log_in(&mut broker.connect(), &token).unwrap();
}

#[test]
fn an_issuer_that_never_answers_holds_up_only_those_who_need_it() {
    let (issuer, silent) = (Issuer::start(None), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("sasl.oauthbearer.jwks.endpoint.url=http://{}", silent.local_addr().unwrap());
    let broker = broker(&issuer, &[&url, "sasl.login.read.timeout.ms=600000", "kring.shards=1"]);
    let _waiting = present(&broker, &issuer.key.sign(json!({})));
    assert!(log_in(&mut broker.connect(), "abc").is_err());
}

#[test]
fn keys_and_tokens_come_from_files() {
    let (issuer, files) = (Issuer::start(None), Authority::new());
    let keys = files.file("keys", &json!({"keys": [issuer.key.public()]}).to_string());
    let url = format!("sasl.oauthbearer.jwks.endpoint.url=file://{keys}");
    let broker = broker(&issuer, &[&url, "sasl.oauthbearer.sub.claim.name=email"]);
    assert!(log_in(&mut broker.connect(), &issuer.key.sign(json!({}))).is_err());

    let key = Key::new();
    std::fs::write(keys, json!({"keys": [key.public()]}).to_string()).unwrap();
    let token = files.file("token", &(key.sign(json!({"email": "ann@lab"})) + "\n"));
    let mut settings = issuer.login_settings("", "");
    settings.push(format!("sasl.oauthbearer.token.endpoint.url=file:{token}"));
    let status = balance_status(&broker.address(), &client(&files, &settings));
    assert!(status.status.success(), "{}", status.stderr);
    assert_eq!(issuer.state().key_requests, 0);
}

#[test]
fn an_issuer_over_https_is_checked_and_its_refusal_is_told_without_the_secret() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let own = authority.identity("issuer");
    let settings = tls::Settings::gather(|key| (key == tls::KEY_STORE).then_some(&*own));
    let server = ServerConfig::builder_with_provider(tls::Offer::read(&settings).unwrap().provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(tls::identity(&settings).unwrap().unwrap().into_resolver());
    let issuer = Issuer::start(Some(Arc::new(server)));
    let entry = |trusted: &Authority, secret: &str| {
        format!(
            "sasl.jaas.config={PACKAGE}.OAuthBearerLoginModule required clientId=\"ann\" \
             clientSecret=\"{secret}\" scope=\"a b/c\" ssl.truststore.location=\"{}\";",
            trusted.certificate()
        )
    };
    let broker = broker(
        &issuer,
        &[&format!("listener.name.plaintext.oauthbearer.{}", entry(&authority, ""))],
    );
    let status = |trusted, secret| {
        let settings = [issuer.login_settings("", ""), vec![entry(trusted, secret)]].concat();
        balance_status(&broker.address(), &client(&authority, &settings))
    };
    let right = status(&authority, SECRET);
    assert!(right.status.success(), "{}", right.stderr);
    assert_eq!(issuer.state().last_form, "grant_type=client_credentials&scope=a+b%2Fc");
    for (failed, expected) in [
        (status(&authority, "hunter3"), "401 Unauthorized (invalid_client)"),
        (status(&stranger, SECRET), "invalid peer certificate"),
    ] {
        assert!(!failed.status.success());
        assert!(
            failed.stderr.contains(expected) && !failed.stderr.contains("hunter"),
            "{}",
            failed.stderr
        );
    }
}

#[test]
fn a_connection_of_krings_outlives_its_first_token() {
    let (issuer, files) = (Issuer::start(None), Authority::new());
    let broker = broker(&issuer, &[]);
    issuer.state().lifetime_seconds = 4;
    let security =
        ClientSecurity::load(client(&files, &issuer.login_settings("ann", SECRET)).as_ref());
    let login = security.unwrap().login;
    let mut connection = kring_client::Connection::new(Blocking(broker.connect().stream), "tests");
    connection.blocking(async |it| it.log_in(login.as_ref()).await).unwrap();
    issuer.state().lifetime_seconds = 3600;
    eventually("the next token is fetched unasked", || issuer.state().expiries_ms.len() > 1);
    eventually("the first has expired", || now_ms() > issuer.state().expiries_ms[0] + 100);
    connection.call_blocking(4, &MetadataRequest::default()).unwrap();
}
