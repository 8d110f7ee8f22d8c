//! OAUTHBEARER, against an issuer that the tests run.

#[cfg(feature = "peers")]
mod clients;
mod conformance;
mod issuer;
mod refresh;

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};

use crate::harness::Connection;

const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer";

fn send(connection: &mut Connection, message: &str) -> SaslAuthenticateResponse {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into());
    connection.call(2, &request)
}

fn shake_hands(connection: &mut Connection) {
    let handshake = SaslHandshakeRequest::default().with_mechanism("OAUTHBEARER".into());
    assert_eq!(connection.call(1, &handshake).error_code, 0);
}

fn message(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

/// Gives the session's lifetime, or the status with which the token is refused.
fn log_in(connection: &mut Connection, token: &str) -> Result<i64, String> {
    shake_hands(connection);
    let reply = send(connection, &message(token));
    assert_eq!(reply.error_code, 0, "{:?}", reply.error_message);
    match &reply.auth_bytes[..] {
        [] => Ok(reply.session_lifetime_ms),
        status => Err(String::from_utf8_lossy(status).into()),
    }
}
