//! A shard's fetch sessions (KIP-227). A session's id says which shard has it.

use std::num::NonZeroUsize;

use kafka_protocol::ResponseError;
use kring_config::Config;
use kring_rules::acl::Access;
use kring_runtime::hash::RandomState;
use lru::LruCache;

use super::Fetch;
use super::session::Session;

/// Asks for a new session, and for none.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
/// A consumer's session may take the place of one that was not used for this long.
const EVICTABLE_AFTER_MS: u64 = 120_000;
/// Over all of a shard's sessions. Past it a client is served without one.
const MAX_PARTITIONS: usize = 250_000;

/// A session is taken out while its fetch runs, and is lost if that fetch is abandoned.
pub(in crate::shard) struct Sessions {
    shard: i32,
    shards: i32,
    max_sessions: Option<NonZeroUsize>,
    idle: LruCache<i32, (Session, u64), RandomState>,
    idle_partitions: usize,
    last_number: i32,
}

impl Fetch {
    pub(super) fn is_incremental(&self) -> bool {
        !matches!(self.session_epoch, INITIAL_EPOCH | FINAL_EPOCH)
    }

    /// The shard that has this fetch's session, if it names one.
    pub(super) fn session_shard(&self, shards: usize) -> Option<usize> {
        (self.session_id != 0).then(|| self.session_id.unsigned_abs() as usize % shards)
    }
}

impl Sessions {
    pub fn new(shard: usize, config: &Config) -> Self {
        let slots = usize::try_from(config.max_incremental_fetch_session_cache_slots).unwrap_or(0);
        Self {
            shard: shard as i32,
            shards: config.shards as i32,
            max_sessions: NonZeroUsize::new(slots.div_ceil(config.shards)),
            idle: LruCache::unbounded_with_hasher(RandomState::default()),
            idle_partitions: 0,
            // Random, so that an id from before a restart finds no session.
            last_number: fastrand::i32(0..i32::MAX),
        }
    }

    pub fn len(&self) -> usize {
        self.idle.len()
    }

    pub(super) fn take(&mut self, fetch: &Fetch, now_ms: u64) -> Result<Session, ResponseError> {
        if !fetch.is_incremental() {
            self.end(fetch.session_id, &fetch.access, fetch.reader.is_follower());
            let mut session = Session::new(
                fetch.reader.is_follower(),
                fetch.names_topics_by_id,
                fetch.access.clone(),
            );
            if fetch.session_epoch == INITIAL_EPOCH
                && self.make_room(fetch.wanted.len(), session.is_follower, now_ms)
            {
                session.id = self.next_id();
            }
            return Ok(session);
        }
        let session = self
            .owned(fetch.session_id, &fetch.access, fetch.reader.is_follower())
            .ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != fetch.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.names_topics_by_id != fetch.names_topics_by_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        let mut session = self.remove(fetch.session_id).expect("it was just found");
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        Ok(session)
    }

    /// Returns the id for the reply, which is 0 if the session has ended.
    pub(super) fn put_back(&mut self, session: Session, now_ms: u64) -> i32 {
        let id = session.id;
        if id == 0
            || session.len() == 0
            || !self.make_room(session.room(), session.is_follower, now_ms)
        {
            return 0;
        }
        self.remove(id);
        self.idle_partitions += session.room();
        self.idle.put(id, (session, now_ms));
        id
    }

    pub(super) fn end(&mut self, id: i32, caller: &Access, is_follower: bool) {
        if self.owned(id, caller, is_follower).is_some() {
            self.remove(id);
        }
    }

    /// Ids are easy to guess, and a session knows the names of its topics.
    fn owned(&self, id: i32, caller: &Access, is_follower: bool) -> Option<&Session> {
        let (session, _) = self.idle.peek(&id)?;
        (session.owner == *caller && session.is_follower == is_follower).then_some(session)
    }

    fn remove(&mut self, id: i32) -> Option<Session> {
        let (session, _) = self.idle.pop(&id)?;
        self.idle_partitions -= session.room();
        Some(session)
    }

    fn make_room(&mut self, partitions: usize, is_follower: bool, now_ms: u64) -> bool {
        let Some(max_sessions) = self.max_sessions.filter(|_| partitions <= MAX_PARTITIONS) else {
            return false;
        };
        while self.idle.len() >= max_sessions.get()
            || self.idle_partitions + partitions > MAX_PARTITIONS
        {
            match self.idle.peek_lru() {
                Some((&id, (_, used_ms)))
                    if is_follower || now_ms >= used_ms + EVICTABLE_AFTER_MS =>
                {
                    self.remove(id);
                }
                _ => return false,
            }
        }
        true
    }

    fn next_id(&mut self) -> i32 {
        self.last_number = self.last_number % (i32::MAX / self.shards - 1) + 1;
        self.last_number * self.shards + self.shard
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::Offset;

    use super::*;
    use crate::shard::{Position, TopicKey, Wanted};

    fn topic() -> TopicKey {
        TopicKey::Name("t".into())
    }

    fn session(id: i32, partitions: usize, is_follower: bool) -> Session {
        let (offset, log_start) = (Offset(0), Offset(0));
        let position =
            Position { offset, leader_epoch: None, last_epoch: None, log_start, max_bytes: 0 };
        let wanted = (0..partitions as i32).map(|index| Wanted { topic: topic(), index, position });
        let mut session = Session::new(is_follower, false, Access::default());
        session.id = id;
        session.update(wanted.collect(), Vec::new());
        session
    }

    #[test]
    fn a_full_cache_gives_way_to_a_follower_or_after_two_minutes() {
        let max_sessions = NonZeroUsize::new(1);
        let mut sessions = Sessions { max_sessions, ..Sessions::new(0, &Config::default()) };
        assert_eq!(sessions.put_back(session(1, 1, false), 0), 1);
        assert_eq!(sessions.put_back(session(2, 1, false), 119_999), 0);
        assert_eq!(sessions.put_back(session(3, 1, false), 120_000), 3);
        assert_eq!(sessions.put_back(session(4, 1, true), 120_000), 4);
        assert_eq!(sessions.len(), 1);
    }

    #[test]
    fn forgotten_partitions_count_for_as_long_as_their_memory_is_kept() {
        let idle_partitions = MAX_PARTITIONS - 100;
        let mut sessions = Sessions { idle_partitions, ..Sessions::new(0, &Config::default()) };
        let mut shrunk = session(1, 1000, false);
        shrunk.update(Vec::new(), (1..1000).map(|index| (topic(), index)).collect());
        assert_eq!(sessions.put_back(shrunk, 0), 0);
        assert_eq!(sessions.put_back(session(2, 101, false), 0), 0);
        assert_eq!(sessions.put_back(session(3, 100, false), 0), 3);
    }
}
