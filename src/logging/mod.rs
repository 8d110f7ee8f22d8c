//! The broker's log, and its levels, which can change while it runs.

mod output;

use std::collections::BTreeMap;
use std::env;
use std::io::{self, IsTerminal};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

pub use self::output::dropped_lines;

/// Such as `debug`, or `info,kring::shard=debug`.
const LEVEL_VARIABLE: &str = "KRING_LOG";
/// `json` gives one object a line.
const FORMAT_VARIABLE: &str = "KRING_LOG_FORMAT";

pub const ROOT: &str = "root";
/// The target of the line for each request.
pub const REQUESTS: &str = "kring::requests";

/// Log4j's names, in the order in which Kafka lists them. No line here is fatal.
pub const LEVELS: [(&str, LevelFilter); 6] = [
    ("DEBUG", LevelFilter::DEBUG),
    ("ERROR", LevelFilter::ERROR),
    ("FATAL", LevelFilter::OFF),
    ("INFO", LevelFilter::INFO),
    ("TRACE", LevelFilter::TRACE),
    ("WARN", LevelFilter::WARN),
];

/// Kafka's names, each with the modules that do that work here. A name is below those that it begins
/// with, and all are below the root.
const LOGGERS: [(&str, &[&str]); 14] = [
    ("kafka", &["kring::cli"]),
    ("kafka.authorizer.logger", &["kring::shard::denials"]),
    ("kafka.coordinator", &["kring::shard::coordination"]),
    ("kafka.log", &["kring_log", "kring::shard::housekeeping"]),
    ("kafka.log.LogCleaner", &["kring::shard::housekeeping::compaction", "kring_log::compaction"]),
    ("kafka.network", &["kring::server::connection", "kring::server::listeners"]),
    ("kafka.request.logger", &[REQUESTS, "kring::shard::slow_requests"]),
    ("kafka.server", &["kring::api", "kring::server", "kring::shard"]),
    ("kafka.server.ReplicaManager", &["kring::shard::streams"]),
    ("org.apache.kafka", &["kring::store"]),
    ("org.apache.kafka.controller", &["kring::controller", "kring_rules::controller"]),
    ("org.apache.kafka.raft", &["kring::store::quorum"]),
    (ROOT, &["kring"]),
    ("state.change.logger", &["kring::shard::partition"]),
];

static CURRENT: LazyLock<Mutex<Levels>> = LazyLock::new(Mutex::default);

struct Levels {
    at_start: Targets,
    changed: BTreeMap<String, LevelFilter>,
    /// Absent in a program that has a log of its own.
    filter: Option<reload::Handle<Targets, Registry>>,
}

impl Default for Levels {
    fn default() -> Self {
        // openraft calls every message that a stopped voter does not get an error.
        let at_start = Targets::new()
            .with_target("kring", Level::INFO)
            .with_target("openraft", LevelFilter::OFF)
            .with_default(Level::ERROR);
        Self { at_start, changed: BTreeMap::new(), filter: None }
    }
}

impl Levels {
    /// The level that it or the nearest logger above it was given.
    fn given(&self, logger: &str) -> Option<LevelFilter> {
        let above = logger.rmatch_indices('.').map(|(dot, _)| &logger[..dot]);
        [logger].into_iter().chain(above).chain([ROOT]).find_map(|it| self.changed.get(it).copied())
    }

    fn of(&self, logger: &str, target: &str) -> LevelFilter {
        self.given(logger).unwrap_or_else(|| {
            let levels = LEVELS.iter().filter_map(|(_, filter)| filter.into_level());
            levels.filter(|level| self.at_start.would_enable(target, level)).max().into()
        })
    }

    /// Every module is named, since one may be within another whose logger is not above its own.
    fn targets(&self) -> Targets {
        let named = LOGGERS.iter().flat_map(|&(logger, targets)| {
            targets.iter().map(move |&target| (target, self.of(logger, target)))
        });
        self.at_start.clone().with_targets(named)
    }
}

fn current() -> MutexGuard<'static, Levels> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start() -> Result<(), String> {
    let mut levels = current();
    if let Ok(given) = env::var(LEVEL_VARIABLE) {
        levels.at_start = given.parse().map_err(|error| format!("{LEVEL_VARIABLE}: {error}"))?;
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(output::standard_error)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match env::var(FORMAT_VARIABLE).as_deref() {
        Ok("json") => lines.json().flatten_event(true).boxed(),
        Ok("text") | Err(_) => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Ok(other) => return Err(format!("{FORMAT_VARIABLE} is {other:?}; it may be text or json")),
    };
    let (filter, handle) = reload::Layer::new(levels.at_start.clone());
    levels.filter = Some(handle);
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
    Ok(())
}

pub fn is_logger(name: &str) -> bool {
    LOGGERS.iter().any(|(logger, _)| *logger == name)
}

/// Each logger with the name of its level.
pub fn loggers() -> impl Iterator<Item = (&'static str, &'static str)> {
    let levels = current();
    let all = LOGGERS.map(|(logger, targets)| (logger, levels.of(logger, targets[0])));
    all.into_iter().filter_map(|(logger, level)| {
        LEVELS.iter().find(|(_, filter)| *filter == level).map(|(name, _)| (logger, *name))
    })
}

/// Without a level, it follows the logger above it again.
pub fn set_level(logger: &str, level: Option<LevelFilter>) {
    let mut levels = current();
    match level {
        Some(level) => levels.changed.insert(logger.to_owned(), level),
        None => levels.changed.remove(logger),
    };
    // It fails only once the log is gone.
    levels.filter.iter().for_each(|filter| _ = filter.reload(levels.targets()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_reaches_the_loggers_below_it_and_no_others() {
        let changed = [("kafka.server", LevelFilter::DEBUG), (ROOT, LevelFilter::WARN)];
        let changed = changed.map(|(logger, level)| (logger.into(), level)).into();
        let targets = Levels { changed, ..Levels::default() }.targets();
        let shows = |level| {
            ["kring::shard::fetch", "kring::shard::streams", "kring::shard::denials", "openraft"]
                .map(|target| targets.would_enable(target, &level))
        };
        assert_eq!(shows(Level::DEBUG), [true, true, false, false]);
        assert_eq!(shows(Level::WARN), [true, true, true, false]);
    }

    #[test]
    fn the_manual_lists_every_logger() {
        let manual = include_str!("../../docs/operations.md");
        LOGGERS
            .iter()
            .for_each(|(name, _)| assert!(manual.contains(&format!("`{name}`")), "{name}"));
    }
}
