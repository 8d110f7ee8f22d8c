//! Takes a produce's batches to their partitions: at once on this shard, and to each other shard in
//! one message for all the requests of a pass.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use kring_log::Log;
use kring_runtime::{Event, prefetch};
use kring_wire::ids::{Offset, PartitionId};
use smallvec::SmallVec;

use super::{Partition, Produced, Receipts, Refusals, RefusedTopic, Shard, Ticket};
use crate::metrics::WorkTime;

/// A longer list is not used again.
const SPARE_LIST_APPENDS: usize = 256;
/// Fewer have nothing to overlap with, and more would push the first out of the cache again.
const PREFETCHED: Range<usize> = 4..128;

pub struct Append {
    pub id: PartitionId,
    pub produced: Produced,
}

/// An append on its way to another shard.
pub(super) struct Forwarded {
    append: Append,
    ticket: Ticket,
    refusals: Refusals,
    now_ms: i64,
    time: Option<WorkTime>,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Each with the shard that it is for.
    lists: RefCell<Vec<(usize, Vec<Forwarded>)>>,
    /// The lists that other shards have sent here, empty.
    spare: RefCell<Vec<Vec<Forwarded>>>,
    filled: Event,
}

impl Shard {
    /// Takes the appends, whose outcomes get the same places in `receipts`. Returns the shard that
    /// gets them all, if one does.
    pub async fn dispatch(
        self: &Rc<Self>,
        appends: &mut Vec<Append>,
        receipts: &mut Receipts,
        refusals: &Refusals,
        now_ms: i64,
    ) -> Option<usize> {
        self.await_migration(|id| appends.iter().any(|append| append.id == id)).await;
        self.prefetch(appends.iter());
        let mut only_owner = appends.first().map(|first| self.route(first.id));
        let tickets = receipts.issue(appends.len(), self.slow_request_ms());
        for (ticket, append) in tickets.zip(appends.drain(..)) {
            let owner = self.route(append.id);
            only_owner = only_owner.filter(|&only| only == owner);
            if owner == self.index {
                self.append(append, ticket, refusals, now_ms);
            } else {
                let (refusals, time) = (refusals.clone(), WorkTime::current());
                self.outbox.add(owner, Forwarded { append, ticket, refusals, now_ms, time });
            }
        }
        only_owner
    }

    /// With many partitions, most of an append's time would go into waiting for their memory. Each
    /// round here asks for what the one before has found the addresses of.
    fn prefetch<'a>(&self, appends: impl ExactSizeIterator<Item = &'a Append>) {
        if appends.len() < PREFETCHED.start {
            return;
        }
        let partitions = self.partitions.borrow();
        let find = |Append { id, produced }: &Append| {
            Some((partitions.get(id)?, produced.batch.header.size))
        };
        let found: SmallVec<[_; PREFETCHED.end]> =
            appends.take(PREFETCHED.end).filter_map(find).collect();
        found.iter().for_each(|(it, _)| prefetch(Rc::as_ptr(it), size_of::<Partition>()));
        found.iter().for_each(|(it, _)| prefetch(Rc::as_ptr(it.log()), size_of::<Log>()));
        found.iter().for_each(|(it, bytes)| it.log().prefetch_for_append(*bytes));
    }

    fn append(
        self: &Rc<Self>,
        Append { id, produced }: Append,
        ticket: Ticket,
        refusals: &Refusals,
        now_ms: i64,
    ) {
        let (header, acks) = (produced.batch.header, produced.acks);
        let note_refusal =
            |error| refusals.note(RefusedTopic::Id(id.topic), id.index, &header, error);
        let partition = match self.partition(id) {
            Ok(partition) => partition,
            Err(error) => {
                note_refusal(error);
                return ticket.refuse(error, Offset::NONE);
            }
        };
        match partition.produce(produced, refusals, now_ms) {
            Ok(appended) => partition.acknowledge(appended, &header, acks, ticket),
            Err(error) => {
                note_refusal(error);
                partition.refuse(error, ticket);
            }
        }
    }

    /// Its task runs after those that the pass has woken, and so finds all that they have added.
    pub(super) async fn forward_appends(self: Rc<Self>) {
        loop {
            self.outbox.filled.until(|| !self.outbox.lists.borrow().is_empty()).await;
            self.post_appends();
        }
    }

    /// Call it before a job that must not overtake them.
    pub fn post_appends(&self) {
        for (owner, list) in self.outbox.lists.borrow_mut().drain(..) {
            self.services.mailboxes.post_appends(owner, list);
        }
    }

    pub(super) fn receive_appends(self: &Rc<Self>, mut list: Vec<Forwarded>) {
        self.prefetch(list.iter().map(|forwarded| &forwarded.append));
        for Forwarded { append, ticket, refusals, now_ms, time } in list.drain(..) {
            WorkTime::measure(time, || self.append(append, ticket, &refusals, now_ms));
        }
        let mut spare = self.outbox.spare.borrow_mut();
        if list.capacity() <= SPARE_LIST_APPENDS && spare.len() < self.services.mailboxes.shards() {
            spare.push(list);
        }
    }
}

impl Outbox {
    fn add(&self, owner: usize, append: Forwarded) {
        let mut lists = self.lists.borrow_mut();
        let place = lists.iter().position(|(shard, _)| *shard == owner).unwrap_or_else(|| {
            lists.push((owner, self.spare.borrow_mut().pop().unwrap_or_default()));
            self.filled.notify();
            lists.len() - 1
        });
        lists[place].1.push(append);
    }
}
