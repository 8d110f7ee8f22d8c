//! `kring serve`.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::{env, panic, process};

use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, warn};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::check_config::Settings;
use crate::server::{self, Hooks};

/// Such as `debug`, or `info,kring::shard=debug`.
const LEVEL_VARIABLE: &str = "KRING_LOG";
/// `json` gives one object a line.
const FORMAT_VARIABLE: &str = "KRING_LOG_FORMAT";

pub fn run(settings: &Settings) -> Result<(), Box<dyn Error>> {
    let (config, warnings) = settings.load()?;
    start_logging()?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    // A broker with a broken invariant must not go on with its other threads.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    Ok(server::serve(config, Hooks::default(), stop_signal())?)
}

fn start_logging() -> Result<(), String> {
    let levels = match env::var(LEVEL_VARIABLE) {
        Ok(levels) => levels.parse().map_err(|error| format!("{LEVEL_VARIABLE}: {error}"))?,
        // openraft calls every message that a stopped voter does not get an error.
        Err(_) => Targets::new()
            .with_target("kring", Level::INFO)
            .with_target("openraft", LevelFilter::OFF)
            .with_default(Level::ERROR),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match env::var(FORMAT_VARIABLE).as_deref() {
        Ok("json") => lines.json().flatten_event(true).boxed(),
        Ok("text") | Err(_) => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Ok(other) => return Err(format!("{FORMAT_VARIABLE} is {other:?}; it may be text or json")),
    };
    tracing_subscriber::registry().with(lines.with_filter(levels)).init();
    Ok(())
}

async fn stop_signal() {
    let listen = |kind| signal(kind).expect("SIGTERM and SIGINT can be handled");
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}
