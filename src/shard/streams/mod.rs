//! The streams on which a shard sends batches to followers, and gets them from leaders.

mod channel;
mod inbound;
mod outbound;
mod subscriber;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use kring_runtime::hash::HashMap;
use slab::Slab;

pub(super) use self::inbound::Inbound;
use self::inbound::Route;
use self::outbound::Outbound;
pub(super) use self::subscriber::Subscriber;

#[derive(Default)]
pub(super) struct Streams {
    inbound: RefCell<HashMap<Route, Rc<Inbound>>>,
    outbound: RefCell<Slab<Rc<Outbound>>>,
    /// Received on the streams that are in sync.
    in_sync_bytes: Cell<u64>,
}

impl Streams {
    /// A subscription that has come before its image may be served now.
    pub fn admit_waiting(&self) {
        self.outbound.borrow().iter().for_each(|(_, stream)| stream.admit_soon());
    }
}
