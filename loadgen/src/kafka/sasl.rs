//! Logs a new connection in, and makes SCRAM users.

use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

use super::cluster::Cluster;
use super::connection::Connection;
use super::scram::{self, Scram};
use super::{check, explain, text};
use crate::input::security::Login;

/// The caller limits the time.
pub(super) async fn log_in(connection: &Connection, login: &Login) -> Result<()> {
    let request = SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into());
    let reply = connection.call(&request, Duration::MAX).await?;
    check(reply.error_code).with_context(|| match &reply.mechanisms[..] {
        [] => "this is not a listener with SASL".to_owned(),
        offered => format!("the listener offers the mechanisms {offered:?}"),
    })?;

    let Some(scram) = Scram::of(login) else {
        return exchange(connection, format!("\0{}\0{}", login.user, login.password))
            .await
            .map(drop);
    };
    let nonce = scram::random_text()?;
    let challenge = exchange(connection, scram.greeting(&nonce)).await?;
    let (answer, signature) = scram.prove(&nonce, &challenge)?;
    signature.verify(&exchange(connection, answer).await?)
}

async fn exchange(connection: &Connection, token: String) -> Result<String> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    let reply = connection.call(&request, Duration::MAX).await?;
    explain(reply.error_code, &reply.error_message)?;
    Ok(String::from_utf8_lossy(&reply.auth_bytes).into_owned())
}

impl Cluster {
    /// Does nothing for PLAIN, whose users are in the brokers' settings.
    pub async fn create_user(&self, login: &Login) -> Result<()> {
        let Some(scram) = Scram::of(login) else { return Ok(()) };
        let (salt, iterations) = (scram::random_text()?, *scram::ITERATIONS.start());
        let credential = ScramCredentialUpsertion::default()
            .with_name(text(&login.user))
            .with_mechanism(scram.number)
            .with_iterations(iterations as i32)
            .with_salted_password(scram.salted_password(salt.as_bytes(), iterations)?.into())
            .with_salt(salt.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        let answers = self.persist(async || self.ask_any(&request).await).await?.results;
        answers.iter().try_for_each(|one| explain(one.error_code, &one.error_message))
    }
}
