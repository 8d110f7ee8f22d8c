//! A client's connection to the coordinator of its group or of its transactions.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::{Error, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::Mutex;

use super::check;
use super::cluster::{Cluster, address};
use super::connection::Connection;
use crate::input::clients::Network;

#[derive(Clone, Copy)]
pub enum Kind {
    Group = 0,
    Transaction = 1,
}

pub struct Coordinator {
    request: FindCoordinatorRequest,
    broker: Cell<Option<i32>>,
    connection: RefCell<Option<Rc<Connection>>>,
    /// Held while it is looked for, so that requests share one search and keep their order.
    finding: Mutex<()>,
}

impl Coordinator {
    pub fn of(kind: Kind, key: StrBytes) -> Self {
        let request = FindCoordinatorRequest::default().with_key_type(kind as i8).with_key(key);
        let (broker, connection, finding) = Default::default();
        Self { request, broker, connection, finding }
    }

    /// The last that was found.
    pub fn broker(&self) -> Option<i32> {
        self.broker.get()
    }

    pub async fn connect(&self, cluster: &Cluster, network: &Network) -> Result<Rc<Connection>> {
        let _turn = self.finding.lock().await;
        if let Some(known) = self.connection.borrow().clone().filter(|it| it.is_open()) {
            return Ok(known);
        }
        let found = cluster.ask_any(&self.request).await?;
        check(found.error_code)?;
        let connection =
            Rc::new(Connection::open(&address(&found.host, found.port), network).await?);
        self.broker.set(Some(found.node_id.0));
        self.connection.replace(Some(connection.clone()));
        Ok(connection)
    }

    pub fn disconnect(&self) {
        self.connection.take();
    }

    /// Looks for it again if the error says that it has moved.
    pub fn learn_from(&self, error: &Error) {
        use ResponseError::{CoordinatorNotAvailable, NotCoordinator};
        if let Some(NotCoordinator | CoordinatorNotAvailable) = error.downcast_ref() {
            self.disconnect();
        }
    }
}
