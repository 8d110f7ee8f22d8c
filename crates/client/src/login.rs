//! Logs a connection in with SASL.

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::connection::{CallError, Connection, Stream};
use crate::sasl::{BadServer, Claim, Login};

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("the listener does not offer {0}")]
    Mechanism(&'static str),
    #[error("the user's name or password was refused")]
    Refused,
    #[error(transparent)]
    BadServer(#[from] BadServer),
}

impl<S: Stream> Connection<S> {
    /// Does nothing without a login.
    pub async fn log_in(&mut self, login: Option<&Login>) -> Result<(), LoginError> {
        let Some(login) = login else { return Ok(()) };
        let mechanism = login.mechanism.name();
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        if self.call(1, &handshake).await?.error_code != 0 {
            return Err(LoginError::Mechanism(mechanism));
        }
        let (mut claim, mut message) = Claim::start(login);
        loop {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let reply = self.call(1, &request).await?;
            if reply.error_code != 0 {
                return Err(LoginError::Refused);
            }
            match claim.answer(&reply.auth_bytes)? {
                Some(next) => message = next,
                None => return Ok(()),
            }
        }
    }
}
