//! The order of a login, its limits and its renewal.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{
    ApiVersionsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};

use super::PLAIN_MODULE;
use crate::harness::{Broker, Connection, eventually, target, text};

fn broker(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings);
    broker.set("listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT");
    broker.set("sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512");
    let users = r#"user_ann="hunter2" user_bo="hunter3";"#;
    broker.set(&format!("listener.name.plaintext.plain.sasl.jaas.config={PLAIN_MODULE} {users}"));
    broker.set_env("KRING_LOG", "debug");
    broker.restart();
    broker
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn log_in(connection: &mut Connection, message: &'static str) -> SaslAuthenticateResponse {
    assert_eq!(connection.call(1, &handshake("PLAIN")).error_code, 0);
    connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
}

#[test]
fn conformance_a_login_on_a_plain_listener_is_out_of_place() {
    let mut connection = target().connect();
    let reply = connection.call(1, &handshake("PLAIN"));
    assert_eq!((reply.error_code.err(), reply.mechanisms.len()), (Some(IllegalSaslState), 0));
    let reply = connection.call(2, &SaslAuthenticateRequest::default());
    assert_eq!(reply.error_code.err(), Some(IllegalSaslState));
    connection.try_metadata(&[]).unwrap();
}

#[test]
fn only_the_right_password_gets_in_and_none_is_logged() {
    let broker = broker(&[]);
    let mut connection = broker.connect();
    assert_eq!(connection.call(0, &ApiVersionsRequest::default()).error_code, 0);
    assert_eq!(log_in(&mut connection, "\0ann\0hunter2").error_code, 0);
    connection.try_metadata(&[]).unwrap();

    for message in
        ["\0ann\0hunter3", "\0nobody\0hunter2", "\0nobody\0", "bo\0ann\0hunter2", "hunter2"]
    {
        let mut connection = broker.connect();
        let reply = log_in(&mut connection, message);
        assert_eq!(reply.error_code.err(), Some(SaslAuthenticationFailed));
        let expected = "Authentication failed: Invalid username or password";
        assert_eq!(reply.error_message.as_deref(), Some(expected));
        assert!(connection.gets_closed());
    }
    eventually("the failures are logged", || {
        broker.log().matches("login with PLAIN failed").count() == 5
    });
    assert!(!broker.log().contains("hunter"));
}

#[test]
fn before_a_login_nothing_else_is_served() {
    let broker = broker(&["kring.authentication.timeout.ms=600000"]);
    assert!(broker.connect().try_metadata(&[]).is_err());
    let mut connection = broker.connect();
    connection.call(1, &handshake("PLAIN"));
    assert!(connection.try_metadata(&[]).is_err());

    let mut connection = broker.connect();
    connection.write(&16_385_u32.to_be_bytes());
    assert!(connection.gets_closed());
}

#[test]
fn a_client_that_stays_silent_is_sent_away() {
    assert!(broker(&["kring.authentication.timeout.ms=50"]).connect().gets_closed());
}

#[test]
fn a_login_ends_unless_the_same_user_renews_it() {
    let lasting = broker(&["connections.max.reauth.ms=600000"]);
    let mut connection = lasting.connect();
    for _ in 0..2 {
        let reply = log_in(&mut connection, "\0ann\0hunter2");
        assert_eq!((reply.error_code, reply.session_lifetime_ms), (0, 600_000));
        connection.try_metadata(&[]).unwrap();
    }
    let reply = log_in(&mut connection, "\0bo\0hunter3");
    assert_eq!(reply.error_code.err(), Some(SaslAuthenticationFailed));

    let brief = broker(&["connections.max.reauth.ms=50"]);
    let mut connection = brief.connect();
    assert_eq!(log_in(&mut connection, "\0ann\0hunter2").error_code, 0);
    eventually("the login has ended", || connection.try_metadata(&[]).is_err());
}
