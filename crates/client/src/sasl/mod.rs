//! The messages of PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628) for the side that
//! logs in.

pub mod bearer;
mod claim;
mod credential;
pub mod scram;

use std::sync::Arc;

pub use claim::{BadServer, Claim};
pub use credential::{ScramCredential, ScramMechanism};

use crate::jaas::Module;
use crate::oauth::{self, Tokens, Unavailable};
use crate::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

#[derive(Clone, Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub proof: Proof,
}

#[derive(Clone, Debug)]
pub enum Proof {
    Password(Secret),
    Token(Arc<Tokens>),
}

impl Mechanism {
    pub const ALL: [Self; 4] =
        [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OAuthBearer => "OAUTHBEARER",
            _ => self.scram().map_or("PLAIN", ScramMechanism::name),
        }
    }

    pub fn scram(self) -> Option<ScramMechanism> {
        match self {
            Self::Plain | Self::OAuthBearer => None,
            Self::ScramSha256 => Some(ScramMechanism::Sha256),
            Self::ScramSha512 => Some(ScramMechanism::Sha512),
        }
    }

    /// Its class in a JAAS entry.
    pub fn login_module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::OAuthBearer => oauth::class::LOGIN_MODULE,
            _ => "org.apache.kafka.common.security.scram.ScramLoginModule",
        }
    }
}

impl Login {
    /// None unless the entry has a name and a password that SASL can carry.
    pub fn of(mechanism: Mechanism, module: &Module) -> Option<Self> {
        let is_sound = |it: &&Secret| !it.expose().is_empty() && !it.expose().contains('\0');
        let user = module.option("username").filter(is_sound)?.expose().to_owned();
        let password = module.option("password").filter(is_sound)?.clone();
        Some(Self { mechanism, user, proof: Proof::Password(password) })
    }

    pub fn password(&self) -> Option<&Secret> {
        match &self.proof {
            Proof::Password(password) => Some(password),
            Proof::Token(_) => None,
        }
    }

    /// Also returns the first message. It waits only if there is no token that is still valid.
    pub async fn claim(&self) -> Result<(Claim, String), Unavailable> {
        Ok(match &self.proof {
            Proof::Password(password) => Claim::with_password(self.mechanism, &self.user, password),
            Proof::Token(tokens) => (Claim::after_token(), tokens.message().await?),
        })
    }
}
