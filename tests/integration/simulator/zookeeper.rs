//! ZooKeeper as the control plane uses it: sessions, ephemeral nodes, versions and atomic multis.
//!
//! Each operation stands for one request of `metadata::zookeeper`, with the same checks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kring_rules::link::Incarnation;
use kring_rules::metadata::{Batch, ControllerNode, Image, NodeOwner};
use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, DirectoryId};
use uuid::Uuid;

use super::checkers::Observation;
use super::environment::{Environment, Event};
use super::message::{Address, Message, Token};
use super::network::ZOOKEEPER;
use super::scenario::STORE_SESSION_MS;

#[derive(Clone, Debug)]
pub enum Operation {
    Open,
    Close,
    Read,
    WriteClaim { version: u32, directory: DirectoryId },
    BecomeController(ControllerNode),
    Load(Fence),
    Write { fence: Fence, batch: Batch },
    RaiseFence(ControllerEpoch),
    ReadSequence(Fence),
}

/// A controller's epoch, and the version of `/controller_epoch` that its writes check.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub epoch: ControllerEpoch,
    pub version: i32,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Opened(Token),
    Read(Snapshot),
    Done,
    Fenced(Fence),
    Loaded(Arc<Image>),
    Sequence(u64),
    BadVersion,
    Expired,
    /// The connection broke. The operation may have taken effect, or may yet.
    NoReply,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub controller: ControllerNode,
    pub present: Vec<BrokerId>,
    /// Of the reader's own id.
    pub owner: Option<NodeOwner>,
    pub claim_version: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// A watch on `/controller` or on the brokers has fired.
    Changed,
    Connected(bool),
    Expired,
}

#[derive(Debug)]
pub struct StoreRequest {
    from: Address,
    session: Token,
    /// Absent if the sender has been told that no reply comes.
    token: Option<Token>,
    operation: Operation,
}

/// Sends an operation after `pause_ms`. Exactly one outcome comes back, under the returned token.
pub fn ask(env: &mut Environment, pause_ms: u64, session: Token, operation: Operation) -> Token {
    let (from, token) = (env.acting, env.token());
    let mut transit_ms = env.network.transit(&mut env.rng, from.broker, ZOOKEEPER);
    let breaks = transit_ms.is_none() || env.chance(env.network.weather.store_loss_percent);
    if breaks {
        let noticed_ms = pause_ms + env.rng.u64(20..250);
        env.remind(noticed_ms, Message::Store(token, Outcome::NoReply));
        // It is lost, or stored at once, or still on its way when the sender goes on.
        let detour_ms = [None, Some(0), Some(env.rng.u64(..1000))][env.rng.usize(..3)];
        transit_ms = transit_ms.zip(detour_ms).map(|(transit, detour)| transit + detour);
    }
    if let Some(transit_ms) = transit_ms {
        let request = StoreRequest { from, session, token: (!breaks).then_some(token), operation };
        env.schedule(pause_ms + transit_ms, Event::Store(request));
    }
    token
}

pub fn incarnation(address: Address) -> Incarnation {
    Uuid::from_u128(address.process.into())
}

struct Session {
    client: Address,
    heard_ms: u64,
    is_connected: bool,
    /// It is kept until its client has been told.
    is_expired: bool,
}

struct BrokerNode {
    session: Token,
    client: Address,
    created: BrokerEpoch,
    directory: DirectoryId,
}

pub struct ZooKeeper {
    pub is_up: bool,
    pub image: Arc<Image>,
    pub controller: ControllerNode,
    /// The zxid that created the latest broker node.
    pub last_broker_epoch: BrokerEpoch,
    controller_session: Token,
    sessions: BTreeMap<Token, Session>,
    nodes: BTreeMap<BrokerId, BrokerNode>,
    claim_versions: BTreeMap<BrokerId, u32>,
}

impl ZooKeeper {
    pub fn new() -> Self {
        Self {
            is_up: true,
            image: Arc::new(Image::empty(ClusterId(Uuid::from_u128(1)))),
            controller: ControllerNode { epoch: ControllerEpoch(0), version: 0, elected: None },
            last_broker_epoch: BrokerEpoch(0),
            controller_session: 0,
            sessions: BTreeMap::new(),
            nodes: BTreeMap::new(),
            claim_versions: BTreeMap::new(),
        }
    }

    pub fn serve(&mut self, env: &mut Environment, request: StoreRequest) {
        let StoreRequest { from, session, token, operation } = request;
        let is_live = self.sessions.get(&session).is_some_and(|session| !session.is_expired);
        let outcome = match operation {
            _ if !self.is_up => Outcome::NoReply,
            Operation::Open if token.is_none() => return,
            Operation::Open => self.open(env, from),
            _ if !is_live => Outcome::Expired,
            operation => self.perform(env, from, session, operation),
        };
        let Some(token) = token else { return };
        let transit_ms = env.network.transit(&mut env.rng, ZOOKEEPER, from.broker);
        let (delay_ms, outcome) = match transit_ms.filter(|_| self.is_up) {
            Some(transit_ms) => (transit_ms, outcome),
            None => (env.rng.u64(50..250), Outcome::NoReply),
        };
        env.schedule(delay_ms, Event::Deliver(from, Message::Store(token, outcome)));
    }

    /// Stands for the clients' pings. `runs` says whether a process could send one.
    pub fn pulse(&mut self, env: &mut Environment, runs: impl Fn(Address) -> bool) {
        let mut silent = Vec::new();
        self.sessions.retain(|&id, session| {
            let client = session.client;
            let is_heard =
                self.is_up && runs(client) && env.network.connects(client.broker, ZOOKEEPER);
            if session.is_expired {
                if is_heard {
                    notify(env, id, client, Notice::Expired);
                }
                return !is_heard;
            }
            if std::mem::replace(&mut session.is_connected, is_heard) != is_heard {
                notify(env, id, client, Notice::Connected(is_heard));
            }
            // A ZooKeeper that comes back gives every session a whole timeout.
            if is_heard || !self.is_up {
                session.heard_ms = env.now_ms;
            } else if env.now_ms > session.heard_ms + STORE_SESSION_MS {
                silent.push(id);
            }
            true
        });
        silent.into_iter().for_each(|session| self.expire(env, session));
    }

    pub fn expire_session_of(&mut self, env: &mut Environment, broker: BrokerId) {
        if let Some(node) = self.nodes.get(&broker).filter(|_| self.is_up) {
            self.expire(env, node.session);
        }
    }

    /// No session outlives it.
    pub fn restore(&mut self, backup: Arc<Image>) {
        (self.image, self.controller.elected) = (backup, None);
        self.sessions.clear();
        self.nodes.clear();
    }

    /// Whose node a reader in `session` finds under a broker's id.
    pub fn owner(&self, broker: BrokerId, session: Option<Token>) -> Option<NodeOwner> {
        self.nodes.get(&broker).map(|node| NodeOwner {
            epoch: node.created,
            incarnation: Some(incarnation(node.client)),
            in_this_session: Some(node.session) == session,
            directories: vec![node.directory],
            link: None,
            session_timeout: Duration::from_millis(STORE_SESSION_MS),
        })
    }

    fn open(&mut self, env: &mut Environment, client: Address) -> Outcome {
        let id = env.token();
        let session =
            Session { client, heard_ms: env.now_ms, is_connected: true, is_expired: false };
        self.sessions.insert(id, session);
        Outcome::Opened(id)
    }

    fn perform(
        &mut self,
        env: &mut Environment,
        client: Address,
        session: Token,
        operation: Operation,
    ) -> Outcome {
        let claim_version = self.claim_versions.get(&client.broker).copied().unwrap_or(0);
        match operation {
            Operation::Close => self.expire(env, session),
            Operation::Read => {
                let present = self.nodes.keys().copied().collect();
                let owner = self.owner(client.broker, Some(session));
                return Outcome::Read(Snapshot {
                    controller: self.controller,
                    present,
                    owner,
                    claim_version,
                });
            }
            Operation::WriteClaim { version, directory } if version == claim_version => {
                self.claim_versions.insert(client.broker, version + 1);
                self.last_broker_epoch = self.last_broker_epoch.next();
                let created = self.last_broker_epoch;
                self.nodes
                    .insert(client.broker, BrokerNode { session, client, created, directory });
                self.fire_watches(env);
            }
            Operation::BecomeController(seen) if self.is_still(seen) => {
                (self.controller.epoch, self.controller.elected) =
                    (seen.epoch.next(), Some(client.broker));
                self.controller_session = session;
                env.observe(Observation::Elected { broker: client.broker });
                return self.raise_version(env);
            }
            Operation::Load(fence) if fence.version == self.controller.version => {
                return Outcome::Loaded(self.image.clone());
            }
            Operation::Write { fence, batch } if fence.version == self.controller.version => {
                self.write(env, fence.epoch, &batch);
            }
            Operation::RaiseFence(epoch) if epoch == self.controller.epoch => {
                return self.raise_version(env);
            }
            Operation::ReadSequence(fence) if fence.version == self.controller.version => {
                return Outcome::Sequence(self.image.version.sequence);
            }
            _ => return Outcome::BadVersion,
        }
        Outcome::Done
    }

    fn is_still(&self, seen: ControllerNode) -> bool {
        seen.version == self.controller.version
            && seen.elected.is_some() == self.controller.elected.is_some()
    }

    fn raise_version(&mut self, env: &mut Environment) -> Outcome {
        self.controller.version += 1;
        self.fire_watches(env);
        Outcome::Fenced(Fence { epoch: self.controller.epoch, version: self.controller.version })
    }

    fn write(&mut self, env: &mut Environment, term: ControllerEpoch, batch: &Batch) {
        let (decided_on, found) = (batch.before.version.sequence, self.image.version.sequence);
        env.observe(Observation::Written { term, decided_on, found });
        for change in &batch.changes {
            env.trace(change);
            let before = self.image.clone();
            let image = Arc::make_mut(&mut self.image);
            image.apply(change);
            image.version.sequence = batch.after.version.sequence;
            env.observations.push(Observation::Stored { before, after: self.image.clone() });
        }
    }

    fn expire(&mut self, env: &mut Environment, id: Token) {
        self.sessions.entry(id).and_modify(|session| session.is_expired = true);
        self.nodes.retain(|_, node| node.session != id);
        if self.controller_session == id {
            self.controller.elected = None;
        }
        self.fire_watches(env);
    }

    /// A client that is not connected reads again when it is.
    fn fire_watches(&self, env: &mut Environment) {
        for (&id, session) in
            self.sessions.iter().filter(|it| it.1.is_connected && !it.1.is_expired)
        {
            let delay_ms = 1 + env.work_ms();
            let changed = Message::Session(id, Notice::Changed);
            env.schedule(delay_ms, Event::Deliver(session.client, changed));
        }
    }
}

fn notify(env: &mut Environment, session: Token, client: Address, notice: Notice) {
    env.schedule(1, Event::Deliver(client, Message::Session(session, notice)));
}
