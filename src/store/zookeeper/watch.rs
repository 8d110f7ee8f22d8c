//! A watch on a subtree, which lasts through the session's reconnections.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::client::{AddWatchMode, Client, Error, EventType, PersistentWatcher, SessionState};
use super::nodes;
use crate::store::{Changed, StoreError, Subject, Watch};

pub(super) struct TreeWatch {
    client: Client,
    path: &'static str,
    watcher: PersistentWatcher,
    /// The client library does not tell the server of persistent watches again after a reconnect.
    needs_renewal: bool,
    ended: bool,
}

impl TreeWatch {
    pub async fn open(client: Client, subject: Subject) -> Result<Self, StoreError> {
        let path = match subject {
            Subject::Controller => nodes::CONTROLLER,
            Subject::Members => nodes::BROKER_IDS,
            Subject::AdminOrders => nodes::ADMIN,
            Subject::ConfigOrders => nodes::CONFIG,
        };
        let watcher = client.watch(path, AddWatchMode::PersistentRecursive).await?;
        Ok(Self { client, path, watcher, needs_renewal: false, ended: false })
    }

    async fn gather(&mut self) -> Result<Changed, StoreError> {
        let mut changed = Changed::Paths(BTreeSet::new());
        let mut next = if self.ended { None } else { Some(self.watcher.changed().await) };
        while let Some(event) = next {
            if event.event_type == EventType::Session {
                self.ended = event.session_state.is_terminated();
                self.needs_renewal = event.session_state == SessionState::SyncConnected;
                changed = Changed::Anything;
            } else if let Changed::Paths(paths) = &mut changed {
                paths.insert(event.path);
            }
            next = if self.ended { None } else { self.watcher.changed().now_or_never() };
        }
        if self.ended { Err(Error::SessionExpired.into()) } else { Ok(changed) }
    }
}

#[async_trait(?Send)]
impl Watch for TreeWatch {
    async fn changed(&mut self) -> Result<Changed, StoreError> {
        let changed = if self.needs_renewal { Changed::Anything } else { self.gather().await? };
        if self.needs_renewal {
            // This fails only with the connection, and the next one brings another renewal.
            if let Ok(watcher) =
                self.client.watch(self.path, AddWatchMode::PersistentRecursive).await
            {
                self.watcher = watcher;
            }
            self.needs_renewal = false;
        }
        Ok(changed)
    }
}
