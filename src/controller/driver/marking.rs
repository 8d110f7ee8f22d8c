//! Writes the sequence mark beside the flow of images, because its syncs would delay new leaders.

use std::convert::Infallible;
use std::time::Duration;

use kring_rules::metadata::Revision;
use kring_runtime::control::{run_blocking, timeout};
use tokio::sync::{Notify, watch};
use tracing::error;

use crate::store::SequenceMark;

/// Between two writes that nobody waits for, since a reassignment brings images by the hundred.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct MarkWriter {
    mark: SequenceMark,
    wanted: watch::Sender<Option<Revision>>,
    written: watch::Sender<Option<Revision>>,
    awaited: Notify,
}

impl MarkWriter {
    pub fn new(mark: SequenceMark) -> Self {
        let (wanted, written) = Default::default();
        Self { mark, wanted, written, awaited: Notify::new() }
    }

    pub fn raise(&self, revision: Revision) {
        self.wanted.send_replace(Some(revision));
    }

    /// Waits until the latest revision is on disk, or cannot be put there.
    pub async fn flush(&self) {
        if !self.is_current(&self.written.borrow()) {
            self.awaited.notify_one();
            _ = self.written.subscribe().wait_for(|written| self.is_current(written)).await;
        }
    }

    fn is_current(&self, written: &Option<Revision>) -> bool {
        *written == *self.wanted.borrow()
    }

    pub async fn run(&self) -> Infallible {
        let (mut wanted, mut has_failed) = (self.wanted.subscribe(), false);
        loop {
            let due = wanted.wait_for(|wanted| *wanted != *self.written.borrow()).await;
            let Some(revision) = due.ok().and_then(|wanted| *wanted) else { continue };
            let mark = self.mark.clone();
            // A broken disk must not keep this broker from learning who leads.
            let failure = run_blocking(move || mark.raise(revision)).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !has_failed) {
                error!(%error, "cannot record the metadata sequence");
            }
            has_failed = failure.is_some();
            self.written.send_replace(Some(revision));
            _ = timeout(PAUSE, self.awaited.notified()).await;
        }
    }
}
