//! How work reaches a shard. The queues have no limit of their own: a connection has few requests
//! in flight, each posts one job per shard, and the byte budget covers what the jobs carry.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all};
use kafka_protocol::ResponseError;
use kring_runtime::{self as runtime, mailbox};
use kring_wire::ids::PartitionId;
use tokio::sync::oneshot;

use super::appends::Forwarded;
use super::{Partition, Shard};
use crate::metrics::WorkTime;

type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

enum Mail {
    Job(Job),
    Appends(Vec<Forwarded>),
    Close,
}

pub struct Inbox(mailbox::Receiver<Mail>);

#[derive(Clone)]
pub struct Mailboxes(Vec<mailbox::Sender<Mail>>);

impl Inbox {
    pub(super) async fn serve(mut self, shard: &Rc<Shard>) {
        loop {
            match self.0.recv().await {
                Some(Mail::Job(job)) => job(shard),
                Some(Mail::Appends(list)) => shard.receive_appends(list),
                Some(Mail::Close) | None => return,
            }
            runtime::yield_if_needed().await;
        }
    }
}

impl Mailboxes {
    pub fn new(shards: usize) -> (Self, Vec<Inbox>) {
        let (senders, receivers): (_, Vec<_>) = (0..shards).map(|_| mailbox::new()).unzip();
        (Self(senders), receivers.into_iter().map(Inbox).collect())
    }

    pub fn shards(&self) -> usize {
        self.0.len()
    }

    /// Jobs from one sender start in the order in which they are posted.
    pub fn post(&self, shard: usize, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        drop(self.0[shard].send(Mail::Job(Box::new(job))));
    }

    pub(super) fn post_appends(&self, shard: usize, list: Vec<Forwarded>) {
        drop(self.0[shard].send(Mail::Appends(list)));
    }

    /// Posts `job` at once. The future that it returns runs on that shard, to its end.
    pub fn call<J, F>(&self, shard: usize, job: J) -> impl Future<Output = F::Output> + use<J, F>
    where
        J: FnOnce(&Rc<Shard>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let (sender, reply) = oneshot::channel();
        let time = WorkTime::current();
        self.post(shard, move |shard| {
            let work = WorkTime::measure(time.clone(), || job(shard));
            match time {
                None => runtime::spawn(async move { drop(sender.send(work.await)) }),
                time => runtime::spawn(
                    WorkTime::measure_polls(time, work).map(|output| drop(sender.send(output))),
                ),
            }
        });
        async move {
            match reply.await {
                Ok(output) => output,
                // Shards end only when the broker does.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// The outputs are in the order of the shards.
    pub async fn call_all<J, F>(&self, job: J) -> Vec<F::Output>
    where
        J: FnOnce(&Rc<Shard>) -> F + Clone + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        join_all((0..self.shards()).map(|shard| self.call(shard, job.clone()))).await
    }

    pub fn close(&self) {
        self.0.iter().for_each(|mailbox| drop(mailbox.send(Mail::Close)));
    }
}

impl Shard {
    /// Like [`Mailboxes::call`], but on this shard `job` is called at once and its future is the
    /// caller's to poll.
    pub fn call<J, F>(
        self: &Rc<Self>,
        shard: usize,
        job: J,
    ) -> impl Future<Output = F::Output> + use<J, F>
    where
        J: FnOnce(&Rc<Shard>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        if shard == self.index {
            Either::Left(job(self))
        } else {
            Either::Right(self.services.mailboxes.call(shard, job))
        }
    }

    /// Runs a request's `job` on a worker thread.
    pub async fn compute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let time = WorkTime::current();
        self.services.workers.run(move || WorkTime::measure(time, job)).await
    }

    /// Runs `job` on the shard that owns a partition.
    pub async fn with_partition<J, F, T>(self: &Rc<Self>, id: PartitionId, job: J) -> F::Output
    where
        J: FnOnce(Rc<Partition>) -> F + Send + 'static,
        F: Future<Output = Result<T, ResponseError>> + 'static,
        T: Send + 'static,
    {
        self.await_migration(|held| held == id).await;
        let location = self.view().location_of(id)?;
        self.call(location.shard, move |shard| {
            let work = shard.partition(id).map(job);
            async move { work?.await }
        })
        .await
    }

    /// Runs `job` for many partitions, with one message to each owning shard, and keeps their order.
    pub async fn with_partitions<A, F, T>(
        self: &Rc<Self>,
        requests: Vec<Result<(PartitionId, A), ResponseError>>,
        job: fn(Rc<Partition>, A) -> F,
    ) -> Vec<Result<T, ResponseError>>
    where
        A: Send + 'static,
        F: Future<Output = Result<T, ResponseError>> + 'static,
        T: Send + 'static,
    {
        self.await_migration(|held| requests.iter().flatten().any(|(id, _)| *id == held)).await;
        let view = self.view();
        let mut by_shard = ByShard::default();
        let mut results = Vec::with_capacity(requests.len());
        for (place, request) in requests.into_iter().enumerate() {
            match request.and_then(|(id, argument)| Ok((view.location_of(id)?, id, argument))) {
                Ok((location, id, argument)) => {
                    by_shard.push(location.shard, (place, id, argument))
                }
                Err(error) => results.push((place, Err(error))),
            }
        }
        let calls = by_shard.into_iter().map(|(shard, requests)| {
            self.call(shard, move |shard| {
                join_all(requests.into_iter().map(|(place, id, argument)| {
                    let work = shard.partition(id).map(|partition| job(partition, argument));
                    async move { (place, async { work?.await }.await) }
                }))
            })
        });
        results.extend(join_all(calls).await.into_iter().flatten());
        results.sort_unstable_by_key(|&(place, _)| place);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// The parts of one request, gathered by the shard that they go to.
pub struct ByShard<T>(smallvec::SmallVec<[(usize, Vec<T>); 2]>);

impl<T> Default for ByShard<T> {
    fn default() -> Self {
        Self(smallvec::SmallVec::new())
    }
}

impl<T> ByShard<T> {
    pub fn push(&mut self, shard: usize, part: T) {
        match self.0.iter_mut().find(|(known, _)| *known == shard) {
            Some((_, parts)) => parts.push(part),
            None => self.0.push((shard, vec![part])),
        }
    }
}

impl<T> IntoIterator for ByShard<T> {
    type Item = (usize, Vec<T>);
    type IntoIter = smallvec::IntoIter<[Self::Item; 2]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
