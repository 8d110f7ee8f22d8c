//! Ctrl-C and its relatives, as something to wait for.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub const REASON: &str = "the run was interrupted";

pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let raised = watch::Sender::new(false);
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let (mut signals, raised) = (signal(kind)?, raised.clone());
            tokio_uring::spawn(async move {
                signals.recv().await;
                raised.send_replace(true);
            });
        }
        Ok(Self(raised))
    }

    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn unless_raised<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut raised = self.0.subscribe();
        tokio::select! {
            outcome = work => outcome,
            _ = raised.wait_for(|raised| *raised) => bail!(REASON),
        }
    }
}
