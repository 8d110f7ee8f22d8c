//! How a login goes, and how it fails.

use super::*;

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_one_answer() {
    for message in ["\0user0\0wrong", "\0nobody\0user0"] {
        let mut connection = stage().stranger();
        assert_eq!(connection.call(1, &handshake("PLAIN")).error_code, 0);
        let reply =
            connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
        assert_eq!(reply.error_code.err(), Some(SaslAuthenticationFailed));
        let expected = "Authentication failed: Invalid username or password";
        assert_eq!(reply.error_message.as_deref(), Some(expected));
        assert!(connection.gets_closed());
    }
}

#[test]
fn a_mechanism_that_is_off_is_answered_with_those_that_are_on() {
    let mut connection = stage().stranger();
    let reply = connection.call(1, &handshake("SCRAM-SHA-256"));
    assert_eq!(reply.error_code.err(), Some(UnsupportedSaslMechanism));
    assert_eq!(reply.mechanisms, [text("PLAIN")]);
    assert!(connection.gets_closed());
}

#[test]
fn after_the_oldest_handshake_the_messages_come_bare() {
    let mut connection = stage().stranger();
    assert_eq!(connection.call(0, &handshake("PLAIN")).error_code, 0);
    connection.write(&frame(b"\0user0\0user0"));
    assert_eq!(connection.read_frame().unwrap(), "");
    connection.try_metadata(&[]).unwrap();
}
