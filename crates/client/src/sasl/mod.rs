//! The messages of PLAIN (RFC 4616) and SCRAM (RFC 5802) for the side that logs in, without I/O.

mod claim;
mod credential;
pub mod scram;

pub use claim::{BadServer, Claim};
pub use credential::{ScramCredential, ScramMechanism};

use crate::jaas::Module;
use crate::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.scram().map_or("PLAIN", ScramMechanism::name)
    }

    pub fn scram(self) -> Option<ScramMechanism> {
        match self {
            Self::Plain => None,
            Self::ScramSha256 => Some(ScramMechanism::Sha256),
            Self::ScramSha512 => Some(ScramMechanism::Sha512),
        }
    }

    /// Its class in a JAAS entry.
    pub fn login_module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            _ => "org.apache.kafka.common.security.scram.ScramLoginModule",
        }
    }
}

impl Login {
    /// None unless the entry has a name and a password that SASL can carry.
    pub fn of(mechanism: Mechanism, module: &Module) -> Option<Self> {
        let is_sound = |it: &&Secret| !it.expose().is_empty() && !it.expose().contains('\0');
        let user = module.option("username").filter(is_sound)?.expose().to_owned();
        Some(Self {
            mechanism,
            user,
            password: module.option("password").filter(is_sound)?.clone(),
        })
    }
}
