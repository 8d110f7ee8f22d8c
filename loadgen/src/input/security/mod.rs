//! How a client secures its connections, from the Java client's settings.
//!
//! No secret is recorded or quoted.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use kring_client::sasl::{Login, Mechanism};
use kring_client::{jaas, oauth, tls};
use rustls::ClientConfig;

use super::properties::Property;
use super::reader::Reader;

/// Settings that name Java code, each with the layer in which Java would run it.
const PLUG_INS: [(&str, &str); 6] = [
    ("", "security.providers"),
    ("SSL", "ssl.engine.factory.class"),
    ("SSL", "ssl.provider"),
    ("SSL", "ssl.secure.random.implementation"),
    ("SASL", "sasl.client.callback.handler.class"),
    ("SASL", "sasl.login.class"),
];
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const STORE_TYPES: [&str; 3] = ["JKS", "PKCS12", "PEM"];
pub const PLAINTEXT: &str = "PLAINTEXT";
pub const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Arc<Login>>,
}

impl Security {
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let protocol = reader.choice("security.protocol", &PROTOCOLS)?;
        let security = Self {
            tls: protocol.ends_with("SSL").then(|| tls(reader)).transpose()?.map(Arc::new),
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

fn tls(reader: &mut Reader) -> Result<ClientConfig> {
    reader.unrecorded_choice("ssl.keystore.type", &STORE_TYPES)?;
    reader.unrecorded_choice("ssl.truststore.type", &STORE_TYPES)?;
    reader.unrecorded_choice("ssl.keymanager.algorithm", &["SunX509", "PKIX"])?;
    reader.unrecorded_choice("ssl.trustmanager.algorithm", &["PKIX", "SunX509"])?;
    // These four are recorded in the result.
    reader.choice("ssl.endpoint.identification.algorithm", &["https", ""])?;
    reader.choice("ssl.protocol", &["TLSv1.3", "TLSv1.2", "TLS"])?;
    reader.text("ssl.enabled.protocols", "TLSv1.2,TLSv1.3");
    reader.text("ssl.cipher.suites", "");
    let settings = tls::Settings::gather(|key| Some(&reader.unrecorded_or_empty(key)?.value));
    tls::client_config(&settings).map_err(|fault| locate(reader, fault))
}

fn locate(reader: &mut Reader, tls::Fault { key, complaint }: tls::Fault) -> anyhow::Error {
    let blamed = if reader.unrecorded(key).is_some() { key } else { "security.protocol" };
    anyhow!("{}: {key} {complaint}", reader.place(blamed))
}

fn login(reader: &mut Reader) -> Result<Login> {
    let names = Mechanism::ALL.map(Mechanism::name);
    let form = |mechanism: Mechanism| {
        format!("{} required username=\"USER\" password=\"PASSWORD\";", mechanism.login_module())
    };
    let place = reader.place("security.protocol");
    // Java's default is GSSAPI.
    (reader.unrecorded("sasl.mechanism")).ok_or_else(|| {
        anyhow!("{place}: SASL needs sasl.mechanism; allowed: {}", names.join(", "))
    })?;
    let mechanism = Mechanism::named(reader.choice("sasl.mechanism", &names)?).expect("a choice");
    if mechanism == Mechanism::OAuthBearer {
        return login_with_tokens(reader);
    }
    if let Some(handler) = reader.unrecorded(LOGIN_HANDLER) {
        return Err(handler.refuse("is supported only with OAUTHBEARER; remove it"));
    }
    let entry = (reader.unrecorded("sasl.jaas.config")).ok_or_else(|| {
        anyhow!("{place}: SASL needs sasl.jaas.config, such as: {}", form(mechanism))
    })?;
    login_in(&entry.value, mechanism)
        .map_err(|complaint| entry.refuse(format!("{complaint}; write it as: {}", form(mechanism))))
}

fn login_with_tokens(reader: &mut Reader) -> Result<Login> {
    let class = oauth::class::LOGIN_MODULE;
    let read = |entry: &Property| match jaas::parse_entries(&entry.value) {
        Ok(mut modules) if modules.len() == 1 && modules[0].class == class => Ok(modules.remove(0)),
        Ok(_) => Err(entry.refuse(format!("must have one entry, for {class}"))),
        Err(complaint) => Err(entry.refuse(complaint)),
    };
    let module = reader.unrecorded("sasl.jaas.config").map(read).transpose()?;
    let settings =
        oauth::Settings::of_client(module.as_ref(), |key| Some(&reader.unrecorded(key)?.value));
    settings.and_then(|it| oauth::login(&it)).map_err(|fault| locate(reader, fault))
}

fn login_in(entry: &str, mechanism: Mechanism) -> Result<Login, jaas::Complaint> {
    let [module] = &jaas::parse_entries(entry)?[..] else { return Err("must have one entry") };
    if !matches!(module.class.rsplit('.').next(), Some("PlainLoginModule" | "ScramLoginModule")) {
        return Err("must name PlainLoginModule or ScramLoginModule");
    }
    if module.options().any(|(name, _)| !["username", "password"].contains(&name)) {
        return Err("has an option other than username and password");
    }
    Login::of(mechanism, module).ok_or("needs a username and a password")
}
