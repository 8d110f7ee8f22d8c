//! The quorum's voters, and what they have committed.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kring::store::quorum::{Command, State};
use kring_runtime::simulation::{self, Host, Volume};

use crate::fail;
use crate::node::Node;

type Observer = Box<dyn Fn(&Command, &State)>;

pub struct Quorum {
    pub voters: Vec<Rc<Node>>,
    /// A fault is taking a vote away, or giving it back.
    pub is_changing: Cell<bool>,
    /// By index, each command that took effect, and the sequence of the image after it.
    log: RefCell<BTreeMap<u64, (String, u64)>>,
    latest: RefCell<Option<State>>,
    observers: RefCell<Vec<Observer>>,
}

impl Quorum {
    pub fn watch(voters: Vec<Rc<Node>>) -> Rc<Self> {
        let (is_changing, log, latest, observers) = Default::default();
        let quorum = Rc::new(Self { voters, is_changing, log, latest, observers });
        for voter in &quorum.voters {
            let quorum = Rc::clone(&quorum);
            let note = move |index, command: &_, state: &_| quorum.note(index, command, state);
            voter.on_commit.replace(Some(Rc::new(note)));
        }
        quorum
    }

    pub fn state(&self) -> Ref<'_, State> {
        Ref::map(self.latest.borrow(), |it| it.as_ref().expect("a controller was elected"))
    }

    /// Calls `observer` for each command, when the first voter has applied it.
    pub fn observe(&self, observer: impl Fn(&Command, &State) + 'static) {
        self.observers.borrow_mut().push(Box::new(observer));
    }

    /// Consensus: every voter applies the same commands to the same state, whenever it does.
    fn note(&self, index: u64, command: &Command, state: &State) {
        let text = serde_json::to_string(command).expect("it was read from JSON");
        let (entry, mut log) = ((text, state.image.version.sequence), self.log.borrow_mut());
        match log.last_key_value() {
            Some((&last, _)) if index <= last && log.get(&index) == Some(&entry) => return,
            Some((&last, (_, sequence))) if index <= last || entry.1 < *sequence => {
                let (voter, known) = (Host::current().name(), log.get(&index));
                fail("consensus", format_args!("{voter} has {entry:?} at {index}, not {known:?}"));
            }
            _ => log.insert(index, entry),
        };
        self.latest.replace(Some(state.clone()));
        self.observers.borrow().iter().for_each(|observe| observe(command, state));
    }

    pub fn back_up(self: Rc<Self>) -> impl FnOnce() {
        let backups: Vec<_> = self.voters.iter().map(|voter| volume_of(voter).backup()).collect();
        let (state, log) = (self.state().clone(), self.log.borrow().clone());
        move || {
            simulation::trace(format_args!("restoring the stores of all voters"));
            self.voters.iter().for_each(|voter| drop(voter.kill()));
            self.voters.iter().zip(&backups).for_each(|(voter, it)| volume_of(voter).restore(it));
            self.log.replace(log);
            self.latest.replace(Some(state));
        }
    }
}

pub fn volume_of(voter: &Node) -> Volume {
    voter.metadata.expect("a voter has a store")
}
