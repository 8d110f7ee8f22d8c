//! DescribeUserScramCredentials, which tells only mechanisms and iteration counts.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;
use kring_rules::link::Refusal;
use kring_rules::metadata::Credentials;

use super::text;
use crate::api::admin::forwarding::distinct;
use crate::api::{Context, Handler};

impl Handler for DescribeUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> DescribeUserScramCredentialsResponse {
        let image = context.shard.image();
        let names: Vec<_> = self.users.into_iter().flatten().map(|user| user.name).collect();
        let users = match names.is_empty() {
            true => image.credentials.users().map(|(name, _)| (text(name), false)).collect(),
            false => distinct(names, StrBytes::clone),
        };
        let results = users.into_iter().map(|(name, is_repeated)| {
            let result = DescribeUserScramCredentialsResult::default().with_user(name.clone());
            match describe(&image.credentials, &name, is_repeated) {
                Ok(infos) => result.with_credential_infos(infos),
                Err(Refusal { code, message }) => {
                    result.with_error_code(code).with_error_message(Some(message.into()))
                }
            }
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn describe(
    all: &Credentials,
    user: &str,
    is_repeated: bool,
) -> Result<Vec<CredentialInfo>, Refusal> {
    if is_repeated {
        let message = format!(
            "Cannot describe SCRAM credentials for the same user twice in a single request: {user}"
        );
        return Err(Refusal::new(ResponseError::DuplicateResource, message));
    }
    let credentials = all.of_user(user).ok_or_else(|| {
        let message = format!("Attempt to describe a user credential that does not exist: {user}");
        Refusal::new(ResponseError::ResourceNotFound, message)
    })?;
    let infos = credentials.iter().map(|(mechanism, credential)| {
        CredentialInfo::default()
            .with_mechanism(mechanism.code())
            .with_iterations(credential.iterations.cast_signed())
    });
    Ok(infos.collect())
}
