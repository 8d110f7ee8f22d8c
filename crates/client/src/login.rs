//! Logs a connection in with SASL, and again before that login ends (KIP-368).

use std::time::{Duration, Instant};

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::connection::{CallError, Connection, Stream};
use crate::oauth::Unavailable;
use crate::sasl::{BadServer, Login, Proof};

/// The least share of a login's lifetime after which Java renews it.
const RENEWAL_SHARE: f64 = 0.85;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    NoToken(#[from] Unavailable),
    #[error("the listener does not offer {0}")]
    Mechanism(&'static str),
    #[error("the user's name or password was refused")]
    Refused,
    #[error("the token was refused; the log of the listener's node says why")]
    TokenRefused,
    #[error(transparent)]
    BadServer(#[from] BadServer),
}

pub struct Renewal {
    login: Login,
    due: Instant,
}

impl<S: Stream> Connection<S> {
    /// Does nothing without a login.
    pub async fn log_in(&mut self, login: Option<&Login>) -> Result<(), LoginError> {
        let Some(login) = login else { return Ok(()) };
        let lifetime = self.converse(login).await?;
        let due = lifetime.and_then(|it| Instant::now().checked_add(it.mul_f64(RENEWAL_SHARE)));
        self.renewal = due.map(|due| Box::new(Renewal { login: login.clone(), due }));
        Ok(())
    }

    /// Logs in again if that is due. Every call does so first.
    pub async fn renew_login(&mut self) -> Result<(), CallError> {
        let due = self.renewal.as_ref().filter(|renewal| renewal.due <= Instant::now());
        let Some(login) = due.map(|renewal| renewal.login.clone()) else { return Ok(()) };
        Box::pin(self.log_in(Some(&login))).await.map_err(|error| CallError::Renewal(error.into()))
    }

    /// Gives the login's lifetime, if it has an end.
    async fn converse(&mut self, login: &Login) -> Result<Option<Duration>, LoginError> {
        let (mut claim, mut message) = login.claim().await?;
        let mechanism = login.mechanism.name();
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        if self.exchange(1, &handshake).await?.error_code != 0 {
            return Err(LoginError::Mechanism(mechanism));
        }
        loop {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let reply = self.exchange(1, &request).await?;
            if reply.error_code != 0 {
                return Err(match login.proof {
                    Proof::Password(_) => LoginError::Refused,
                    Proof::Token(_) => LoginError::TokenRefused,
                });
            }
            let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|it| *it > 0);
            match claim.answer(&reply.auth_bytes)? {
                Some(next) => message = next,
                None => return Ok(lifetime_ms.map(Duration::from_millis)),
            }
        }
    }
}
