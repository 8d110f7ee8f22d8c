//! Settings in `KAFKA_*` variables, named as in Apache Kafka's container image.

use std::ffi::OsString;

use super::given::Written;
use super::problem::{ConfigError, Place, printable};
use super::security::JAAS_FILE_KEY;

const PREFIX: &str = "KAFKA_";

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

/// In the order of the variables' names.
pub fn read(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<Written>, ConfigError> {
    let mut variables: Vec<_> = variables.into_iter().collect();
    variables.sort();
    let mut written = Vec::new();
    for (name, value) in variables {
        let name = name.to_string_lossy();
        let place = Place::Variable(printable(&name));
        if let Some(value) = jaas_file(&name, &value.to_string_lossy()) {
            written.push(Written { key: JAAS_FILE_KEY.into(), value, place });
            continue;
        }
        let Some(key) = key_of(&name) else { continue };
        let value = value.into_string().map_err(|_| place.error("this is not text in UTF-8"))?;
        written.push(Written { key, value, place });
    }
    Ok(written)
}

/// Kafka has no key for the JAAS file, and takes it as an option of the JVM.
fn jaas_file(variable: &str, options: &str) -> Option<String> {
    let prefix = format!("-D{JAAS_FILE_KEY}=");
    let path = options.split_whitespace().rev().find_map(|option| option.strip_prefix(&prefix))?;
    (variable == "KAFKA_OPTS").then(|| path.to_owned())
}

fn key_of(variable: &str) -> Option<String> {
    let name = variable.strip_prefix(PREFIX)?;
    if NO_SETTINGS.contains(&name) || name.ends_with("_OPTS") {
        return None;
    }
    Some(name.to_ascii_lowercase().replace("___", "-").replace('_', ".").replace("..", "_"))
}
