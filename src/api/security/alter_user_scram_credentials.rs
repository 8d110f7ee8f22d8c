//! AlterUserScramCredentials. The salted password goes no further than this broker.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_rules::link::{Command, Refusal};
use kring_runtime as runtime;

use super::check_length;
use crate::api::admin::forwarding::{distinct, error_fields, forward};
use crate::api::{Context, Handler};

const MIN_ITERATIONS: i32 = 4096;
const MAX_ITERATIONS: i32 = 16_384;

impl Handler for AlterUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> AlterUserScramCredentialsResponse {
        let deletions = self.deletions.iter().map(|it| (&it.name, it.mechanism, None));
        let upsertions = self.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
        let users = distinct(deletions.chain(upsertions).collect(), |(name, ..)| (*name).clone());
        let mut items = Vec::new();
        for &((name, mechanism, upsertion), is_repeated) in &users {
            items.push(match command(name, mechanism, upsertion) {
                Ok(_) if is_repeated => Err(Refusal::new(
                    ResponseError::DuplicateResource,
                    "A user credential cannot be altered twice in the same request",
                )),
                checked => checked,
            });
            runtime::yield_if_needed().await;
        }
        let outcomes = forward(context, items, false, None).await;

        let results = users.into_iter().zip(outcomes).map(|(((name, ..), _), outcome)| {
            let (code, message) = error_fields(&outcome);
            AlterUserScramCredentialsResult::default()
                .with_user(name.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn command(
    user: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<Command, Refusal> {
    if user.is_empty() {
        return Err(unacceptable("Username must not be empty"));
    }
    check_length("user name", user.as_bytes()).map_err(|it| unacceptable(&it.message))?;
    let mechanism = ScramMechanism::from_code(mechanism).ok_or_else(|| {
        Refusal::new(ResponseError::UnsupportedSaslMechanism, "Unknown SCRAM mechanism")
    })?;
    let credential = upsertion.map(|upsertion| credential(mechanism, upsertion)).transpose()?;
    Ok(Command::AlterCredential { user: user.into(), mechanism, credential })
}

fn credential(
    mechanism: ScramMechanism,
    upsertion: &ScramCredentialUpsertion,
) -> Result<ScramCredential, Refusal> {
    let ScramCredentialUpsertion { iterations, salt, salted_password: salted, .. } = upsertion;
    if *iterations < MIN_ITERATIONS {
        return Err(unacceptable("Too few iterations"));
    }
    if *iterations > MAX_ITERATIONS {
        return Err(unacceptable("Too many iterations"));
    }
    if salted.is_empty() {
        return Err(unacceptable("Salted password must not be empty"));
    }
    (check_length("salt", salt).and_then(|()| check_length("salted password", salted)))
        .map_err(|it| unacceptable(&it.message))?;
    Ok(ScramCredential::from_salted_password(mechanism, salt, iterations.unsigned_abs(), salted))
}

fn unacceptable(message: &str) -> Refusal {
    Refusal::new(ResponseError::UnacceptableCredential, message)
}
