//! The long poll: read what has changed, and wait until that is enough.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};
use kafka_protocol::ResponseError;
use kring_config::ReplicaSelector;
use kring_rules::metadata::{Operation, ResourceType};
use kring_runtime::{self as runtime, Piece};
use tokio::sync::oneshot;

use super::session::{Read, Session};
use super::{Fetch, FetchAnswer, Fetched, Reader};
use crate::shard::{Partition, Requester, Shard, Timers};

/// A reply keeps its files open, so it may have only one for this many that a shard may have.
const FILES_PER_FILE_IN_REPLY: usize = 8;

impl Shard {
    pub async fn fetch(self: &Rc<Self>, fetch: Fetch) -> Result<FetchAnswer, ResponseError> {
        let mailboxes = &self.services.mailboxes;
        match fetch.session_shard(mailboxes.shards()).filter(|&location| location != self.index) {
            Some(location) if fetch.is_incremental() => {
                Box::pin(self.fetch_on(location, fetch)).await
            }
            other_location => {
                // A full fetch ends the session that it names, and starts the next one here.
                if let (Some(location), id) = (other_location, fetch.session_id) {
                    let (access, is_follower) = (fetch.access.clone(), fetch.reader.is_follower());
                    mailboxes.post(location, move |shard| {
                        shard.sessions.borrow_mut().end(id, &access, is_follower)
                    });
                }
                Rc::clone(self).fetch_here(fetch).await
            }
        }
    }

    /// The fetch on the other shard ends if this future is dropped.
    async fn fetch_on(
        self: &Rc<Self>,
        location: usize,
        fetch: Fetch,
    ) -> Result<FetchAnswer, ResponseError> {
        let (_wanted, abandoned) = oneshot::channel::<()>();
        let answer = self.call(location, |shard| {
            let answer = Rc::clone(shard).fetch_here(fetch);
            async move {
                match select(pin!(answer), abandoned).await {
                    Either::Left((answer, _)) => answer,
                    Either::Right(_) => Err(ResponseError::FetchSessionIdNotFound),
                }
            }
        });
        answer.await
    }

    async fn fetch_here(self: Rc<Self>, mut fetch: Fetch) -> Result<FetchAnswer, ResponseError> {
        let mut session = self.sessions.borrow_mut().take(&fetch, Timers::now_ms())?;
        session.update(std::mem::take(&mut fetch.wanted), std::mem::take(&mut fetch.forgotten));
        self.poll(&mut session, &fetch).await;
        if let Some(read) = session.shorter_read(&self.view(), fetch.max_bytes) {
            self.read_all(&mut session, &fetch, vec![read]).await;
        }

        let now_ms = Timers::now_ms();
        let partitions = session.answer(fetch.max_bytes);
        for fetched in partitions.iter().filter_map(|answer| answer.outcome.as_ref().ok()) {
            if let Some(rate_limit) = fetched.rate_limit {
                self.services.leader_throttle.charge(now_ms, fetched.records.size, rate_limit);
                self.counters.leader_throttled_bytes.add(fetched.records.size);
            }
        }
        let session_id = self.sessions.borrow_mut().put_back(session, now_ms);
        Ok(FetchAnswer { session_id, partitions })
    }

    async fn poll(self: &Rc<Self>, session: &mut Session, fetch: &Fetch) {
        let deadline_ms = Timers::deadline_in(fetch.max_wait_ms);
        // Consumers on a follower see a record only once that follower has the watermark.
        let hurries_watermarks = session.is_follower
            && self.view().config.replica_selector_class == ReplicaSelector::RackAware;
        loop {
            let settled_views = self.settled_views.get();
            self.read_stale(session, fetch).await;
            let progress = session.progress();
            if progress.is_urgent
                || progress.bytes >= fetch.min_bytes
                || (progress.watermark_moved && hurries_watermarks)
                || session.len() == 0
                || Timers::now_ms() >= deadline_ms
            {
                return;
            }
            let wake_ms = progress.retry_ms.map_or(deadline_ms, |it| it.min(deadline_ms));
            let new_view = || progress.has_errors && self.settled_views.get() != settled_views;
            let noticed = {
                let held = session.bytes();
                let (notice, view) =
                    (pin!(session.changed()), pin!(self.view_settled.until(new_view)));
                let change = self.held_bytes.during(Requester::Client, held, select(notice, view));
                match self.timers.before(wake_ms, change).await {
                    // Its memory is needed, and a fetch may always be answered early.
                    Some(None) => return,
                    change => matches!(change, Some(Some(Either::Left(_)))),
                }
            };
            if !noticed {
                session.retry_held_up();
            }
        }
    }

    async fn read_stale(self: &Rc<Self>, session: &mut Session, fetch: &Fetch) {
        let view = self.view();
        session.take_notices();
        let permit = |topic: &str| match fetch.reader {
            Reader::Follower { .. } => Ok(()),
            _ => self.authorize(&fetch.access, Operation::Read, ResourceType::Topic, topic),
        };
        let reads = std::iter::from_fn(|| session.next_read(&view, permit)).collect();
        self.read_all(session, fetch, reads).await;
    }

    /// Sends one message to each shard that has a partition to read.
    async fn read_all(self: &Rc<Self>, session: &mut Session, fetch: &Fetch, reads: Vec<Read>) {
        let by_shard = self.route(reads, |read| read.id).await;
        let calls = by_shard.into_iter().map(|(shard, reads)| {
            let (reader, max_bytes) = (fetch.reader.clone(), fetch.max_bytes);
            self.call(shard, move |shard| {
                let found = reads.into_iter().map(|read| (shard.partition(read.id), read));
                let max_files =
                    shard.services.max_open_files_per_shard.div_ceil(FILES_PER_FILE_IN_REPLY);
                read_here(reader, found.collect(), max_bytes, max_files)
            })
        });
        for (slot, outcome) in join_all(calls).await.into_iter().flatten() {
            session.record(slot, outcome);
        }
    }
}

async fn read_here(
    reader: Reader,
    reads: Vec<(Result<Rc<Partition>, ResponseError>, Read)>,
    mut max_bytes: usize,
    mut max_files: usize,
) -> Vec<(usize, Result<Fetched, ResponseError>)> {
    let (mut outcomes, mut bytes) = (Vec::with_capacity(reads.len()), 0);
    for (partition, Read { slot, position, interest, .. }) in reads {
        let room = position.max_bytes.min(max_bytes.saturating_sub(bytes));
        let outcome = match partition {
            Ok(partition) => partition.fetch(&reader, position, &interest, room, bytes == 0).await,
            Err(error) => Err(error),
        };
        bytes += outcome.as_ref().map_or(0, |fetched| fetched.records.size);
        if let Ok(Fetched { records, .. }) = &outcome
            && matches!(records.pieces.first(), Some(Piece::File(_)))
        {
            max_files = max_files.saturating_sub(1);
            max_bytes = if max_files == 0 { 0 } else { max_bytes };
        }
        outcomes.push((slot, outcome));
        runtime::yield_if_needed().await;
    }
    outcomes
}
