//! How a client secures its connections, from the Java client's settings.
//!
//! No secret is recorded or quoted.

mod jaas;
mod pem;
mod stores;
#[cfg(test)]
mod tests;
mod tls;
mod verifier;

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustls::ClientConfig;

use super::reader::Reader;

/// Settings that name Java code, each with the layer in which Java would run it.
const PLUG_INS: [(&str, &str); 7] = [
    ("", "security.providers"),
    ("SSL", "ssl.engine.factory.class"),
    ("SSL", "ssl.provider"),
    ("SSL", "ssl.secure.random.implementation"),
    ("SASL", "sasl.client.callback.handler.class"),
    ("SASL", "sasl.login.callback.handler.class"),
    ("SASL", "sasl.login.class"),
];
pub const PLAINTEXT: &str = "PLAINTEXT";
pub const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Arc<Login>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

#[derive(PartialEq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl Security {
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let protocol = reader.choice("security.protocol", &PROTOCOLS)?;
        let security = Self {
            tls: protocol.ends_with("SSL").then(|| tls::read(reader)).transpose()?.map(Arc::new),
            login: protocol.starts_with("SASL").then(|| login(reader)).transpose()?.map(Arc::new),
        };
        let mut in_force = PLUG_INS.into_iter().filter(|(layer, _)| protocol.contains(layer));
        if let Some(plug_in) = in_force.find_map(|(_, key)| reader.unrecorded(key)) {
            return Err(plug_in.refuse("is not supported; remove it"));
        }
        Ok(security)
    }

    pub fn protocol(&self) -> &'static str {
        PROTOCOLS[usize::from(self.tls.is_some()) + 2 * usize::from(self.login.is_some())]
    }
}

impl Mechanism {
    const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

fn login(reader: &mut Reader) -> Result<Login> {
    let names = Mechanism::ALL.map(Mechanism::name);
    let mut needed = |key, what: &str| {
        let place = reader.place("security.protocol").to_owned();
        reader.unrecorded(key).ok_or_else(|| anyhow!("{place}: SASL needs {key}{what}"))
    };
    // Java's default is GSSAPI.
    needed("sasl.mechanism", &format!("; allowed: {}", names.join(", ")))?;
    let entry = needed("sasl.jaas.config", &format!(", such as: {}", jaas::FORM))?;
    let name = reader.choice("sasl.mechanism", &names)?;
    let mechanism = Mechanism::ALL.into_iter().find(|one| one.name() == name).expect("a choice");
    let (user, password) = jaas::credentials(&entry.value)
        .map_err(|fault| entry.refuse(format!("{fault}; write it as: {}", jaas::FORM)))?;
    Ok(Login { mechanism, user, password })
}
