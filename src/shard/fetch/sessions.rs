//! A shard's fetch sessions (KIP-227). A session's id says which shard has it.

use std::net::SocketAddr;
use std::num::NonZeroUsize;

use hashlink::LruCache;
use kafka_protocol::ResponseError;
use kring_config::Config;
use kring_rules::acl::Access;
use kring_runtime::hash::RandomState;

use super::Fetch;
use super::session::{BYTES_PER_PARTITION, KEPT_PARTITIONS, Session};

/// Asks for a new session, and for none.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
/// A session may take the place of one that was not used for this long.
const EVICTABLE_AFTER_MS: u64 = 120_000;
/// A client without a session mostly sends the same fetch again. So the state of its last one is
/// kept, for so many connections, if it is small.
const KEPT_CONNECTIONS: usize = 128;

/// A session is taken out while its fetch runs, and is lost if that fetch is abandoned.
pub(in crate::shard) struct Sessions {
    shard: i32,
    shards: i32,
    max_sessions: Option<NonZeroUsize>,
    /// Over all of them. Past it a client is served without one.
    max_partitions: usize,
    idle: LruCache<i32, (Box<Session>, u64), RandomState>,
    idle_partitions: usize,
    unnamed: LruCache<SocketAddr, Box<Session>, RandomState>,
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
            max_partitions: config.shard_memory().sessions / BYTES_PER_PARTITION,
            idle: LruCache::with_hasher(usize::MAX, RandomState::default()),
            unnamed: LruCache::with_hasher(KEPT_CONNECTIONS, RandomState::default()),
            idle_partitions: 0,
            // Random, so that an id from before a restart finds no session.
            last_number: fastrand::i32(0..i32::MAX),
        }
    }

    pub fn len(&self) -> usize {
        self.idle.len()
    }

    pub(super) fn take(
        &mut self,
        fetch: &Fetch,
        now_ms: u64,
    ) -> Result<Box<Session>, ResponseError> {
        if !fetch.is_incremental() {
            self.end(fetch.session_id, &fetch.access);
            let mut session = self.start(fetch);
            if fetch.session_epoch == INITIAL_EPOCH && self.make_room(fetch.wanted.len(), now_ms) {
                session.id = self.next_id();
            }
            return Ok(session);
        }
        let session = self
            .owned(fetch.session_id, &fetch.access)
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

    fn start(&mut self, fetch: &Fetch) -> Box<Session> {
        let by_id = fetch.names_topics_by_id;
        match fetch.peer.and_then(|peer| self.unnamed.remove(&peer)) {
            Some(mut last)
                if last.names_topics_by_id == by_id
                    && last.owner == fetch.access
                    && last.has_exactly(&fetch.wanted) =>
            {
                last.forget_client();
                last
            }
            _ => Box::new(Session::new(by_id, fetch.access.clone())),
        }
    }

    /// Returns the id for the reply, which is 0 if the session has ended.
    pub(super) fn put_back(
        &mut self,
        session: Box<Session>,
        peer: Option<SocketAddr>,
        now_ms: u64,
    ) -> i32 {
        let id = session.id;
        if let Some(peer) = peer.filter(|_| id == 0 && session.room() <= KEPT_PARTITIONS) {
            self.unnamed.insert(peer, session);
            return 0;
        }
        if id == 0 || session.len() == 0 || !self.make_room(session.room(), now_ms) {
            return 0;
        }
        self.remove(id);
        self.idle_partitions += session.room();
        self.idle.insert(id, (session, now_ms));
        id
    }

    pub(super) fn end(&mut self, id: i32, caller: &Access) {
        if self.owned(id, caller).is_some() {
            self.remove(id);
        }
    }

    /// Ids are easy to guess, and a session knows the names of its topics.
    fn owned(&self, id: i32, caller: &Access) -> Option<&Session> {
        let (session, _) = self.idle.peek(&id)?;
        (session.owner == *caller).then_some(session)
    }

    fn remove(&mut self, id: i32) -> Option<Box<Session>> {
        let (session, _) = self.idle.remove(&id)?;
        self.idle_partitions -= session.room();
        Some(session)
    }

    fn make_room(&mut self, partitions: usize, now_ms: u64) -> bool {
        let Some(max_sessions) = self.max_sessions.filter(|_| partitions <= self.max_partitions)
        else {
            return false;
        };
        while self.idle.len() >= max_sessions.get()
            || self.idle_partitions + partitions > self.max_partitions
        {
            match self.idle.iter().next() {
                Some((&id, (_, used_ms))) if now_ms >= used_ms + EVICTABLE_AFTER_MS => {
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
    use std::iter::empty;

    use kring_wire::ids::Offset;

    use super::*;
    use crate::shard::{Position, TopicKey, Wanted};

    fn topic() -> TopicKey {
        TopicKey::Name("t".into())
    }

    fn session(id: i32, partitions: usize) -> Box<Session> {
        let offset = Offset(0);
        let position = Position { offset, leader_epoch: None, last_epoch: None, max_bytes: 0 };
        let wanted = (0..partitions as i32).map(|index| Wanted { topic: topic(), index, position });
        let mut session = Session::new(false, Access::default());
        session.id = id;
        session.update(wanted, empty());
        Box::new(session)
    }

    #[test]
    fn a_full_cache_gives_way_after_two_minutes() {
        let max_sessions = NonZeroUsize::new(1);
        let mut sessions = Sessions { max_sessions, ..Sessions::new(0, &Config::default()) };
        assert_eq!(sessions.put_back(session(1, 1), None, 0), 1);
        assert_eq!(sessions.put_back(session(2, 1), None, 119_999), 0);
        assert_eq!(sessions.put_back(session(3, 1), None, 120_000), 3);
        assert_eq!(sessions.len(), 1);
    }

    #[test]
    fn the_last_fetch_is_kept_for_so_many_connections_if_it_is_small() {
        let mut sessions = Sessions::new(0, &Config::default());
        let peer = |port| Some(SocketAddr::from(([127, 0, 0, 1], port)));
        sessions.put_back(session(0, KEPT_PARTITIONS + 1), peer(0), 0);
        assert_eq!(sessions.unnamed.len(), 0);
        (0..200).for_each(|port| _ = sessions.put_back(session(0, KEPT_PARTITIONS), peer(port), 0));
        assert!(sessions.unnamed.iter().map(|(peer, _)| peer.port()).eq(200 - 128..200));
    }

    #[test]
    fn forgotten_partitions_count_for_as_long_as_their_memory_is_kept() {
        let mut sessions = Sessions { max_partitions: 100, ..Sessions::new(0, &Config::default()) };
        let mut shrunk = session(1, 1000);
        shrunk.update(empty(), (1..1000).map(|index| (topic(), index)));
        assert_eq!(sessions.put_back(shrunk, None, 0), 0);
        assert_eq!(sessions.put_back(session(2, 101), None, 0), 0);
        assert_eq!(sessions.put_back(session(3, 100), None, 0), 3);
    }
}
