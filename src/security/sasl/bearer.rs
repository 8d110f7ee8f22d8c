//! The side that checks a login with OAUTHBEARER.

use kring_client::oauth::{Bearer, Invalid, Keys, Validator};
use kring_client::sasl::bearer::Request;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenRefusal {
    #[error("its token {0}")]
    Invalid(#[from] Invalid),
    #[error("it asked to act as another user than its token's")]
    OtherUser { asked: String, own: String },
}

pub fn check_token(
    validator: &Validator,
    keys: &Keys,
    request: &Request,
) -> Result<Bearer, TokenRefusal> {
    let bearer = validator.check(request.token, keys)?;
    match request.acting_as.filter(|asked| *asked != bearer.user) {
        Some(asked) => Err(TokenRefusal::OtherUser { asked: asked.into(), own: bearer.user }),
        None => Ok(bearer),
    }
}

impl TokenRefusal {
    /// Kafka's words for the client, which do not say what is wrong with a token.
    pub fn message(&self) -> String {
        match self {
            Self::Invalid(Invalid::Scope(scopes)) => {
                format!(r#"{{"status":"insufficient_scope", "scope":"{scopes}"}}"#)
            }
            Self::Invalid(_) => r#"{"status":"invalid_token"}"#.into(),
            Self::OtherUser { asked, own } => format!(
                "Authentication failed: Client requested an authorization id ({asked}) that is \
                 different from the token's principal name ({own})"
            ),
        }
    }
}
