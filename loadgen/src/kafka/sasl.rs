//! Logs a connection in, and makes SCRAM users.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kring_client::sasl::{Login, scram};

use super::cluster::Cluster;
use super::connection::Socket;
use super::{check, explain, text};

/// Gives the time from which the login has to be renewed (KIP-368), if it has an end. The caller
/// limits the time, and sends nothing else meanwhile.
pub(super) async fn log_in(socket: &Socket, login: &Login) -> Result<Option<Instant>> {
    let failed = || format!("cannot log in as {:?} with {}", login.user, login.mechanism.name());
    let (began, lifetime) = (Instant::now(), converse(socket, login).await.with_context(failed)?);
    // Java's share, which keeps the connections of many clients from doing it together.
    let share = 0.85 + 0.1 * fastrand::f64();
    Ok(began.checked_add(lifetime.mul_f64(share)).filter(|_| !lifetime.is_zero()))
}

async fn converse(socket: &Socket, login: &Login) -> Result<Duration> {
    let (mut claim, first) = login.claim().await?;
    let request = SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into());
    let reply = socket.exchange(&request).await?;
    check(reply.error_code).with_context(|| match &reply.mechanisms[..] {
        [] => "this is not a listener with SASL".to_owned(),
        offered => format!("the listener offers the mechanisms {offered:?}"),
    })?;

    let (mut next, mut lifetime_ms) = (Some(first), 0);
    while let Some(message) = next {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let reply = socket.exchange(&request).await?;
        explain(reply.error_code, &reply.error_message)?;
        next = claim.answer(&reply.auth_bytes)?;
        lifetime_ms = reply.session_lifetime_ms.try_into().unwrap_or(0);
    }
    Ok(Duration::from_millis(lifetime_ms))
}

impl Cluster {
    /// Does nothing for the other mechanisms, whose users the cluster does not store.
    pub async fn create_user(&self, login: &Login) -> Result<()> {
        let Some((variant, password)) = login.mechanism.scram().zip(login.password()) else {
            return Ok(());
        };
        let (salt, iterations) = (scram::nonce(), scram::USUAL_ITERATIONS);
        let salted = scram::salted(variant, password, salt.as_bytes(), iterations);
        let credential = ScramCredentialUpsertion::default()
            .with_name(text(&login.user))
            .with_mechanism(variant.code())
            .with_iterations(iterations as i32)
            .with_salted_password(salted.into())
            .with_salt(salt.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        let answers = self.persist(async || self.ask_any(&request).await).await?.results;
        answers.iter().try_for_each(|one| explain(one.error_code, &one.error_message))
    }
}
