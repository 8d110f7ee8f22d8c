//! `kring serve`.

use std::error::Error;
use std::{panic, process};

use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use super::check_config::Settings;
use crate::logging;
use crate::server::{self, Hooks};

pub fn run(settings: &Settings) -> Result<(), Box<dyn Error>> {
    let (config, warnings) = settings.load()?;
    logging::start()?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    // A broker with a broken invariant must not go on with its other threads.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    Ok(server::serve(config, Hooks::default(), stop_signal())?)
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
