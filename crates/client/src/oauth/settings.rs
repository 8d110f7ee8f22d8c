//! The settings and JAAS options of OAUTHBEARER.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::jaas::Module;
use crate::tls::{self, Fault};

/// The Java classes whose work is built in.
pub mod class {
    macro_rules! classes {
        ($($name:ident = $class:literal;)*) => {$(
            pub const $name: &str = concat!("org.apache.kafka.common.security.oauthbearer.", $class);
        )*};
    }

    classes! {
        LOGIN_MODULE = "OAuthBearerLoginModule";
        SIGNED_LOGIN = "OAuthBearerLoginCallbackHandler";
        UNSIGNED_LOGIN = "internals.unsecured.OAuthBearerUnsecuredLoginCallbackHandler";
        SIGNED_SERVER = "OAuthBearerValidatorCallbackHandler";
        UNSIGNED_SERVER = "internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler";
        DEFAULT_RETRIEVER = "DefaultJwtRetriever";
        CREDENTIALS_RETRIEVER = "ClientCredentialsJwtRetriever";
        FILE_RETRIEVER = "FileJwtRetriever";
        DEFAULT_VALIDATOR = "DefaultJwtValidator";
        BROKER_VALIDATOR = "BrokerJwtValidator";
        CLIENT_VALIDATOR = "ClientJwtValidator";
    }
}

pub const JAAS: &str = "sasl.jaas.config";
pub const VALIDATOR: &str = "sasl.oauthbearer.jwt.validator.class";
pub const SUBJECT_CLAIM: &str = "sasl.oauthbearer.sub.claim.name";

/// A final `_` makes a prefix.
const OPTIONS: [&str; 17] = [
    "clientId",
    "clientSecret",
    "scope",
    "extension_",
    "ssl.keystore.type",
    "ssl.truststore.type",
    "unsecuredLoginExtension_",
    "unsecuredLoginLifetimeSeconds",
    "unsecuredLoginListClaim_",
    "unsecuredLoginNumberClaim_",
    "unsecuredLoginPrincipalClaimName",
    "unsecuredLoginScopeClaimName",
    "unsecuredLoginStringClaim_",
    "unsecuredValidatorAllowableClockSkewMs",
    "unsecuredValidatorPrincipalClaimName",
    "unsecuredValidatorRequiredScope",
    "unsecuredValidatorScopeClaimName",
];

/// The values that the user has given, and the options of the JAAS entry. An empty one is none.
pub struct Settings<'a> {
    values: BTreeMap<&'static str, &'a str>,
    options: BTreeMap<&'a str, &'a str>,
}

impl<'a> Settings<'a> {
    /// Asks for every key that [`super::login`] reads.
    pub fn of_client(
        module: Option<&'a Module>,
        value: impl FnMut(&'static str) -> Option<&'a str>,
    ) -> Result<Self, Fault> {
        Self::gather(&super::tokens::KEYS, module, value)
    }

    /// Asks for every key that [`super::Validator::read`] reads.
    pub fn of_listener(
        module: Option<&'a Module>,
        value: impl FnMut(&'static str) -> Option<&'a str>,
    ) -> Result<Self, Fault> {
        Self::gather(&super::validator::KEYS, module, value)
    }

    fn gather(
        keys: &[&'static str],
        module: Option<&'a Module>,
        mut value: impl FnMut(&'static str) -> Option<&'a str>,
    ) -> Result<Self, Fault> {
        let values = keys.iter().filter_map(|key| Some((*key, value(key)?))).collect();
        let options: BTreeMap<_, _> = module.into_iter().flat_map(Module::options).collect();
        let is_known = |name: &&str| {
            let covers = |it: &str| it == *name || (it.ends_with('_') && name.starts_with(it));
            OPTIONS.into_iter().chain(tls::Settings::keys()).any(covers)
        };
        match options.keys().all(is_known) {
            true => Ok(Self { values, options }),
            false => {
                Err(Fault::new(JAAS, "has an option that OAuthBearerLoginModule does not take"))
            }
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        self.values.get(key).copied().filter(|value| !value.is_empty())
    }

    pub(super) fn option(&self, name: &str) -> Option<&'a str> {
        self.options.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The options whose names have this prefix, without it.
    pub(super) fn options(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let options = self.options.iter();
        options.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, *value)))
    }

    /// As in Java, TLS towards the issuer is set up by options, and not by the `ssl.` settings.
    pub(super) fn tls(&self) -> Result<rustls::ClientConfig, Fault> {
        let settings = tls::Settings::gather(|key| self.options.get(key).copied());
        tls::client_config(&settings).map_err(|Fault { key, complaint }| {
            Fault::new(JAAS, format!("cannot set up HTTPS: its option {key} {complaint}"))
        })
    }

    pub(super) fn is_on(&self, key: &'static str) -> Result<bool, Fault> {
        let value = self.get(key).unwrap_or("false").to_ascii_lowercase();
        value.parse().map_err(|_| Fault::new(key, "must be true or false"))
    }

    pub(super) fn number<T: FromStr>(&self, key: &'static str, default: T) -> Result<T, Fault> {
        let value = self.get(key).map_or(Ok(default), str::parse);
        value.map_err(|_| Fault::new(key, "must be a number from 0 up"))
    }

    pub(super) fn millis(&self, key: &'static str, default: u64) -> Result<Duration, Fault> {
        self.number(key, default).map(Duration::from_millis)
    }

    pub(super) fn number_option(&self, name: &str, default: u32) -> Result<u32, Fault> {
        let value = self.option(name).map_or(Ok(default), str::parse);
        value.map_err(|_| Fault::new(JAAS, format!("must have a whole number from 0 up in {name}")))
    }

    /// The first class is the default.
    pub(super) fn class(
        &self,
        key: &'static str,
        classes: &[&'static str],
    ) -> Result<&'static str, Fault> {
        let named = self.get(key).unwrap_or(classes[0]);
        classes.iter().copied().find(|class| *class == named).ok_or_else(|| {
            let classes = classes.join(" or ");
            Fault::new(key, format!("must be {classes}; Java plug-ins cannot be loaded"))
        })
    }
}
