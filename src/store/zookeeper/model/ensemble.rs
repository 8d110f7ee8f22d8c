//! The simulator's handle on the model: its faults, and a view of all that is stored.

use std::cell::{Cell, RefCell};
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use kring_rules::metadata::Image;
use kring_runtime::control::sleep;
use kring_runtime::simulation::{self, Host};

use super::Client;
use super::connection::Call;
use super::server::{Committed, Server};
use super::tree::Tree;
use crate::store::StoreError;
use crate::store::zookeeper::session::Session;

/// As in ZooKeeper, a session expires at the first tick after its timeout.
const TICK: Duration = Duration::from_millis(250);

thread_local! {
    static CURRENT: RefCell<Option<Ensemble>> = const { RefCell::new(None) };
}

type Observer = Box<dyn FnMut(&Committed)>;

#[derive(Clone)]
pub struct Ensemble(Rc<Shared>);

struct Shared {
    host: Host,
    server: RefCell<Server>,
    lossiness: Cell<f64>,
    observers: RefCell<Vec<Observer>>,
}

#[derive(Clone)]
pub struct Backup(Tree);

impl Ensemble {
    /// Every client of the simulation connects to it, whichever servers it names.
    pub fn start(host: Host) -> Self {
        let (server, lossiness, observers) = Default::default();
        let ensemble = Self(Rc::new(Shared { host, server, lossiness, observers }));
        CURRENT.set(Some(ensemble.clone()));
        host.start(ensemble.clone().keep_time());
        ensemble
    }

    /// Closes every connection. Until [`Self::resume`], it serves no call and expires no session.
    /// A client still gives its session up by itself when the outage lasts.
    pub fn stop(&self) {
        self.with(Server::stop);
    }

    /// Every session gets its whole timeout again.
    pub fn resume(&self) {
        self.with(Server::resume);
    }

    /// Ends the sessions of the clients on `host`.
    pub fn expire(&self, host: Host) {
        self.for_each(|server| server.sessions_of(host), Server::end_session);
    }

    /// This share of calls ends in a lost connection, and takes effect at once, later or never.
    pub fn set_lossiness(&self, share: f64) {
        self.0.lossiness.set(share);
    }

    pub fn backup(&self) -> Backup {
        Backup(self.0.server.borrow().tree.clone())
    }

    /// Ends every session. The zxids go back with the nodes, and observers are told nothing.
    pub fn restore(&self, backup: &Backup) {
        self.with(|server| server.restore(backup.0.clone()));
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.0.server.borrow().tree.get(path).ok().map(|node| node.data.to_vec())
    }

    /// The names, sorted. A node that does not exist has none.
    pub fn children(&self, path: &str) -> Vec<String> {
        self.0.server.borrow().tree.children(path).unwrap_or_default()
    }

    /// What a controller would load from under `chroot` at this moment. No time passes.
    pub fn image(&self, chroot: &str) -> Result<Image, StoreError> {
        let (client, mut calls) = Client::unconnected(chroot);
        let session = Session { client, place: "the simulated tree".into(), is_secured: false };
        let mut load = pin!(session.load());
        loop {
            if let Some(loaded) = load.as_mut().now_or_never() {
                return loaded.map(|(image, _)| image);
            }
            let Call { request, done, .. } = calls.try_recv().expect("a load waits only for calls");
            request(&mut self.0.server.borrow_mut(), session.client.session_id().0);
            _ = done.send(Ok(()));
        }
    }

    /// `observer` runs after each transaction and before the next, and may read the ensemble.
    pub fn observe(&self, observer: impl FnMut(&Committed) + 'static) {
        self.0.observers.borrow_mut().push(Box::new(observer));
    }

    pub(super) fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).expect("the simulator starts an ensemble first")
    }

    pub(super) fn is_reachable_from(&self, host: Host) -> bool {
        simulation::is_reachable(host, self.0.host) && simulation::is_reachable(self.0.host, host)
    }

    pub(super) fn loses_call(&self) -> bool {
        fastrand::f64() < self.0.lossiness.get()
    }

    /// Works on the server, and then shows the observers what that has committed.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Server) -> T) -> T {
        let outcome = work(&mut self.0.server.borrow_mut());
        let committed = mem::take(&mut self.0.server.borrow_mut().committed);
        for transaction in &committed {
            self.0.observers.borrow_mut().iter_mut().for_each(|observer| observer(transaction));
        }
        outcome
    }

    async fn keep_time(self) {
        loop {
            sleep(TICK).await;
            if !self.0.server.borrow().is_stopped() {
                self.for_each(Server::sessions_with_a_due_request, Server::serve_delayed);
                self.for_each(Server::silent_sessions, Server::end_session);
            }
        }
    }

    fn for_each(&self, select: impl FnOnce(&Server) -> Vec<i64>, work: fn(&mut Server, i64)) {
        let sessions = select(&self.0.server.borrow());
        sessions.into_iter().for_each(|id| self.with(|server| work(server, id)));
    }
}
