//! `cordoned.log.dirs`: the log directories that get no new replicas.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crc_fast::{CrcAlgorithm, checksum};
use serde::{Deserialize, Serialize};

use super::given::Given;
use super::layers::Overrides;
use super::overrides::InvalidOverride;
use super::problem::{ConfigError, printable};
use super::rule::{Kind, Rule, items};
use super::table::Config;

pub(super) const CORDONED: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of entries of log.dirs, or * for all",
    accepts: |text| text == Cordon::ALL || items(text).all(|item| item != Cordon::ALL),
};

/// What the controller needs to tell whether a broker is cordoned, also while that is down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cordon {
    /// A digest of each entry of `log.dirs`, so that the size does not depend on the paths.
    log_dirs: Vec<u64>,
    /// Its own settings file cordons them all.
    is_total_in_file: bool,
}

impl Cordon {
    pub const KEY: &str = "cordoned.log.dirs";
    pub const ALL: &str = "*";

    pub fn of(config: &Config) -> Self {
        Self {
            log_dirs: config.log_dirs.iter().map(|path| digest(path)).collect(),
            is_total_in_file: (0..config.log_dirs.len()).all(|place| config.is_cordoned(place)),
        }
    }

    pub fn log_dir_count(&self) -> usize {
        self.log_dirs.len()
    }

    /// Whether no directory takes new replicas under the broker's `overrides`.
    pub fn is_total(&self, overrides: Option<&Overrides>) -> bool {
        let Some(value) = overrides.and_then(|it| it.get(Self::KEY)) else {
            return self.is_total_in_file;
        };
        let is_listed = |known| items(value).any(|item| digest(item.as_ref()) == known);
        value.trim() == Self::ALL
            || !self.log_dirs.is_empty() && self.log_dirs.iter().copied().all(is_listed)
    }

    pub fn check(&self, value: &str) -> Result<(), InvalidOverride> {
        match self.find_unknown(value) {
            Some(entry) => Err(InvalidOverride(format!(
                "Invalid entry in {}: {}. All cordoned log dirs must be entries of log.dirs or \
                 log.dir.",
                Self::KEY,
                printable(entry)
            ))),
            None => Ok(()),
        }
    }

    fn find_unknown<'a>(&self, value: &'a str) -> Option<&'a str> {
        items(value).find(|it| *it != Self::ALL && !self.log_dirs.contains(&digest(it.as_ref())))
    }
}

impl Config {
    /// By place in `log.dirs`.
    pub fn is_cordoned(&self, place: usize) -> bool {
        let covers = |it: &PathBuf| it == Path::new(Cordon::ALL) || *it == self.log_dirs[place];
        self.cordoned_log_dirs.iter().any(covers)
    }
}

/// A misspelt entry would leave the directory that was meant open.
pub(super) fn check(given: &Given, config: &Config) -> Result<(), ConfigError> {
    let Some(entry) = given.get(Cordon::KEY) else { return Ok(()) };
    match Cordon::of(config).find_unknown(&entry.value) {
        Some(path) => Err(entry.error(format!("names {}, which log.dirs lacks", printable(path)))),
        None => Ok(()),
    }
}

fn digest(path: &Path) -> u64 {
    checksum(CrcAlgorithm::Crc64Nvme, path.components().collect::<PathBuf>().as_os_str().as_bytes())
}
