//! Logs a new connection in, and makes SCRAM users.

use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kring_client::sasl::{Claim, Login, scram};

use super::cluster::Cluster;
use super::connection::Connection;
use super::{check, explain, text};

/// The caller limits the time.
pub(super) async fn log_in(connection: &Connection, login: &Login) -> Result<()> {
    let request = SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into());
    let reply = connection.call(&request, Duration::MAX).await?;
    check(reply.error_code).with_context(|| match &reply.mechanisms[..] {
        [] => "this is not a listener with SASL".to_owned(),
        offered => format!("the listener offers the mechanisms {offered:?}"),
    })?;

    let (mut claim, first) = Claim::start(login);
    let mut next = Some(first);
    while let Some(message) = next {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let reply = connection.call(&request, Duration::MAX).await?;
        explain(reply.error_code, &reply.error_message)?;
        next = claim.answer(&reply.auth_bytes)?;
    }
    Ok(())
}

impl Cluster {
    /// Does nothing for PLAIN, whose users are in the brokers' settings.
    pub async fn create_user(&self, login: &Login) -> Result<()> {
        let Some(variant) = login.mechanism.scram() else { return Ok(()) };
        let (salt, iterations) = (scram::nonce(), scram::USUAL_ITERATIONS);
        let salted = scram::salted(variant, &login.password, salt.as_bytes(), iterations);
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
