//! A share fetch's long poll: visit the partitions that are due, and wait in their lines.

use std::mem::take;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kring_runtime::{clock, mailbox};
use kring_wire::ids::PartitionId;

use super::acquire::Room;
use super::{ShareFetch, ShareMember, SharePart, Wish};
use crate::shard::fetch::Interest;
use crate::shard::{Requester, Shard, Timers};

/// About what a waiting fetch holds for each partition.
const PART_BYTES: usize = size_of::<SharePart>() + 128;

struct Poll<'a> {
    shard: &'a Rc<Shard>,
    member: &'a Arc<ShareMember>,
    by_shard: Vec<(usize, Vec<SharePart>)>,
    /// A notice has an index into this: each part's place in `by_shard`, and its partition.
    slots: Vec<(usize, usize, PartitionId)>,
    notices: mailbox::Receiver<usize>,
    /// The slots whose turn has come, and is not taken yet.
    turns: Vec<usize>,
}

impl Shard {
    /// Fills in the parts, whose order says which is served first. Also gives how long it has waited
    /// for records.
    pub async fn share_fetch(
        self: &Rc<Self>,
        member: &Arc<ShareMember>,
        parts: Vec<SharePart>,
        fetch: ShareFetch,
    ) -> (Vec<SharePart>, Duration) {
        let deadline_ms = Timers::deadline_in(fetch.max_wait_ms);
        self.await_elections(&parts).await;
        let by_shard = self.arrive(member, parts, fetch.demand.max_records).await;
        let mut poll = Poll::new(self, member, by_shard);
        let parked = poll.run(fetch, deadline_ms).await;
        (take(&mut poll.by_shard).into_iter().flat_map(|(_, parts)| parts).collect(), parked)
    }

    /// A client may know of an election before this broker does.
    async fn await_elections(&self, parts: &[SharePart]) {
        let is_early = || {
            let (image, new) =
                (self.image(), parts.iter().filter(|it| it.wish == Wish::FirstRecords));
            new.into_iter().any(|it| {
                image.partition(it.id).is_some_and(|state| self.may_be_elected(it.id, state.leader))
            })
        };
        if is_early() {
            self.catch_up(|| !is_early()).await;
        }
    }
}

impl<'a> Poll<'a> {
    fn new(
        shard: &'a Rc<Shard>,
        member: &'a Arc<ShareMember>,
        mut by_shard: Vec<(usize, Vec<SharePart>)>,
    ) -> Self {
        let ((sender, notices), mut slots) = (mailbox::new(), Vec::new());
        for (place, (_, parts)) in by_shard.iter_mut().enumerate() {
            for (index, part) in parts.iter_mut().enumerate().filter(|(_, it)| it.wants_records()) {
                let Some(visit) = &mut part.visit else { continue };
                visit.interest = Some(Arc::new(Interest::new(sender.clone(), slots.len())));
                slots.push((place, index, part.id));
            }
        }
        Self { shard, member, by_shard, slots, notices, turns: Vec::new() }
    }

    fn parts(&self) -> impl Iterator<Item = &SharePart> {
        self.by_shard.iter().flat_map(|(_, parts)| parts)
    }

    async fn run(&mut self, fetch: ShareFetch, deadline_ms: u64) -> Duration {
        let (mut parked, mut is_last) = (Duration::ZERO, fetch.max_wait_ms == 0);
        loop {
            let is_measuring = fetch.min_bytes > 1 && !is_last;
            let mut room = self.visit(Room { fetch, has_records: false, is_measuring }).await;
            let bytes = || {
                self.parts().flat_map(|part| &part.visit).map(|visit| visit.bytes).sum::<usize>()
            };
            if is_measuring && bytes() >= fetch.min_bytes {
                self.make_all_due();
                room = self.visit(Room { is_measuring: false, ..room }).await;
            }
            if is_last || room.has_records || self.is_urgent() {
                return parked;
            }
            let since = clock::recent();
            let notice = self.next_notice(deadline_ms).await;
            parked += clock::recent() - since;
            is_last = notice.is_none() || Timers::now_ms() >= deadline_ms;
            self.note_turns(notice);
            if is_last && fetch.min_bytes > 1 {
                self.make_all_due();
            }
        }
    }

    /// `None` at the deadline, or if the fetch's memory is needed.
    async fn next_notice(&mut self, deadline_ms: u64) -> Option<usize> {
        let (bytes, notice) = (self.slots.len() * PART_BYTES, pin!(self.notices.recv()));
        let notice = self.shard.held_bytes.during(Requester::Client, bytes, notice);
        self.shard.timers.before(deadline_ms, notice).await??
    }

    /// Whether the client has something to do that cannot wait for records.
    fn is_urgent(&self) -> bool {
        let has_ended =
            |&(place, index, _): &(usize, usize, _)| self.by_shard[place].1[index].visit.is_none();
        self.slots.is_empty()
            || self.member.has_left()
            || self.slots.iter().any(has_ended)
            || self.parts().any(|part| part.fetched == Err(ResponseError::NotLeaderOrFollower))
    }

    fn note_turns(&mut self, first: Option<usize>) {
        self.turns
            .extend(first.into_iter().chain(std::iter::from_fn(|| self.notices.try_recv().ok())));
        for &slot in &self.turns {
            let (place, index, _) = self.slots[slot];
            self.by_shard[place].1[index].visit.iter_mut().for_each(|visit| visit.is_due = true);
        }
    }

    fn make_all_due(&mut self) {
        let parts = self.by_shard.iter_mut().flat_map(|(_, parts)| parts);
        parts.flat_map(|part| &mut part.visit).for_each(|visit| visit.is_due = true);
    }

    /// One shard after the other, because each may take all that the reply has room for.
    async fn visit(&mut self, mut room: Room) -> Room {
        for (owner, parts) in &mut self.by_shard {
            if room.fetch.demand.max_records <= 0 {
                return room;
            }
            if !parts.iter().flat_map(|part| &part.visit).any(|visit| visit.is_due) {
                continue;
            }
            let (member, mut visited) = (Arc::clone(self.member), take(parts));
            let visit = self.shard.call(*owner, move |shard| {
                let shard = Rc::clone(shard);
                async move {
                    for part in visited.iter_mut().filter(|part| part.wants_records()) {
                        shard.visit(&member, part, &mut room).await;
                    }
                    (visited, room)
                }
            });
            (*parts, room) = visit.await;
        }
        self.turns.clear();
        room
    }
}

/// Passes on the turns that it has not taken, or the others in those lines would wait in vain.
impl Drop for Poll<'_> {
    fn drop(&mut self) {
        self.notices.close();
        for slot in self.turns.drain(..).chain(std::iter::from_fn(|| self.notices.try_recv().ok()))
        {
            let (id, member) = (self.slots[slot].2, Arc::clone(self.member));
            self.shard.services.mailboxes.post(self.shard.route(id), move |shard| {
                let group =
                    shard.partition(id).ok().and_then(|it| it.share_groups.get(&member.group));
                group.inspect(|group| group.wake_fetches());
            });
        }
    }
}
