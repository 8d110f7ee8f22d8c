//! Taking a log from one shard to another, once it needs nothing of its journal.

use std::rc::Rc;

use super::{Log, State};
use crate::manifest::Entry;
use crate::{ShardStorage, StoredLog};

/// A log between two shards.
pub struct MovingLog {
    stored: StoredLog,
    state: State,
    entry: Option<Entry>,
}

impl Log {
    /// Waits for the checkpoint or deletion that is under way, if any.
    pub async fn maintenance_ended(&self) {
        drop(self.maintenance.lock().await);
    }

    /// Every task of a log shares it, so one that is owned has nothing in flight.
    pub fn depart(self) -> MovingLog {
        assert!(self.is_out_of_journal(), "a journal waits only for the logs of its own shard");
        self.tell_journal();
        let mut state = self.state.into_inner();
        state.tail.evict_before(state.in_segments);
        state.contents.segments.iter().for_each(|segment| self.storage.forget(segment.id));
        MovingLog { stored: self.stored.into_inner(), state, entry: self.entry.into_inner() }
    }
}

impl MovingLog {
    pub fn arrive(self, storage: Rc<ShardStorage>) -> Rc<Log> {
        Log::new(storage, self.stored, self.state, self.entry)
    }
}
