//! The settings as one listener, or a client, sees them.

use std::path::Path;

use kring_client::read_bounded;
use kring_client::tls::{Fault, Settings};

use crate::given::{Entry, Given};
use crate::problem::{ConfigError, printable};
use crate::roles::CONTROLLER_LISTENERS;
use crate::table::table;

#[derive(Clone)]
pub struct Scope<'a> {
    pub given: &'a Given,
    /// Empty for a client.
    pub listener: &'a str,
    /// The narrowest first, and the empty one last.
    scopes: Vec<String>,
    /// The entry that asks for security, and is blamed for a key that is missing.
    origin: &'a Entry,
}

impl<'a> Scope<'a> {
    pub fn of_listener(given: &'a Given, listener: &'a str) -> Self {
        let origin = given.get("listeners").or(given.get("listener.security.protocol.map"));
        let origin = origin.or(given.get(CONTROLLER_LISTENERS));
        let origin = origin.expect("by default no listener is secured");
        let scopes = vec![listener.to_ascii_lowercase(), String::new()];
        Self { given, listener, scopes, origin }
    }

    pub fn of_client(given: &'a Given, origin: &'a Entry) -> Self {
        Self { given, listener: "", scopes: vec![String::new()], origin }
    }

    pub fn for_mechanism(&self, mechanism: &str) -> Self {
        let mut narrower = self.clone();
        narrower.scopes.insert(0, format!("{}.{mechanism}", self.listener).to_ascii_lowercase());
        narrower
    }

    fn find(&self, scope: &str, key: &str) -> Option<&'a Entry> {
        self.given.scoped().rfind(|it| it.0 == scope && it.1.key == key).map(|(_, entry)| entry)
    }

    /// The entry that decides, which may be empty.
    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.scopes.iter().find_map(|scope| self.find(scope, key))
    }

    pub fn has_own(&self, key: &str) -> bool {
        self.find(&self.scopes[0], key).is_some()
    }

    /// The value or else the default.
    pub fn text(&self, key: &str) -> &'a str {
        let default = || table().broker_key(key).and_then(|(_, key)| key.default);
        self.entry(key).map(|entry| entry.value.as_str()).or_else(default).unwrap_or_default()
    }

    pub fn secret(&self, key: &str) -> Option<&'a str> {
        self.entry(key).map(|entry| entry.secret.expose()).filter(|secret| !secret.is_empty())
    }

    /// The contents of the file that the key names, if it names one.
    pub fn file(&self, key: &str) -> Result<Option<Vec<u8>>, ConfigError> {
        let read = |path: &str| {
            read_bounded(Path::new(path)).map_err(|cause| {
                self.error(key, format!("names {}, which cannot be read: {cause}", printable(path)))
            })
        };
        Some(self.text(key)).filter(|path| !path.is_empty()).map(read).transpose()
    }

    /// What the user wrote, which may be a secret or empty.
    pub fn written(&self, key: &str) -> Option<&'a str> {
        self.secret(key).or(self.entry(key).map(|entry| entry.value.as_str()))
    }

    pub fn tls_settings(&self) -> Settings<'a> {
        Settings::gather(|key| self.written(key))
    }

    pub fn fault(&self, fault: Fault) -> ConfigError {
        self.error(fault.key, fault.complaint)
    }

    /// An error that begins with the key, at its own place if it has one.
    pub fn error(&self, key: &str, complaint: impl AsRef<str>) -> ConfigError {
        let place = &self.entry(key).unwrap_or(self.origin).place;
        let complaint = complaint.as_ref();
        let complaint = self.entry(key).map_or(complaint, |entry| entry.discreet(complaint));
        let whose = match self.listener {
            "" => String::new(),
            listener => format!(" of listener {listener}"),
        };
        place.error(format!("{key}{whose} {complaint}"))
    }
}
