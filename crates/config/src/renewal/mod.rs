//! New certificates, users and other security settings for a node that is running.
//!
//! The settings of the start are read again, under the node's overrides. What comes of that takes
//! the place of the old as a whole, or not at all. Connections keep what they began with.

mod certificate;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, fs};

use crate::given::{Given, Written, is_security_key};
use crate::layers::Overrides;
use crate::listeners::Layout;
use crate::overrides::{BrokerKey, InvalidOverride};
use crate::problem::{ConfigError, Mistakes, Place, Warning, printable};
use crate::rule::Kind;
use crate::security::Security;
use crate::setting::Class;
use crate::table::{Config, dynamic};

/// All settings that come from one start share it.
#[derive(Default)]
pub struct Renewal {
    start: Option<(Given, Layout)>,
    /// Its lock is held while files are read, so that an older reading never replaces a newer one.
    wanted: Mutex<Wanted>,
    current: Mutex<Arc<Security>>,
}

#[derive(Default)]
struct Wanted {
    /// Those that were last asked for.
    overrides: Overrides,
    sasl_in_force: Overrides,
}

impl Renewal {
    pub fn new(start: Option<(Given, Layout)>, security: &Arc<Security>) -> Self {
        Self { start, wanted: Mutex::default(), current: Mutex::new(Arc::clone(security)) }
    }
}

/// Whether only its own broker can judge an override, by its files or by what it started with.
pub fn is_local_key(name: &str) -> bool {
    BrokerKey::named(name).is_some_and(|BrokerKey { setting, key, .. }| {
        dynamic::FIXED.contains(&key.name)
            || (is_security_key(key.name) && setting.class == Class::Served)
    })
}

impl Config {
    /// What new connections are secured with.
    pub fn current_security(&self) -> Arc<Security> {
        Arc::clone(&locked(&self.layers.renewal.current))
    }

    /// Refuses a new value for a key on which only a start acts.
    pub fn check_unchanged(&self, name: &str, value: &str) -> Result<(), InvalidOverride> {
        let Some(found) = BrokerKey::named(name).filter(|it| self.needs_restart(it)) else {
            return Ok(());
        };
        let (given, _) = self.start();
        let entry = |scope| given.scoped().rfind(|it| it.0 == scope && it.1.key == found.key.name);
        let entry = entry(&*found.scope).or_else(|| entry("")).map(|(_, entry)| entry);
        let is_same = match found.key.rule.kind() {
            // Comparing would tell whoever tries that a guess is right.
            Kind::Password => false,
            _ => found.key.rule.check(value).is_ok_and(|value| {
                let stated = entry.map(|it| &*it.value).or(found.key.default).unwrap_or_default();
                value == stated || self.layers.derived.get(name) == Some(&value)
            }),
        };
        let message = format!(
            "{} changes only with a restart: set it in the broker's file.",
            printable(name)
        );
        if is_same { Ok(()) } else { Err(InvalidOverride(message)) }
    }

    /// Whether this node could go on under these overrides of its own. It reads files.
    pub fn check_security(&self, overrides: &Overrides) -> Result<(), InvalidOverride> {
        let (given, new) = self.read_security(overrides, &mut Vec::new())?;
        let (old, (_, layout)) = (self.current_security(), self.start());
        for name in layout.bound.iter().map(|(listener, _)| &listener.name) {
            let tls = |all: &Security| Some(all.listener(name)?.tls.as_ref()?.config.clone());
            let is_allowed = |key: &str| {
                let scopes = [name.to_ascii_lowercase(), String::new()];
                let entry =
                    |scope: &String| given.scoped().find(|it| it.0 == scope && it.1.key == key);
                scopes.iter().find_map(entry).is_some_and(|(_, entry)| entry.value == "true")
            };
            if let Some((old, new)) = tls(&old).zip(tls(&new)) {
                certificate::check_succession(old, new, is_allowed).map_err(|complaint| {
                    InvalidOverride(format!("The new certificate of listener {name} {complaint}."))
                })?;
            }
        }
        Ok(())
    }

    /// Puts these overrides of this node's in force, or without any reads the latest ones' files
    /// again. If that fails, all stays as it is.
    pub fn renew_security(
        &self,
        overrides: Option<Overrides>,
    ) -> Result<Vec<Warning>, InvalidOverride> {
        let (mut wanted, mut warnings) = (locked(&self.layers.renewal.wanted), Vec::new());
        if let Some(overrides) = overrides {
            wanted.overrides = overrides;
        }
        let (_, mut security) = self.read_security(&wanted.overrides, &mut warnings)?;
        let mut sasl = wanted.overrides.clone();
        sasl.retain(|key, _| key.contains("sasl."));
        if std::mem::replace(&mut wanted.sasl_in_force, sasl) == wanted.sasl_in_force {
            security.keep_issuers_keys_of(&self.current_security());
        }
        security.keep_nodes_logins_of(self.security(), &self.start().1);
        *locked(&self.layers.renewal.current) = Arc::new(security);
        warnings.retain(Warning::is_of_run_time);
        Ok(warnings)
    }

    /// For a start at which the stored overrides cannot be read. A key store lets nobody in, so
    /// those of the start may stand in; any other setting of the start might undo a restriction.
    pub fn renew_all_but_key_stores(&self) -> Result<(), InvalidOverride> {
        let stored = locked(&self.layers.renewal.wanted).overrides.clone();
        let mut others = stored.clone();
        others.retain(|key, _| !key.contains("ssl.key"));
        self.renew_security(Some(others))?;
        locked(&self.layers.renewal.wanted).overrides = stored;
        Ok(())
    }

    fn read_security(
        &self,
        overrides: &Overrides,
        warnings: &mut Vec<Warning>,
    ) -> Result<(Given, Security), ConfigError> {
        let (given, layout) = self.start();
        let is_renewed = |(name, value): &(&String, &String)| {
            is_local_key(name)
                && BrokerKey::check(name, value, true).is_ok_and(|it| !self.needs_restart(&it.0))
        };
        let names = given.get("config.providers").map(|it| (it.key, &it.value));
        let providers = given.references.iter().filter(|it| it.0.starts_with("config.providers."));
        let pairs = providers.chain(overrides.iter().filter(is_renewed));
        let written = names.into_iter().chain(pairs.map(|(key, value)| (&**key, value))).map(
            |(key, value)| Written { key: key.into(), value: value.clone(), place: Place::RunTime },
        );
        let (variables, mut mistakes) = (Vec::from_iter(std::env::vars_os()), Mistakes::default());
        let later = Given::check(written.collect(), &variables, warnings, &mut mistakes);
        mistakes.finish()?;
        // Opening a pipe or a terminal would hold a thread for ever.
        for (_, entry) in later.scoped().filter(|(_, entry)| entry.key.ends_with(".location")) {
            if fs::metadata(&entry.value).is_ok_and(|it| !it.is_file()) {
                return Err(entry.error("must name a regular file"));
            }
        }
        let given = given.under(later);
        Security::read(&given, layout, warnings).map(|security| (given, security))
    }

    /// Nodes log in to each other as they did at their start, so their listener's SASL stays too.
    fn needs_restart(&self, BrokerKey { scope, setting, key }: &BrokerKey) -> bool {
        let (_, layout) = self.start();
        let mut for_nodes =
            layout.inter_broker.iter().chain(layout.controller.iter().map(|it| &it.0));
        let is_reached = |name: &String| {
            let name = name.to_ascii_lowercase();
            scope.is_empty() || *scope == name || scope.starts_with(&format!("{name}."))
        };
        let logs_in = [&self.security().inter_broker, &self.security().controller]
            .iter()
            .any(|calling| calling.login.is_some());
        let is_sasl = key.name.starts_with("sasl.") && setting.class == Class::Served;
        dynamic::FIXED.contains(&key.name) || (is_sasl && logs_in && for_nodes.any(is_reached))
    }

    fn start(&self) -> &(Given, Layout) {
        self.layers.renewal.start.as_ref().expect("settings come from a start")
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl From<ConfigError> for InvalidOverride {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Invalid { message, .. } => Self(message),
            ConfigError::Several(all) => {
                Self(Vec::from_iter(all.into_iter().map(|it| Self::from(it).0)).join("; "))
            }
            error @ ConfigError::Unreadable { .. } => Self(error.to_string()),
        }
    }
}

/// It holds passwords.
impl fmt::Debug for Renewal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Renewal").finish_non_exhaustive()
    }
}

/// It follows from the other layers, which are compared.
impl PartialEq for Renewal {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
