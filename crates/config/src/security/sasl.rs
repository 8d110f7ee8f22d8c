//! The mechanisms and users of SASL.

use std::collections::BTreeMap;
use std::sync::Arc;

use kring_client::Secret;
use kring_client::jaas::{self, Complaint, Module};
use kring_client::oauth::{self, Validator, class};
use kring_client::sasl::{Login, Mechanism};

use super::scope::Scope;
use crate::given::{Entry, Given};
use crate::problem::{ConfigError, Warning, printable};
use crate::rule::items;

pub const JAAS_FILE_KEY: &str = "java.security.auth.login.config";
const JAAS_KEY: &str = "sasl.jaas.config";
const MECHANISMS: &str = "sasl.enabled.mechanisms";
const SERVER_HANDLER: &str = "sasl.server.callback.handler.class";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const SERVER_SECTION: &str = "KafkaServer";
const DIGEST_MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule";
/// As for any stored user.
const MAX_USER_BYTES: usize = 512;

#[derive(Clone)]
pub struct SaslListener {
    /// Each with how long its logins last, where 0 means for ever.
    mechanisms: Vec<(Mechanism, u64)>,
    pub plain_users: BTreeMap<String, Secret>,
    /// If OAUTHBEARER is enabled.
    pub validator: Option<Arc<Validator>>,
    pub max_request_bytes: usize,
}

impl SaslListener {
    pub(super) fn read(scope: &Scope, warnings: &mut Vec<Warning>) -> Result<Self, ConfigError> {
        let max_request_bytes = number(scope, "sasl.server.max.receive.size") as usize;
        let mut listener = Self {
            mechanisms: Vec::new(),
            plain_users: BTreeMap::new(),
            validator: None,
            max_request_bytes,
        };
        for name in items(scope.text(MECHANISMS)) {
            let mechanism = mechanism(name).map_err(|it| scope.error(MECHANISMS, it))?;
            let scope = scope.for_mechanism(name);
            listener.mechanisms.push((mechanism, number(&scope, "connections.max.reauth.ms")));
            let module = login_module(&scope, mechanism)?;
            if mechanism == Mechanism::OAuthBearer {
                listener.validator = Some(validator(&scope, module.as_ref(), warnings)?.into());
            } else if let Some(key) =
                [SERVER_HANDLER, LOGIN_HANDLER].iter().find(|it| scope.has_own(it))
            {
                return Err(scope.error(key, format!("is for OAUTHBEARER, and not for {name}")));
            } else if mechanism == Mechanism::Plain {
                listener.plain_users = module.iter().flat_map(Module::users).collect();
                if listener.plain_users.is_empty() {
                    return Err(lacks(&scope, mechanism, "user_NAME=\"PASSWORD\""));
                }
            }
        }
        if listener.mechanisms.is_empty() {
            return Err(scope.error(MECHANISMS, "must name a mechanism"));
        }
        Ok(listener)
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.iter().map(|(mechanism, _)| *mechanism)
    }

    /// How long a login lasts, where 0 means for ever. None for a mechanism that is not enabled.
    pub fn session_ms(&self, mechanism: Mechanism) -> Option<u64> {
        self.mechanisms.iter().find(|it| it.0 == mechanism).map(|(_, session_ms)| *session_ms)
    }
}

pub fn mechanism(name: &str) -> Result<Mechanism, String> {
    Mechanism::named(name).ok_or_else(|| {
        format!(
            "must be OAUTHBEARER, PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, not \"{}\"",
            printable(name)
        )
    })
}

pub fn login(scope: &Scope, mechanism: Mechanism) -> Result<Login, ConfigError> {
    let scope = scope.for_mechanism(mechanism.name());
    scope.entry(LOGIN_HANDLER).map_or(Ok(()), check_handler)?;
    let module = login_module(&scope, mechanism)?;
    if mechanism == Mechanism::OAuthBearer {
        let settings = oauth::Settings::of_client(module.as_ref(), |key| scope.written(key));
        return settings.and_then(|it| oauth::login(&it)).map_err(|fault| scope.fault(fault));
    }
    let login = module.and_then(|it| Login::of(mechanism, &it));
    login.ok_or_else(|| lacks(&scope, mechanism, "username=\"NAME\" password=\"PASSWORD\""))
}

fn validator(
    scope: &Scope,
    module: Option<&Module>,
    warnings: &mut Vec<Warning>,
) -> Result<Validator, ConfigError> {
    let settings = oauth::Settings::of_listener(module, |key| scope.written(key));
    let validator = settings.and_then(|it| Validator::read(&it)).map_err(|it| scope.fault(it))?;
    if let Some(entry) = scope.entry(SERVER_HANDLER).filter(|_| !validator.checks_signatures()) {
        warnings.push(entry.place.warning(format!(
            "listener {} takes unsigned tokens, so whoever reaches it can be any user",
            scope.listener
        )));
    }
    Ok(validator)
}

/// Whichever mechanism it is set for, a class of the user's own would never run.
pub fn check_handler(entry: &Entry) -> Result<(), ConfigError> {
    let classes = match entry.key {
        SERVER_HANDLER => [class::SIGNED_SERVER, class::UNSIGNED_SERVER],
        LOGIN_HANDLER => [class::SIGNED_LOGIN, class::UNSIGNED_LOGIN],
        _ => return Ok(()),
    };
    match entry.value.is_empty() || classes.contains(&&*entry.value) {
        true => Ok(()),
        false => Err(entry
            .error(format!("must be {}; Java plug-ins cannot be loaded", classes.join(" or ")))),
    }
}

pub fn first_user(given: &Given) -> Result<Option<(String, Secret)>, ConfigError> {
    const KEYS: [&str; 2] = ["kring.scram.first.user", "kring.scram.first.password"];
    let password = given.scoped().map(|(_, entry)| entry).find(|entry| entry.key == KEYS[1]);
    match (given.get(KEYS[0]), password.filter(|it| !it.secret.expose().is_empty())) {
        (Some(user), _) if user.value.len() > MAX_USER_BYTES => {
            Err(user.error(format!("must be at most {MAX_USER_BYTES} bytes long")))
        }
        (Some(user), Some(password)) => Ok(Some((user.value.clone(), password.secret.clone()))),
        (Some(user), None) => Err(user.error(format!("needs {}", KEYS[1]))),
        (None, Some(password)) => Err(password.error(format!("needs {}", KEYS[0]))),
        (None, None) => Ok(None),
    }
}

/// The name and password in the JAAS file's section for ZooKeeper. The whole file is checked, even
/// if nothing reads it.
pub fn zookeeper_login(given: &Given) -> Result<Option<(String, Secret)>, ConfigError> {
    let Some(entry) = given.get(JAAS_FILE_KEY) else { return Ok(None) };
    let scope = Scope::of_client(given, entry);
    let Some(file) = scope.file(JAAS_FILE_KEY)? else { return Ok(None) };
    let sections = jaas::parse_file(&file).map_err(|it| malformed(&scope, JAAS_FILE_KEY, it))?;
    let section = sections.get("Client").filter(|_| given.get("zookeeper.connect").is_some());
    let Some(modules) = section else { return Ok(None) };
    // ZooKeeper's client takes the name and the password from Kafka's modules too.
    let known =
        [DIGEST_MODULE, Mechanism::Plain.login_module(), Mechanism::ScramSha256.login_module()];
    let login = match &modules[..] {
        [module] if known.contains(&&*module.class) => {
            module.option("username").zip(module.option("password"))
        }
        _ => None,
    };
    let (user, password) = login.ok_or_else(|| {
        let entry = format!("{DIGEST_MODULE} required username=\"NAME\" password=\"PASSWORD\";");
        scope.error(
            JAAS_FILE_KEY,
            format!("must have in its section Client, for ZooKeeper: {entry}"),
        )
    })?;
    Ok(Some((user.expose().to_owned(), password.clone())))
}

/// The listener's name in the scope of a key, which for some keys may go on with a mechanism.
pub fn without_mechanism<'a>(scope: &'a str, key: &str) -> &'a str {
    let is_shared =
        key.starts_with("ssl.") || [MECHANISMS, "sasl.server.max.receive.size"].contains(&key);
    let known = Mechanism::ALL.map(Mechanism::name).into_iter().chain(["GSSAPI"]);
    let is_mechanism = |name: &str| known.clone().any(|it| it.eq_ignore_ascii_case(name));
    scope.rsplit_once('.').filter(|it| !is_shared && is_mechanism(it.1)).map_or(scope, |it| it.0)
}

fn number(scope: &Scope, key: &str) -> u64 {
    scope.text(key).parse().expect("the value was checked")
}

fn lacks(scope: &Scope, mechanism: Mechanism, options: &str) -> ConfigError {
    let (name, module) = (mechanism.name(), mechanism.login_module());
    scope.error(JAAS_KEY, format!("must be, for {name}: {module} required {options};"))
}

fn login_module(scope: &Scope, mechanism: Mechanism) -> Result<Option<Module>, ConfigError> {
    let (key, modules) = match scope.secret(JAAS_KEY) {
        Some(text) => (JAAS_KEY, jaas::parse_entries(text)),
        None => match scope.file(JAAS_FILE_KEY)? {
            Some(file) => (JAAS_FILE_KEY, own_section(scope, &file)),
            None => return Ok(None),
        },
    };
    let modules = modules.map_err(|complaint| malformed(scope, key, complaint))?;
    let is_known =
        |module: &Module| Mechanism::ALL.iter().any(|it| it.login_module() == module.class);
    if !modules.iter().all(is_known) {
        let known = "org.apache.kafka.common.security.plain.PlainLoginModule, and its \
                     scram.ScramLoginModule and oauthbearer.OAuthBearerLoginModule";
        return Err(
            scope.error(key, format!("names a Java plug-in; the login modules are {known}"))
        );
    }
    Ok(modules.into_iter().find(|module| module.class == mechanism.login_module()))
}

fn malformed(scope: &Scope, key: &str, complaint: Complaint) -> ConfigError {
    let entry = "CLASS required KEY=\"VALUE\" KEY=\"VALUE\";";
    scope.error(key, format!("{complaint}. It must have entries like: {entry}"))
}

fn own_section(scope: &Scope, file: &[u8]) -> Result<Vec<Module>, Complaint> {
    let mut sections = jaas::parse_file(file)?;
    let own = format!("{}.{SERVER_SECTION}", scope.listener.to_ascii_lowercase());
    Ok(sections.remove(&own).or_else(|| sections.remove(SERVER_SECTION)).unwrap_or_default())
}
