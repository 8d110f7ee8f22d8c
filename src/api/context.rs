//! What a handler knows beside the request itself.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use kafka_protocol::protocol::StrBytes;
use kring_rules::acl::{Access, Principal};
use kring_rules::link::BrokerIdentity;
use kring_rules::replication::StreamRequest;
use kring_wire::RequestHead;

use super::access::Rule;
use crate::metrics::{Cause, Waits};
use crate::security::Tenant;
use crate::shard::{Coordinators, Refusals, Requester, SessionLink, Shard, Timers};

/// After this many produces in a row for one other shard, the connection is better off there.
const PRODUCES_BEFORE_MOVING: u32 = 64;
const KEPT_CLIENT_ID_BYTES: usize = 256;

/// What lasts as long as the connection.
#[derive(Clone)]
pub struct Caller {
    pub listener: Arc<str>,
    pub peer: SocketAddr,
    pub principal: Principal,
    pub tenant: Tenant,
    /// The broker whose token it has shown.
    pub broker: Cell<Option<BrokerIdentity>>,
    /// What that broker has asked the connection to become.
    pub stream: Cell<Option<StreamRequest>>,
    pub waits: Waits,
    /// That of its latest request.
    client_id: RefCell<Arc<str>>,
    /// Its software's name and version. A login answers ApiVersions with a clone, which shares it.
    pub(super) software: Arc<OnceLock<[Arc<str>; 2]>>,
    pub(super) refusals: Refusals,
    pub(super) share_sessions: SessionLink,
    /// The shard that got the whole of the last produces, and their number.
    streak: Cell<(Option<usize>, u32)>,
}

impl Caller {
    pub fn new(listener: Arc<str>, peer: SocketAddr) -> Self {
        let principal = Principal::anonymous();
        Self {
            // Its own copy, because each request counts a reference to it.
            listener: Arc::from(&*listener),
            peer,
            principal,
            tenant: Tenant::default(),
            broker: Cell::new(None),
            stream: Cell::new(None),
            waits: Waits::default(),
            client_id: RefCell::default(),
            software: Arc::default(),
            refusals: Refusals::default(),
            share_sessions: SessionLink::default(),
            streak: Cell::default(),
        }
    }

    pub fn requester(&self) -> Requester {
        self.broker.get().map_or(Requester::Client, |_| Requester::Broker)
    }

    pub fn client_id(&self) -> Arc<str> {
        Arc::clone(&self.client_id.borrow())
    }

    fn note_client_id(&self, id: &str) {
        let id = &id[..id.floor_char_boundary(KEPT_CLIENT_ID_BYTES)];
        if **self.client_id.borrow() != *id {
            self.client_id.replace(id.into());
        }
    }

    /// Finds the quotas for the next request. Brokers have none.
    pub fn identify_tenant(&self, shard: &Shard, client_id: &str) {
        if self.broker.get().is_none() {
            let (view, names) = (shard.view(), (self.principal.name(), client_id));
            self.tenant.identify(
                &shard.services.quota_manager,
                &view.image.quotas,
                names,
                Timers::now_ms,
            );
        }
    }

    pub fn access(&self, shard: &Shard) -> Access {
        Access::new(&shard.view().config, &self.principal, self.peer.ip())
    }

    pub(super) fn note_produce(&self, only_shard: Option<usize>) {
        self.streak.update(|(shard, count)| match shard == only_shard {
            true => (shard, count.saturating_add(1)),
            false => (only_shard, 1),
        });
    }

    /// The shard that is to take the connection over from `current`: the one that gets all its
    /// records, or the one that serves it as a stream.
    pub fn next_shard(&self, current: &Shard) -> Option<usize> {
        if let Some(request) = self.stream.get() {
            return Some(request.shard % current.services.mailboxes.shards());
        }
        let (shard, count) = self.streak.get();
        shard.filter(|&shard| count >= PRODUCES_BEFORE_MOVING && shard != current.index)
    }
}

pub struct Context {
    pub shard: Rc<Shard>,
    pub version: i16,
    /// Empty if the client gave none.
    pub client_id: StrBytes,
    pub listener: Arc<str>,
    pub peer: SocketAddr,
    pub(super) correlation_id: i32,
    pub(super) caller: Rc<Caller>,
    pub(super) access: Access,
    pub(super) rule: &'static Rule,
}

impl Context {
    pub(super) fn new(
        shard: Rc<Shard>,
        caller: Rc<Caller>,
        head: RequestHead,
        client_id: StrBytes,
        rule: &'static Rule,
    ) -> Self {
        let RequestHead { version, correlation_id, .. } = head;
        let (listener, peer) = (Arc::clone(&caller.listener), caller.peer);
        let access = caller.access(&shard);
        caller.note_client_id(&client_id);
        caller.identify_tenant(&shard, &client_id);
        Self { shard, version, client_id, listener, peer, correlation_id, caller, access, rule }
    }

    pub(super) fn coordinators(&self) -> Coordinators<'_> {
        self.shard.coordinators().noting(&self.caller.waits)
    }

    /// For a call to the controller.
    pub(super) async fn await_controller<F: Future>(&self, call: F) -> F::Output {
        self.caller.waits.during(Cause::Controller, call).await
    }
}
