//! A voter's copy of the state, to which openraft applies what is committed.

use std::cell::{Ref, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::watch;

use super::raft::{Entry, Handle, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};
use super::state::{Command, State};

/// For the simulator's checkers. It gets each command that takes effect, with its index and the
/// state after it.
pub type Observer = Rc<dyn Fn(u64, &Command, &State)>;

pub struct Machine {
    /// Absent until the voter has its first snapshot.
    state: RefCell<Option<State>>,
    applied: RefCell<SnapshotMeta>,
    /// Signals a change of anything but the image.
    pub changes: watch::Sender<()>,
    observer: Option<Observer>,
}

impl Machine {
    pub fn new(snapshot: Option<&Snapshot>, observer: Option<Observer>) -> Self {
        let (state, applied, changes) = Default::default();
        let machine = Self { state, applied, changes, observer };
        snapshot.into_iter().for_each(|snapshot| machine.restore(snapshot));
        machine
    }

    pub fn state(&self) -> Option<Ref<'_, State>> {
        Ref::filter_map(self.state.borrow(), Option::as_ref).ok()
    }

    pub fn applied(&self) -> Ref<'_, SnapshotMeta> {
        self.applied.borrow()
    }

    pub fn restore(&self, snapshot: &Snapshot) {
        self.state.replace(Some(State::clone(&snapshot.snapshot)));
        self.applied.replace(snapshot.meta.clone());
        self.changes.send_replace(());
    }

    /// Says whether its command took effect.
    pub fn apply(&self, Entry { log_id, payload }: Entry) -> io::Result<bool> {
        let (mut state, mut applied) = (self.state.borrow_mut(), self.applied.borrow_mut());
        let state = state.as_mut().ok_or_else(|| io::Error::other("an entry has no snapshot"))?;
        applied.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Blank => return Ok(true),
            EntryPayload::Membership(voters) => {
                applied.last_membership = StoredMembership::new(Some(log_id), voters);
            }
            EntryPayload::Normal(payload) => {
                let command = payload.command()?;
                if !state.apply(log_id.leader_id.term, &command) {
                    return Ok(false);
                }
                self.observer.iter().for_each(|observe| observe(log_id.index, &command, state));
                if matches!(command, Command::Write { .. }) {
                    return Ok(true);
                }
            }
        }
        self.changes.send_replace(());
        Ok(true)
    }
}

impl RaftStateMachine<Types> for Handle {
    type SnapshotData = Arc<State>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = self.0.machine.applied().clone();
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let took_effect = self.0.machine.apply(entry)?;
            responder.into_iter().for_each(|responder| responder.send(took_effect));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, state: Arc<State>) -> io::Result<()> {
        self.0.install(Snapshot { meta: meta.clone(), snapshot: state }).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.contents.borrow().snapshot.clone())
    }
}

impl RaftSnapshotBuilder<Types> for Handle {
    type SnapshotData = Arc<State>;

    /// It costs little here: topics are shared, and the file's writer encodes them.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let machine = &self.0.machine;
        let state = machine.state().ok_or_else(|| io::Error::other("the store is empty"))?.clone();
        let snapshot = Snapshot { meta: machine.applied().clone(), snapshot: Arc::new(state) };
        self.0.compact(snapshot.clone());
        Ok(snapshot)
    }
}
