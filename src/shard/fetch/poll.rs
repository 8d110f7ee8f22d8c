//! The long poll: read what has changed, and wait until that is enough.

use std::mem::take;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use kafka_protocol::ResponseError;
use kring_rules::metadata::{Operation, ResourceType};
use kring_runtime::{self as runtime, clock};
use tokio::sync::oneshot;

use super::session::{Found, KEPT_PARTITIONS, Outcome, Read, Session};
use super::{Fetch, Fetched, Reader};
use crate::metrics::{Cause, timed};
use crate::shard::{ByShard, Requester, Shard, Timers};

impl Shard {
    /// Fills in the answers, and returns the session's id.
    pub async fn fetch(self: &Rc<Self>, fetch: &mut Fetch) -> Result<i32, ResponseError> {
        let mailboxes = &self.services.mailboxes;
        match fetch.session_shard(mailboxes.shards()).filter(|&location| location != self.index) {
            Some(location) if fetch.is_incremental() => {
                let (outcome, answered) =
                    runtime::boxed(|| self.fetch_on(location, take(fetch))).await;
                *fetch = answered;
                outcome
            }
            other_location => {
                // A full fetch ends the session that it names, and starts the next one here.
                if let (Some(location), id) = (other_location, fetch.session_id) {
                    let access = fetch.access.clone();
                    mailboxes
                        .post(location, move |shard| shard.sessions.borrow_mut().end(id, &access));
                }
                self.fetch_here(fetch).await
            }
        }
    }

    /// The fetch on the other shard ends if this future is dropped.
    async fn fetch_on(
        &self,
        location: usize,
        mut fetch: Fetch,
    ) -> (Result<i32, ResponseError>, Fetch) {
        let (_wanted, abandoned) = oneshot::channel::<()>();
        let answer = self.services.mailboxes.call(location, |shard| {
            let shard = Rc::clone(shard);
            async move {
                let outcome = match select(pin!(shard.fetch_here(&mut fetch)), abandoned).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right(_) => Err(ResponseError::FetchSessionIdNotFound),
                };
                (outcome, fetch)
            }
        });
        answer.await
    }

    async fn fetch_here(self: &Rc<Self>, fetch: &mut Fetch) -> Result<i32, ResponseError> {
        let mut session = self.sessions.borrow_mut().take(fetch, Timers::now_ms())?;
        session.update(fetch.wanted.drain(..), fetch.forgotten.drain(..));
        // Only the session counts for the memory that a waiting fetch holds.
        fetch.wanted.shrink_to(KEPT_PARTITIONS);
        fetch.forgotten.shrink_to(KEPT_PARTITIONS);
        self.poll(&mut session, fetch).await;
        if let Some(read) = session.shorter_read(&self.view(), fetch.max_bytes) {
            session.reads.push(read);
            runtime::boxed(|| self.read_all(&mut session, fetch)).await;
        }

        session.answer(fetch.max_bytes, &mut fetch.answers);
        Ok(self.sessions.borrow_mut().put_back(session, fetch.peer, Timers::now_ms()))
    }

    async fn poll(self: &Rc<Self>, session: &mut Session, fetch: &mut Fetch) {
        let (mut deadline_ms, mut has_caught_up) = (None, false);
        loop {
            let settled_views = self.settled_views.get();
            self.read_stale(session, fetch).await;
            let progress = session.progress();
            if progress.is_early && !has_caught_up {
                let has_new_view = || self.settled_views.get() != settled_views;
                let catching_up = || timed(Cause::Election, self.catch_up(has_new_view));
                let (suffices, wait) = runtime::boxed(catching_up).await;
                (has_caught_up, fetch.wait) = (!suffices, Some(wait));
                session.retry_errors();
                continue;
            }
            if progress.is_urgent
                || progress.bytes >= fetch.min_bytes
                || session.len() == 0
                || fetch.max_wait_ms == 0
                || deadline_ms.is_some_and(|deadline_ms| Timers::now_ms() >= deadline_ms)
            {
                return;
            }
            let deadline_ms =
                deadline_ms.get_or_insert_with(|| Timers::deadline_in(fetch.max_wait_ms));
            if let Some(hurried_ms) = self.handovers.end_of_poll(session.topics()) {
                *deadline_ms = hurried_ms.min(*deadline_ms);
            }
            let is_promoted =
                || self.settled_views.get() != settled_views && self.handovers.has_gained();
            let held = session.bytes();
            let (notice, promotion) =
                (pin!(session.changed()), pin!(self.view_settled.until(is_promoted)));
            let change = self.held_bytes.during(Requester::Client, held, select(notice, promotion));
            let parked_at = clock::recent();
            let change = self.timers.before(*deadline_ms, change).await;
            fetch.parked += clock::recent() - parked_at;
            // Its memory is needed, and a fetch may always be answered early.
            if let Some(None) = change {
                return;
            }
        }
    }

    async fn read_stale(self: &Rc<Self>, session: &mut Session, fetch: &Fetch) {
        let view = self.view();
        session.take_notices();
        let permit = |topic: &str| {
            self.authorize(&fetch.access, Operation::Read, ResourceType::Topic, topic)
        };
        while let Some(read) = session.next_read(&view, permit) {
            session.reads.push(read);
        }
        self.read_all(session, fetch).await;
    }

    /// Sends one message to each other shard that has a partition to read, and reads the rest.
    async fn read_all(self: &Rc<Self>, session: &mut Session, fetch: &Fetch) {
        self.await_migration(|id| session.reads.iter().any(|read| read.id == id)).await;
        let (mut here, mut elsewhere) = (take(&mut session.found), ByShard::default());
        for read in session.reads.drain(..) {
            match self.route(read.id) {
                owner if owner == self.index => here.push((self.partition(read.id), read)),
                owner => elsewhere.push(owner, read),
            }
        }
        let call = |(owner, reads)| self.read_on(owner, reads, fetch);
        let calls: Vec<_> = elsewhere.into_iter().map(call).collect();
        let record = |slot, outcome| session.record(slot, outcome);
        self.read_here(&fetch.reader, &mut here, fetch.max_bytes, record).await;
        session.found = here;
        for call in calls {
            call.await.into_iter().for_each(|(slot, outcome)| session.record(slot, outcome));
        }
    }

    fn read_on(
        &self,
        owner: usize,
        reads: Vec<Read>,
        fetch: &Fetch,
    ) -> impl Future<Output = Vec<(usize, Outcome)>> + use<> {
        let (reader, max_bytes) = (fetch.reader.clone(), fetch.max_bytes);
        self.services.mailboxes.call(owner, move |shard| {
            let mut found =
                reads.into_iter().map(|read| (shard.partition(read.id), read)).collect();
            let (shard, mut outcomes) = (Rc::clone(shard), Vec::new());
            async move {
                let record = |slot, outcome| outcomes.push((slot, outcome));
                shard.read_here(&reader, &mut found, max_bytes, record).await;
                outcomes
            }
        })
    }

    async fn read_here(
        &self,
        reader: &Reader,
        reads: &mut Vec<Found>,
        mut max_bytes: usize,
        mut record: impl FnMut(usize, Outcome),
    ) {
        let (mut max_files, mut bytes) = (self.services.limits.files_per_read, 0);
        for (partition, Read { slot, position, interest, shortage, .. }) in reads.drain(..) {
            let room = position.max_bytes.min(max_bytes.saturating_sub(bytes));
            let outcome = match partition {
                Ok(partition) => {
                    partition.fetch(reader, position, &interest, room, bytes == 0, shortage).await
                }
                Err(error) => Err(error),
            };
            bytes += outcome.as_ref().map_or(0, |fetched| fetched.records.size);
            if outcome.as_ref().is_ok_and(Fetched::has_file) {
                max_files = max_files.saturating_sub(1);
                max_bytes = if max_files == 0 { 0 } else { max_bytes };
            }
            record(slot, outcome);
            runtime::yield_after(0).await;
        }
    }
}
