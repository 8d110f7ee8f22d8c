//! Settings in `KAFKA_*` variables, named as in Apache Kafka's container image.

use std::ffi::OsString;
use std::path::Path;

use kring_client::read_bounded;

use super::address::Listener;
use super::field::Field;
use super::given::Written;
use super::problem::{ConfigError, Mistakes, Place, printable};
use super::security::JAAS_FILE_KEY;

const PREFIX: &str = "KAFKA_";
const SECRETS: &str = "/etc/kafka/secrets";

/// Each names a file among the secrets, whose path or whose text is the value of a key.
const FILE_VARIABLES: [(&str, &str); 5] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];

/// Kafka's scripts and its image read these themselves, as they do all that end in `_OPTS`.
const NO_SETTINGS: [&str; 9] = [
    "DEBUG",
    "HOME",
    "JMX_HOSTNAME",
    "JMX_PORT",
    "LOG4J_LOGGERS",
    "LOG4J_ROOT_LOGLEVEL",
    "OPTS",
    "TOOLS_LOG4J_LOGLEVEL",
    "VERSION",
];

/// In the order of the variables' names, and those that name files last, since they win.
pub fn read(variables: &[(OsString, OsString)], mistakes: &mut Mistakes) -> Vec<Written> {
    let mut variables: Vec<_> = variables.iter().collect();
    variables.sort_by_key(|(name, _)| (FILE_VARIABLES.iter().any(|it| name == it.0), name));
    let mut written = Vec::new();
    for (name, value) in variables {
        let name = name.to_string_lossy();
        let place = Place::Variable(printable(&name));
        if let Some(value) = jaas_file(&name, &value.to_string_lossy()) {
            written.push(Written { key: JAAS_FILE_KEY.into(), value, place });
            continue;
        }
        let through_file = FILE_VARIABLES.iter().find(|it| it.0 == name).map(|it| it.1);
        let Some(key) = through_file.map(String::from).or_else(|| key_of(&name)) else { continue };
        let value = value.to_str().ok_or_else(|| place.error("this is not text in UTF-8"));
        let value = match through_file {
            Some(_) if value.as_ref().is_ok_and(|it| it.is_empty()) => continue,
            Some(key) => value.and_then(|file| from_secrets(key, file, &place)),
            None => value.map(String::from),
        };
        written.extend(mistakes.note_for(&key, value).map(|value| Written { key, value, place }));
    }
    written
}

fn from_secrets(key: &str, file: &str, place: &Place) -> Result<String, ConfigError> {
    let path = Path::new(SECRETS).join(file.trim());
    if key.ends_with(".location") {
        return Ok(path.display().to_string());
    }
    // The name is left out, because people put the password itself here.
    let text = read_bounded(&path).and_then(|bytes| std::io::read_to_string(&bytes[..]));
    text.map_err(|cause| place.error(format!("this must name a file in {SECRETS}: {cause}")))
}

/// Where only the variable says which listeners there are, each is bound on every interface.
pub fn listeners(written: &[Written]) -> Option<Written> {
    let last = |key| written.iter().rfind(|it| it.key == key).filter(|it| !it.value.is_empty());
    let Written { value, place: place @ Place::Variable(_), .. } = last("advertised.listeners")?
    else {
        return None;
    };
    let everywhere = |it: Listener| Listener { host: "0.0.0.0".into(), ..it }.to_string();
    let bound: Vec<_> = Vec::read(value)?.into_iter().map(everywhere).collect();
    let (key, value, place) = ("listeners".into(), bound.join(","), place.clone());
    last("listeners").is_none().then_some(Written { key, value, place })
}

/// Kafka has no key for the JAAS file, and takes it as an option of the JVM.
fn jaas_file(variable: &str, options: &str) -> Option<String> {
    let prefix = format!("-D{JAAS_FILE_KEY}=");
    let path = options.split_whitespace().rev().find_map(|option| option.strip_prefix(&prefix))?;
    (variable == "KAFKA_OPTS").then(|| path.to_owned())
}

fn key_of(variable: &str) -> Option<String> {
    if variable == "CLUSTER_ID" {
        return Some("kring.cluster.id".into());
    }
    let name = variable.strip_prefix(PREFIX)?;
    if NO_SETTINGS.contains(&name) || name.ends_with("_OPTS") {
        return None;
    }
    Some(name.to_ascii_lowercase().replace("___", "-").replace('_', ".").replace("..", "_"))
}
