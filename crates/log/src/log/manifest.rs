//! What a log keeps in its directory's manifest.

use kring_wire::ids::{LogEnd, Offset};

use super::Log;
use crate::manifest::{Entry, Scrubbed};

impl Log {
    /// The end of what this replica knows to be committed. After a crash that can be beyond the
    /// high watermark, which starts again at the checkpoint's.
    pub fn committed_end(&self) -> Offset {
        let state = self.state.borrow();
        state.high_watermark.max(state.committed_before)
    }

    pub fn scrubbed(&self) -> Scrubbed {
        self.entry.borrow().as_ref().map_or(self.scrubbed.get(), Entry::scrubbed)
    }

    pub fn set_scrubbed(&self, scrubbed: Scrubbed) {
        self.scrubbed.set(scrubbed);
        self.with_entry(|entry| entry.set_scrubbed(scrubbed));
    }

    pub(super) fn with_entry(&self, change: impl FnOnce(&Entry)) {
        if let Some(entry) = &*self.entry.borrow() {
            change(entry);
        }
    }

    pub(super) fn copy_entry_to(&self, copy: &Entry) {
        copy.forget_written();
        copy.set_assigned();
        copy.set_high_watermark(self.committed_end());
        self.with_entry(|entry| {
            entry.written().inspect(|&end| copy.set_written(end));
            copy.set_scrubbed(entry.scrubbed());
            copy.set_has_files(entry.has_files());
        });
    }

    /// Until the controller has heard what a start found, the entry is the evidence of a loss.
    /// From then on it describes the log as it is.
    pub(super) fn update_entry(&self) {
        let state = self.state.borrow();
        let is_at_rest = state.health.failure().is_none()
            && state.phase().allows_reads()
            && state.written == state.contents.end;
        self.with_entry(|entry| {
            entry.set_assigned();
            if is_at_rest {
                let epoch = state.contents.epochs.last();
                entry.set_written(LogEnd { epoch, offset: state.written });
                entry.set_high_watermark(self.committed_end());
                entry.set_has_files(state.segments_synced > Offset(0));
            }
        });
    }
}
