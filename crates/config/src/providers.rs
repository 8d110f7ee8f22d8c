//! `config.providers`: values that are kept in another file, in a directory or in a variable.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kring_client::{properties, read_bounded};
use regex::Regex;

use super::given::Written;
use super::pattern::{self, Syntax};
use super::problem::{ConfigError, Mistakes, printable};
use super::rule::{MAX_VALUE_BYTES, items};

const NAMES: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
const ALLOWED_PATHS: &str = "param.allowed.paths";
const ALLOWED_VARIABLES: &str = "param.allowlist.pattern";
/// A value may be a whole chain of certificates.
const MAX_RESOLVED_BYTES: usize = 32 * MAX_VALUE_BYTES;

/// `${PROVIDER:PATH:KEY}`, where the path may be left out.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}").expect("it is valid"));

/// The providers' own keys and those that refer to a provider, each with its value as written.
pub type References = BTreeMap<String, String>;

enum Provider {
    File(AllowedPaths),
    Directory(AllowedPaths),
    Environment(Option<Regex>),
}

/// Empty allows all.
struct AllowedPaths(Vec<PathBuf>);

/// Replaces every reference, and takes out the providers' own keys.
pub fn resolve(
    mut written: Vec<Written>,
    variables: &[(OsString, OsString)],
    mistakes: &mut Mistakes,
) -> (Vec<Written>, References) {
    let (mut providers, mut references) = (BTreeMap::new(), References::new());
    if let Some(names) = written.iter().rfind(|it| it.key == NAMES) {
        for name in items(&names.value) {
            let provider = Provider::read(name, names, &written, &mut references);
            providers.insert(name.to_owned(), mistakes.note(provider));
        }
    }
    written.retain(|it| !references.contains_key(&it.key));
    written.retain_mut(|it| {
        let resolved = mistakes.note_for(&it.key, substitute(it, &providers, variables));
        if let Some(Some(value)) = &resolved {
            references.insert(it.key.clone(), std::mem::replace(&mut it.value, value.clone()));
        }
        resolved.is_some()
    });
    (written, references)
}

/// Nothing for a value without a reference. Kafka leaves one that it cannot resolve as it stands,
/// which would make a password that anybody can read.
fn substitute(
    written: &Written,
    providers: &BTreeMap<String, Option<Provider>>,
    variables: &[(OsString, OsString)],
) -> Result<Option<String>, ConfigError> {
    let (text, key) = (&written.value, printable(&written.key));
    let (mut value, mut copied) = (String::new(), 0);
    for found in REFERENCE.captures_iter(text) {
        // The name is left out, because the text may be a password after all.
        let undeclared = format!("{key} has the form ${{NAME:KEY}}, but {NAMES} lacks that name");
        let provider = providers.get(&found[1]).ok_or_else(|| written.place.error(undeclared))?;
        let (whole, path) = (found.get_match(), found.get(2).map_or("", |it| it.as_str()));
        let provider = provider.as_ref().ok_or("its provider cannot be used".to_owned());
        let part = provider.and_then(|it| it.get(path, &found[3], variables)).map_err(|cause| {
            written.place.error(format!("{key} has {}, but {cause}", printable(whole.as_str())))
        })?;
        value.extend([&text[copied..whole.start()], &part]);
        copied = whole.end();
        if value.len() > MAX_RESOLVED_BYTES {
            let message = format!("{key} gets over {MAX_RESOLVED_BYTES} bytes from its provider");
            return Err(written.place.error(message));
        }
    }
    Ok((copied > 0).then(|| value + &text[copied..]))
}

impl Provider {
    /// Puts the keys that it reads into `used`.
    fn read(
        name: &str,
        names: &Written,
        written: &[Written],
        used: &mut References,
    ) -> Result<Self, ConfigError> {
        let prefix = format!("{NAMES}.{name}.");
        let own = || written.iter().filter_map(|it| Some((it.key.strip_prefix(&prefix)?, it)));
        used.extend(own().map(|(_, it)| (it.key.clone(), it.value.trim().to_owned())));
        let find = |key| own().find(|it| it.0 == key).map(|it| it.1);
        let complain = |it: &Written, complaint: &str| {
            it.place.error(format!("{} {complaint}", printable(&it.key)))
        };
        let class = find("class")
            .ok_or_else(|| complain(names, &format!("needs {}class", printable(&prefix))))?;
        let paths = || match find(ALLOWED_PATHS) {
            Some(it) => AllowedPaths::read(&it.value).map_err(|cause| complain(it, &cause)),
            None => Ok(AllowedPaths(Vec::new())),
        };
        let (provider, parameter) = match class.value.trim().strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => (Self::File(paths()?), ALLOWED_PATHS),
            Some("DirectoryConfigProvider") => (Self::Directory(paths()?), ALLOWED_PATHS),
            Some("EnvVarConfigProvider") => {
                let compile = |it: &Written| {
                    let translated = pattern::translate(it.value.trim(), Syntax::Java).ok();
                    let compiled = translated.and_then(|pattern| Regex::new(&pattern).ok());
                    compiled.ok_or_else(|| complain(it, "must be a regular expression"))
                };
                let allowed = find(ALLOWED_VARIABLES).map(compile).transpose()?;
                (Self::Environment(allowed), ALLOWED_VARIABLES)
            }
            _ => {
                let known = "FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider";
                return Err(complain(class, &format!("must be {PACKAGE} and then {known}")));
            }
        };
        // A restriction that is misspelt would allow everything.
        match own().find(|it| !["class", parameter].contains(&it.0)) {
            Some((_, it)) => Err(complain(it, &format!("is not known; there is only {parameter}"))),
            None => Ok(provider),
        }
    }

    fn get(
        &self,
        path: &str,
        key: &str,
        variables: &[(OsString, OsString)],
    ) -> Result<String, String> {
        let not_text = || "that is not text in UTF-8".to_owned();
        match self {
            Self::File(allowed) => {
                let all = properties::parse(&allowed.read_file(Path::new(path))?)
                    .map_err(|bad| format!("in line {} of that file, {}", bad.line, bad.reason))?;
                let last = all.into_iter().rfind(|property| property.key == key);
                last.map(|property| property.value).ok_or("that file lacks the key".into())
            }
            Self::Directory(_) if key.contains('/') => Err("the key is no file's name".into()),
            Self::Directory(allowed) => {
                String::from_utf8(allowed.read_file(&Path::new(path).join(key))?)
                    .map_err(|_| not_text())
            }
            Self::Environment(_) if !path.is_empty() => Err("a variable has no path".into()),
            Self::Environment(Some(allowed)) if !allowed.is_match(key) => {
                Err(format!("{ALLOWED_VARIABLES} does not allow that variable"))
            }
            Self::Environment(_) => {
                let (_, value) =
                    variables.iter().find(|it| it.0 == key).ok_or("that variable is not set")?;
                value.clone().into_string().map_err(|_| not_text())
            }
        }
    }
}

impl AllowedPaths {
    fn read(list: &str) -> Result<Self, String> {
        let resolve = |path| {
            let refusal = |cause| format!("has {}, which cannot be read: {cause}", printable(path));
            Path::new(path).canonicalize().map_err(refusal)
        };
        items(list).map(resolve).collect::<Result<_, _>>().map(Self)
    }

    fn read_file(&self, path: &Path) -> Result<Vec<u8>, String> {
        let unreadable = |cause| format!("that file cannot be read: {cause}");
        if !self.0.is_empty() {
            let real = path.canonicalize().map_err(unreadable)?;
            if !self.0.iter().any(|allowed| real.starts_with(allowed)) {
                return Err(format!("{ALLOWED_PATHS} does not allow that file"));
            }
        }
        // Opening a pipe or a terminal would hold a thread for ever.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err("that is no regular file".into());
        }
        read_bounded(path).map_err(unreadable)
    }
}
