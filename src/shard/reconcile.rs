//! Brings a shard's partitions in line with the disk at start-up, and with each new view.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use kring_log::{FoundLog, Log, LogName, StorageError, StoredLog};
use kring_rules::replication::{Found, ReplicaPosition};
use kring_runtime as runtime;
use kring_wire::ids::PartitionId;
use tokio::sync::oneshot;
use tracing::{error, warn};

use super::{DirectoryEvent, Partition, Shard, Timers, View};

/// A deletion waits out a short lack of space or descriptors. It cannot be skipped, since a new log
/// may take the name.
const DELETE_ATTEMPTS: u32 = 50;
const DELETE_BACKOFF_MS: u64 = 100;
/// Beside live traffic, so many logs are made or dropped in one tick of the wheel.
const LOGS_PER_TICK: usize = 16;

/// No new log may take the name before this has ended.
pub struct Deletion {
    pub name: LogName,
    pub ended: oneshot::Receiver<()>,
}

impl Shard {
    /// Recovers the logs that a start has found, and begins their unfinished moves again. Gives
    /// each one's directory, and what became of it.
    pub async fn open_logs(
        self: Rc<Self>,
        logs: Vec<FoundLog>,
    ) -> Vec<Result<(PartitionId, (usize, Found)), StorageError>> {
        join_all(logs.into_iter().map(async |found| {
            let FoundLog { stored, directory, destination, journalled } = found;
            let (log, lost_data) = Log::open(Rc::clone(&self.storage), stored, journalled).await?;
            let partition = Partition::new(&self, log, directory);
            _ = destination.map(|to| partition.move_to(to));
            self.partitions.borrow_mut().insert(partition.id(), Rc::clone(&partition));
            let open = |position: ReplicaPosition| Found::Open { end: position.end, lost_data };
            Ok((partition.id(), (directory, partition.position().map_or(Found::Unreadable, open))))
        }))
        .await
    }

    pub fn positions(&self) -> Vec<ReplicaPosition> {
        self.partitions().iter().filter_map(|partition| partition.position()).collect()
    }

    pub fn offline_logs(&self) -> Vec<PartitionId> {
        self.partitions().iter().filter(|it| it.is_offline()).map(|it| it.id()).collect()
    }

    /// Stops serving partitions that are no longer assigned here, and starts to delete their logs.
    pub async fn retire(self: Rc<Self>, retired: Vec<PartitionId>) -> Vec<Deletion> {
        let (mut deletions, live_bytes) = (Vec::new(), self.live_bytes());
        for id in retired {
            let Some(partition) = self.partitions.borrow_mut().remove(&id) else { continue };
            partition.stand_down();
            let (name, (sender, ended)) = (partition.log().stored().name, oneshot::channel());
            runtime::spawn_background(async move {
                partition.shard().delete_log(&partition).await;
                _ = sender.send(());
            });
            deletions.push(Deletion { name, ended });
            self.give_way(deletions.len(), live_bytes).await;
        }
        deletions
    }

    /// Each log starts tasks and disk calls of its own, which a mere yield would let pile up.
    async fn give_way(&self, logs: usize, live_bytes_at_start: u64) {
        if logs.is_multiple_of(LOGS_PER_TICK) && self.live_bytes() != live_bytes_at_start {
            self.timers.sleep_until(Timers::now_ms() + 1).await;
        }
        runtime::yield_if_needed().await;
    }

    async fn delete_log(&self, partition: &Partition) {
        if let Err(error) = self.delete_patiently(async || partition.log().delete().await).await {
            self.report_failure(partition.directory(), error);
        }
    }

    pub(super) async fn delete_patiently(
        &self,
        delete: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        for _ in 1..DELETE_ATTEMPTS {
            match delete().await {
                Err(error) if error.is_shortage() => self.timers.sleep(DELETE_BACKOFF_MS).await,
                outcome => return outcome,
            }
        }
        delete().await
    }

    /// Serves under `view` from now on. The partitions that it changes are brought in line a few at
    /// a time, and one that a request needs goes first.
    pub async fn adopt(self: Rc<Self>, view: View) {
        if self.is_stopping.get() {
            return;
        }
        let former = self.view.replace(Rc::new(view));
        let changed: Vec<_> = self.view().changed_since(&former, self.index).collect();
        self.outdated.borrow_mut().extend(&changed);
        let (known, new): (Vec<_>, _) =
            changed.into_iter().partition(|id| self.partitions.borrow().contains_key(id));
        let live_bytes = self.live_bytes();
        for id in known {
            self.reconcile(id);
            runtime::yield_if_needed().await;
        }
        for (count, id) in (1..).zip(new) {
            self.reconcile(id);
            self.give_way(count, live_bytes).await;
        }
        self.outdated.take();
        self.coordinators().show_image();
    }

    #[cold]
    pub(super) fn reconcile(self: &Rc<Self>, id: PartitionId) {
        if !self.outdated.borrow_mut().remove(&id) || self.is_stopping.get() {
            return;
        }
        let (view, partition) = (self.view(), self.partitions.borrow().get(&id).cloned());
        let Ok(topic) = view.topic(id.topic) else { return };
        match (partition, topic.location(id.index).ok().and_then(|it| it.directory)) {
            (Some(partition), Some(_)) => partition.reconcile(),
            (Some(partition), None) => partition.log().fail(StorageError::Closed),
            (None, Some(directory)) => self.create(id, &topic.topic.name, directory),
            (None, None) => {}
        }
    }

    fn create(self: &Rc<Self>, id: PartitionId, topic: &Arc<str>, directory: usize) {
        let parent = &self.services.log_directories[directory].path;
        let log = Log::create(Rc::clone(&self.storage), StoredLog::new(parent, topic.clone(), id));
        let partition = Partition::new(self, log, directory);
        self.partitions.borrow_mut().insert(id, Rc::clone(&partition));
        partition.reconcile();
    }

    /// Every shard has adopted the view, so requests that were waiting for one may try again.
    pub fn settle(&self) {
        self.settled_views.update(|views| views + 1);
        self.handovers.end();
        self.view_settled.notify();
        self.streams.admit_waiting();
    }

    /// Finishes the writes in flight and closes every log. Returns whether all of it is on disk.
    pub async fn stop(self: Rc<Self>) -> bool {
        self.is_stopping.set(true);
        let partitions = self.partitions.take();
        partitions.values().for_each(Partition::stand_down);
        let online = partitions.values().filter(|partition| !partition.is_offline());
        let closed = join_all(online.map(async |partition| {
            let result = partition.log().close().await;
            if let Err(error) = &result {
                error!(partition = %partition.log().stored().name, "cannot close cleanly: {error}");
            }
            result.is_ok()
        }));
        let is_closed = closed.await.into_iter().all(|is_closed| is_closed);
        let logs: Vec<_> = partitions.values().map(|it| Rc::clone(it.log())).collect();
        for error in self.storage.close_journals(&logs).await {
            warn!("a journal is left for the next start: {error}");
        }
        is_closed
    }

    pub(super) fn report_failure(&self, directory: usize, error: StorageError) {
        drop(self.services.directory_events.send(DirectoryEvent::Failed { directory, error }));
    }
}
