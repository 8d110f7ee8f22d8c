//! Ctrl-C, SIGTERM and a closed terminal, caught so that throttles can be removed first.

use std::io;
use std::thread::{self, JoinHandle};

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// A thread that ends with the first signal.
pub struct Interrupt(JoinHandle<()>);

impl Interrupt {
    pub fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let mut signals: Vec<_> =
            runtime.block_on(async { kinds.into_iter().map(signal).collect::<io::Result<_>>() })?;
        Ok(Self(thread::spawn(move || {
            runtime.block_on(select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))));
        })))
    }

    pub fn has_come(&self) -> bool {
        self.0.is_finished()
    }
}
