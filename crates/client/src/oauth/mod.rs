//! OAuth 2 tokens for SASL OAUTHBEARER, under Kafka's settings: how a client gets them, and how a
//! listener checks them. No complaint quotes a token or a secret.

mod keys;
mod refreshed;
mod settings;
mod source;
#[cfg(test)]
mod tests;
mod tokens;
mod unsigned;
mod validator;

use std::time::{Duration, SystemTime};

pub use keys::Keys;
pub use refreshed::Unavailable;
pub use settings::{Settings, class};
pub use tokens::{Tokens, login};
pub use validator::{Bearer, Invalid, Validator};

type Claims = serde_json::Map<String, serde_json::Value>;

/// Since 1970, as are the times in a token.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn time(claims: &Claims, name: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(claims.get(name)?.as_f64()?).ok()
}
