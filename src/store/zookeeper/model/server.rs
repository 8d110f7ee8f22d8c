//! The ensemble's state: the tree, and the sessions with their watches.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kring_runtime::clock;
use kring_runtime::simulation::{self, Host};
use tokio::sync::Notify;
use zookeeper_client::{Error, EventType, MultiWriteError, WatchedEvent};

use super::tree::{Operation, OperationKind, Tree, Write};

/// What a call does when it reaches the server, given the id of its session.
pub(super) type Request = Box<dyn FnOnce(&mut Server, i64) + Send>;

/// A transaction that has been stored. The end of a session deletes its nodes in its name.
#[derive(Clone, Debug)]
pub struct Committed {
    pub host: Host,
    pub session: i64,
    pub operations: Vec<Operation>,
}

#[derive(Default)]
pub(super) struct Server {
    pub tree: Tree,
    /// Those that the observers have yet to see.
    pub committed: Vec<Committed>,
    sessions: BTreeMap<i64, Session>,
    last_session: i64,
    is_stopped: bool,
}

struct Session {
    host: Host,
    timeout: Duration,
    heard_at: Instant,
    socket: Option<Socket>,
    /// A request that has outlived its connection, and when it takes effect at the latest.
    delayed: Option<(Instant, Request)>,
}

/// The server's end of a connection. Watches end with it, and so do the events not yet sent.
struct Socket {
    watched: BTreeSet<String>,
    events: Vec<WatchedEvent>,
    readable: Rc<Notify>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.readable.notify_one();
    }
}

impl Server {
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.sessions.values_mut().for_each(|session| session.socket = None);
    }

    pub fn resume(&mut self) {
        if mem::take(&mut self.is_stopped) {
            self.sessions.values_mut().for_each(|session| session.heard_at = clock::now());
        }
    }

    /// Ends every session.
    pub fn restore(&mut self, tree: Tree) {
        self.sessions.clear();
        self.tree = tree;
        self.tree.release(|_| true);
    }

    pub fn open_session(&mut self, host: Host, timeout: Duration) -> i64 {
        self.last_session += 1;
        let session =
            Session { host, timeout, heard_at: clock::now(), socket: None, delayed: None };
        self.sessions.insert(self.last_session, session);
        self.last_session
    }

    pub fn end_session(&mut self, id: i64) {
        let Some(Session { host, .. }) = self.sessions.remove(&id) else { return };
        simulation::trace(format_args!("zookeeper: session {id} ends"));
        let operations = self.tree.release(|owner| owner == id);
        if !operations.is_empty() {
            self.publish(Committed { host, session: id, operations });
        }
    }

    pub fn sessions_of(&self, host: Host) -> Vec<i64> {
        self.select_sessions(|session| session.host == host)
    }

    pub fn silent_sessions(&self) -> Vec<i64> {
        self.select_sessions(|session| clock::since(session.heard_at) >= session.timeout)
    }

    pub fn sessions_with_a_due_request(&self) -> Vec<i64> {
        let is_due = |(due, _): &(Instant, Request)| *due <= clock::now();
        self.select_sessions(|session| session.delayed.as_ref().is_some_and(is_due))
    }

    /// `readable` is signalled when the connection has events, or has been closed.
    pub fn connect(&mut self, id: i64, readable: Rc<Notify>) -> Result<(), Error> {
        let session = self.sessions.get_mut(&id).ok_or(Error::SessionExpired)?;
        session.socket = Some(Socket { watched: BTreeSet::new(), events: Vec::new(), readable });
        self.touch(id)
    }

    /// Puts off the session's expiry. Fails if its connection has been closed.
    pub fn touch(&mut self, id: i64) -> Result<(), Error> {
        let session = self.sessions.get_mut(&id).filter(|session| session.socket.is_some());
        session.ok_or(Error::ConnectionLoss)?.heard_at = clock::now();
        Ok(())
    }

    pub fn watch(&mut self, id: i64, path: String) {
        if let Some(socket) = self.socket(id) {
            socket.watched.insert(path);
        }
    }

    pub fn take_events(&mut self, id: i64) -> Result<Vec<WatchedEvent>, Error> {
        self.socket(id).map(|socket| mem::take(&mut socket.events)).ok_or(Error::ConnectionLoss)
    }

    pub fn delay(&mut self, id: i64, due: Instant, request: Request) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.delayed = Some((due, request));
        }
    }

    pub fn serve_delayed(&mut self, id: i64) {
        if let Some((_, request)) = self.sessions.get_mut(&id).and_then(|it| it.delayed.take()) {
            request(self, id);
        }
    }

    pub fn commit(
        &mut self,
        id: i64,
        writes: Vec<Write>,
    ) -> Result<Vec<Operation>, MultiWriteError> {
        let host = self.sessions.get(&id).ok_or(Error::SessionExpired)?.host;
        let operations = self.tree.commit(id, writes)?;
        simulation::trace(format_args!(
            "zookeeper: session {id} commits {} operations, the last at {}",
            operations.len(),
            operations.last().map_or("no path", |last| &last.path),
        ));
        self.publish(Committed { host, session: id, operations: operations.clone() });
        Ok(operations)
    }

    fn publish(&mut self, committed: Committed) {
        for socket in self.sessions.values_mut().filter_map(|session| session.socket.as_mut()) {
            committed.operations.iter().for_each(|operation| socket.notify(operation));
        }
        self.committed.push(committed);
    }

    fn socket(&mut self, id: i64) -> Option<&mut Socket> {
        self.sessions.get_mut(&id)?.socket.as_mut()
    }

    fn select_sessions(&self, holds: impl Fn(&Session) -> bool) -> Vec<i64> {
        self.sessions.iter().filter(|(_, session)| holds(session)).map(|(id, _)| *id).collect()
    }
}

impl Socket {
    fn notify(&mut self, Operation { path, kind, .. }: &Operation) {
        let event_type = match kind {
            OperationKind::Create => EventType::NodeCreated,
            OperationKind::SetData => EventType::NodeDataChanged,
            OperationKind::Delete => EventType::NodeDeleted,
            OperationKind::Check | OperationKind::SetAcl => return,
        };
        if self.watched.iter().any(|root| is_within(path, root)) {
            self.events.push(WatchedEvent::new(event_type, path));
            self.readable.notify_one();
        }
    }
}

pub(super) fn is_within(path: &str, root: &str) -> bool {
    let rest = path.strip_prefix(root.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
