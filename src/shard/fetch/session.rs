//! The partitions of one fetch session: which need reading, and what the client knows of each.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_log::{Records, Shortage};
use kring_rules::acl::Access;
use kring_runtime::Piece;
use kring_runtime::hash::HashMap;
use kring_runtime::mailbox;
use kring_wire::ids::{Offset, PartitionId, TopicId};
use slab::Slab;

use super::{Fetched, Interest, PartitionAnswer, Position, TopicKey, Wanted};
use crate::shard::{Partition, View};

/// Between two fetches, a list keeps room for no more than this.
pub(super) const KEPT_PARTITIONS: usize = 64;

pub(super) const BYTES_PER_PARTITION: usize =
    size_of::<Slot>() + size_of::<Interest>() + size_of::<TopicKey>();

pub(super) type Outcome = Result<Fetched, ResponseError>;
/// A read of this shard's, whose partition cannot leave it meanwhile.
pub(super) type Found = (Result<Rc<Partition>, ResponseError>, Read);
/// Whether the reader may have a topic. It is asked at each read, since rules change.
type Permit = Result<(), ResponseError>;

pub(super) struct Session {
    /// 0 if the client has no session.
    pub id: i32,
    pub next_epoch: i32,
    pub names_topics_by_id: bool,
    pub owner: Access,
    slots: Slab<Slot>,
    by_name: HashMap<(TopicKey, i32), usize>,
    /// The slots to read, in the order in which they get their share of a reply.
    stale: VecDeque<usize>,
    /// The slots that have an outcome in this fetch.
    answered: Vec<usize>,
    /// Empty between two rounds of reading, and kept only for their memory.
    pub reads: Vec<Read>,
    pub found: Vec<Found>,
    notifier: mailbox::Sender<usize>,
    notices: mailbox::Receiver<usize>,
}

struct Slot {
    topic: TopicKey,
    index: i32,
    position: Position,
    /// What the name stood for when it was first read, so that a new topic does not pass for it.
    resolved: Option<TopicId>,
    interest: Arc<Interest>,
    is_stale: bool,
    outcome: Option<Outcome>,
    told: Option<Told>,
}

/// The log's start, high watermark and last stable offset, or an error.
type Told = Result<[Offset; 3], ResponseError>;

/// One partition to read.
pub(super) struct Read {
    pub slot: usize,
    pub id: PartitionId,
    pub position: Position,
    pub interest: Arc<Interest>,
    pub shortage: Shortage,
}

/// What the outcomes so far amount to.
#[derive(Default)]
pub(super) struct Progress {
    pub bytes: usize,
    /// The client has to act on something.
    pub is_urgent: bool,
    /// It knows of a leader epoch that this broker does not.
    pub is_early: bool,
}

impl Session {
    pub fn new(names_topics_by_id: bool, owner: Access) -> Self {
        let (notifier, notices) = mailbox::new();
        Self {
            id: 0,
            next_epoch: 1,
            names_topics_by_id,
            owner,
            slots: Slab::new(),
            by_name: HashMap::default(),
            stale: VecDeque::new(),
            answered: Vec::new(),
            reads: Vec::new(),
            found: Vec::new(),
            notifier,
            notices,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.slots.iter().filter_map(|(_, slot)| slot.resolved)
    }

    /// The partitions that it has memory for, which forgetting them does not free.
    pub fn room(&self) -> usize {
        self.slots.len().max(self.slots.capacity() / 2)
    }

    pub fn bytes(&self) -> usize {
        self.room() * BYTES_PER_PARTITION
    }

    /// Whether a fetch without a session can use this one, which has served the like of it.
    pub fn has_exactly(&self, wanted: &[Wanted]) -> bool {
        let is_same = |(wanted, (_, slot)): (&Wanted, (_, &Slot))| {
            (&wanted.topic, wanted.index) == (&slot.topic, slot.index)
        };
        wanted.len() == self.slots.len() && wanted.iter().zip(&self.slots).all(is_same)
    }

    /// Forgets what the client was told, for one that knows nothing of the session.
    pub fn forget_client(&mut self) {
        self.stale.clear();
        for (_, slot) in &mut self.slots {
            (slot.resolved, slot.is_stale, slot.told) = (None, false, None);
        }
    }

    pub fn update(
        &mut self,
        wanted: impl Iterator<Item = Wanted>,
        forgotten: impl Iterator<Item = (TopicKey, i32)>,
    ) {
        for Wanted { topic, index, position } in wanted {
            let key = (topic, index);
            let slot = self.by_name.get(&key).copied().unwrap_or_else(|| self.add(key, position));
            self.slots[slot].position = position;
            self.mark_stale(slot);
        }
        for slot in forgotten.filter_map(|key| self.by_name.remove(&key)) {
            self.slots.remove(slot);
        }
    }

    fn add(&mut self, (mut topic, index): (TopicKey, i32), position: Position) -> usize {
        // The name must not hold on to its request's buffer.
        if let TopicKey::Name(name) = &mut topic {
            *name = name.to_string().into();
        }
        let slot = self.slots.vacant_key();
        let interest = Arc::new(Interest::new(self.notifier.clone(), slot));
        self.by_name.insert((topic.clone(), index), slot);
        let (resolved, is_stale, outcome, told) = (None, false, None, None);
        self.slots.insert(Slot {
            topic,
            index,
            position,
            resolved,
            interest,
            is_stale,
            outcome,
            told,
        })
    }

    fn mark_stale(&mut self, slot: usize) {
        if self.slots.get_mut(slot).is_some_and(|it| !std::mem::replace(&mut it.is_stale, true)) {
            self.stale.push_back(slot);
        }
    }

    /// Waits until a partition reports a change.
    pub async fn changed(&mut self) {
        if let Some(slot) = self.notices.recv().await {
            self.mark_stale(slot);
        }
    }

    pub fn take_notices(&mut self) {
        while let Ok(slot) = self.notices.try_recv() {
            self.mark_stale(slot);
        }
    }

    pub fn retry_errors(&mut self) {
        for place in 0..self.answered.len() {
            let slot = self.answered[place];
            if matches!(self.slots[slot].outcome, Some(Err(_))) {
                self.mark_stale(slot);
            }
        }
    }

    /// The next partition to read. Those that cannot be read get their error.
    pub fn next_read(&mut self, view: &View, permit: impl Fn(&str) -> Permit) -> Option<Read> {
        loop {
            let key = self.stale.pop_front()?;
            let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.is_stale) else { continue };
            slot.is_stale = false;
            if slot.outcome.replace(Ok(Fetched::default())).is_none() {
                self.answered.push(key);
            }
            match slot.locate(view, &permit) {
                Ok(id) => {
                    let (position, interest) = (slot.position, Arc::clone(&slot.interest));
                    // One copy keeps the reader going, and takes little memory.
                    let shortage =
                        if self.reads.is_empty() { Shortage::Copy } else { Shortage::Skip };
                    return Some(Read { slot: key, id, position, interest, shortage });
                }
                Err(error) => slot.outcome = Some(Err(error)),
            }
        }
    }

    pub fn record(&mut self, slot: usize, outcome: Outcome) {
        self.slots[slot].outcome = Some(outcome);
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        for slot in self.answered.iter().map(|&slot| &self.slots[slot]) {
            match slot.outcome.as_ref().expect("an answered slot has an outcome") {
                Ok(fetched) => {
                    let floor = if fetched.has_more { slot.position.max_bytes } else { 0 };
                    progress.bytes = progress.bytes.saturating_add(fetched.records.size.max(floor));
                    progress.is_urgent |= fetched.redirects();
                }
                Err(error) => {
                    progress.is_urgent = true;
                    progress.is_early |= *error == ResponseError::UnknownLeaderEpoch;
                }
            }
        }
        progress
    }

    /// Each shard allowed for the whole reply. This is the read that fits the first partition to
    /// exceed `max_bytes` into the room that those before it leave.
    pub fn shorter_read(&mut self, view: &View, max_bytes: usize) -> Option<Read> {
        let mut room = max_bytes;
        for &key in &self.answered {
            let slot = &mut self.slots[key];
            let Some(Ok(fetched)) = &slot.outcome else { continue };
            match room.checked_sub(fetched.records.size) {
                Some(left) => room = left,
                None if room == 0 || room == max_bytes => return None,
                None => {
                    let max_bytes = room.min(slot.position.max_bytes);
                    let position = Position { max_bytes, ..slot.position };
                    let (id, interest) =
                        (slot.locate(view, |_| Ok(())).ok()?, Arc::clone(&slot.interest));
                    return Some(Read {
                        slot: key,
                        id,
                        position,
                        interest,
                        shortage: Shortage::Skip,
                    });
                }
            }
        }
        None
    }

    /// Ends the fetch with what the client does not know yet, in at most `max_bytes` of records.
    pub fn answer(&mut self, max_bytes: usize, answers: &mut Vec<PartitionAnswer>) {
        let (mut answered, mut bytes) = (std::mem::take(&mut self.answered), 0);
        // Those that are served stay in the list, and go last next time, so that none starves.
        answered.retain(|&key| {
            let slot = &mut self.slots[key];
            let mut outcome = slot.outcome.take().expect("an answered slot has an outcome");
            if let Ok(fetched) = &mut outcome {
                // Each shard allowed for the whole reply, and for a first batch above the limits.
                let size = fetched.records.size;
                if bytes > 0 && size > slot.position.max_bytes.min(max_bytes.saturating_sub(bytes))
                {
                    (fetched.records, fetched.aborted) = (Records::default(), Vec::new());
                    fetched.has_more = true;
                }
                bytes += fetched.records.size;
            }
            let (has_records, is_settled) = match &outcome {
                Ok(it) => (it.records.size > 0, !it.has_more && !it.redirects()),
                Err(_) => (false, false),
            };
            answers.extend(slot.tell(outcome));
            if !has_records && !is_settled {
                self.mark_stale(key);
            }
            has_records
        });
        answered.drain(..).for_each(|slot| self.mark_stale(slot));
        self.answered = answered;
        self.reads.shrink_to(KEPT_PARTITIONS);
        self.found.shrink_to(KEPT_PARTITIONS);
    }
}

impl Slot {
    fn locate(
        &mut self,
        view: &View,
        permit: impl Fn(&str) -> Permit,
    ) -> Result<PartitionId, ResponseError> {
        let topic = match &self.topic {
            TopicKey::Id(id) => {
                view.topic(*id).and_then(|it| permit(&it.topic.name).map(|()| it))?
            }
            TopicKey::Name(name) => permit(name).and_then(|()| view.topic_named(name))?,
        };
        let id = PartitionId { topic: topic.topic.id, index: self.index };
        if *self.resolved.get_or_insert(id.topic) != id.topic {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        topic.location(self.index).map(|_| id)
    }

    fn tell(&mut self, outcome: Outcome) -> Option<PartitionAnswer> {
        let (told, is_news) = match &outcome {
            Ok(it) => (
                Ok([it.log_start, it.high_watermark, it.last_stable_offset]),
                it.records.size > 0 || it.redirects(),
            ),
            Err(error) => {
                self.resolved = None;
                (Err(*error), true)
            }
        };
        let has_changed = self.told.replace(told) != Some(told);
        let answer = || PartitionAnswer { topic: self.topic.clone(), index: self.index, outcome };
        (is_news || has_changed).then(answer)
    }
}

impl Fetched {
    pub(super) fn has_file(&self) -> bool {
        matches!(self.records.pieces.first(), Some(Piece::File(_)))
    }

    /// Whether the reader is told to go on somewhere else.
    fn redirects(&self) -> bool {
        self.diverging.is_some() || self.preferred_replica.is_some()
    }
}
