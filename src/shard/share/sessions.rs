//! Share sessions: the partitions that a member fetches from this broker, and its next epoch.
//!
//! A session stays on the shard where it was opened, and ends with that connection. Some clients use
//! it from a second connection too, which then has to look for it.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use kring_rules::share::Member;
use kring_runtime as runtime;
use kring_runtime::hash::HashMap;
use kring_wire::ids::PartitionId;

use super::{SharePart, Wish};
use crate::shard::{Mailboxes, Shard};

/// Over all sessions of a shard.
const MAX_PARTITIONS: usize = 1 << 20;

/// A member, for as long as one session of it lasts.
pub struct ShareMember {
    pub group: Arc<str>,
    pub id: Member,
    /// A fetch that still waits then acquires nothing.
    has_left: AtomicBool,
    turns: AtomicUsize,
}

#[derive(Clone)]
pub struct SessionRequest {
    pub group: StrBytes,
    pub member: StrBytes,
    pub epoch: i32,
    pub added: Vec<PartitionId>,
    pub forgotten: Vec<PartitionId>,
}

/// What a connection keeps of its sessions.
#[derive(Clone, Default)]
pub struct SessionLink {
    opener: OnceCell<Arc<Opener>>,
    /// Where it found one last.
    shard: Cell<Option<usize>>,
}

/// Dropped with a connection that has opened a session.
struct Opener(Mailboxes);

struct Session {
    member: Arc<ShareMember>,
    next_epoch: i32,
    partitions: BTreeSet<PartitionId>,
    opener: Weak<Opener>,
}

#[derive(Default)]
pub(super) struct Sessions {
    by_group: HashMap<Arc<str>, HashMap<Member, Session>>,
    partitions: usize,
}

/// The member, and a part for each partition of its session, in order.
type Found = Result<(Arc<ShareMember>, Vec<SharePart>), ResponseError>;

impl ShareMember {
    /// Counts the fetches that ask for records. The epoch counts acknowledgements too.
    pub fn next_turn(&self) -> usize {
        self.turns.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn has_left(&self) -> bool {
        self.has_left.load(Ordering::Relaxed)
    }
}

impl SessionRequest {
    pub const OPEN: i32 = 0;
    pub const CLOSE: i32 = -1;
}

impl Drop for Opener {
    fn drop(&mut self) {
        (0..self.0.shards()).for_each(|shard| self.0.post(shard, Shard::close_orphaned_sessions));
    }
}

impl Session {
    fn into_parts(self) -> (Arc<ShareMember>, Vec<SharePart>) {
        (
            self.member,
            self.partitions.into_iter().map(|id| SharePart::new(id, Wish::Release)).collect(),
        )
    }
}

impl Sessions {
    fn count(&self) -> usize {
        self.by_group.values().map(HashMap::len).sum()
    }

    fn remove(&mut self, group: &str, member: &str) -> Option<Session> {
        let members = self.by_group.get_mut(group)?;
        let session = members.remove(member)?;
        if members.is_empty() {
            self.by_group.remove(group);
        }
        self.partitions -= session.partitions.len();
        session.member.has_left.store(true, Ordering::Relaxed);
        Some(session)
    }

    fn open(&mut self, request: &SessionRequest, opener: Weak<Opener>) -> Found {
        self.remove(&request.group, &request.member);
        let (group, id): (Arc<str>, Member) =
            (request.group.as_str().into(), request.member.as_str().into());
        let member = ShareMember {
            group: Arc::clone(&group),
            id: Arc::clone(&id),
            has_left: false.into(),
            turns: 0.into(),
        };
        let (member, partitions) = (Arc::new(member), BTreeSet::new());
        let session = Session { member, next_epoch: SessionRequest::OPEN, partitions, opener };
        self.by_group.entry(group).or_default().insert(id, session);
        self.resume(request).inspect_err(|_| drop(self.remove(&request.group, &request.member)))
    }

    fn resume(&mut self, request: &SessionRequest) -> Found {
        let SessionRequest { group, member, epoch, added, forgotten } = request;
        if *epoch == SessionRequest::CLOSE {
            let session = self.remove(group, member).ok_or(ResponseError::ShareSessionNotFound)?;
            return Ok(session.into_parts());
        }
        let session =
            self.by_group.get_mut(group.as_str()).and_then(|it| it.get_mut(member.as_str()));
        let session = session.ok_or(ResponseError::ShareSessionNotFound)?;
        if session.next_epoch != *epoch {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        let new: BTreeSet<_> = added.iter().filter(|id| !session.partitions.contains(id)).collect();
        if self.partitions + new.len() > MAX_PARTITIONS {
            return Err(ResponseError::ShareSessionLimitReached);
        }
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        session.partitions.extend(new.iter().copied());
        self.partitions += new.len();
        self.partitions -= forgotten.iter().filter(|id| session.partitions.remove(id)).count();
        let parts = session.partitions.iter().map(|id| {
            SharePart::new(*id, if new.contains(id) { Wish::FirstRecords } else { Wish::Records })
        });
        Ok((Arc::clone(&session.member), parts.collect()))
    }
}

impl Shard {
    /// Opens, continues or closes a session, as the request's epoch says.
    pub async fn share_session(
        self: &Rc<Self>,
        request: SessionRequest,
        link: &SessionLink,
    ) -> Found {
        if request.epoch == SessionRequest::OPEN {
            return self.open_share_session(request, link).await;
        }
        let expected = link.shard.get().unwrap_or(self.index);
        let others = (0..self.services.mailboxes.shards()).filter(|&shard| shard != expected);
        for shard in [expected].into_iter().chain(others) {
            let found = if shard == self.index {
                self.shares.sessions.borrow_mut().resume(&request)
            } else {
                let request = request.clone();
                self.call(shard, move |it| ready(it.shares.sessions.borrow_mut().resume(&request)))
                    .await
            };
            if !matches!(found, Err(ResponseError::ShareSessionNotFound)) {
                link.shard.set(Some(shard));
                return found;
            }
        }
        Err(ResponseError::ShareSessionNotFound)
    }

    /// It replaces the member's last one, whose locks stay, as in Kafka.
    async fn open_share_session(&self, request: SessionRequest, link: &SessionLink) -> Found {
        let (mailboxes, group, member) =
            (&self.services.mailboxes, request.group.clone(), request.member.clone());
        let others = mailboxes.call_all(move |shard| {
            let mut sessions = shard.shares.sessions.borrow_mut();
            sessions.remove(&group, &member);
            ready(sessions.count())
        });
        let elsewhere =
            others.await.into_iter().enumerate().filter(|&(shard, _)| shard != self.index);
        let mut sessions = self.shares.sessions.borrow_mut();
        let count = sessions.count() + elsewhere.map(|(_, count)| count).sum::<usize>();
        if count >= self.config().group_share_max_share_sessions as usize {
            return Err(ResponseError::ShareSessionLimitReached);
        }
        link.shard.set(Some(self.index));
        let opener = link.opener.get_or_init(|| Arc::new(Opener(mailboxes.clone())));
        sessions.open(&request, Arc::downgrade(opener))
    }

    fn close_orphaned_sessions(self: &Rc<Self>) {
        let mut sessions = self.shares.sessions.borrow_mut();
        let all = sessions.by_group.values().flat_map(HashMap::values);
        let orphans =
            all.filter(|it| it.opener.strong_count() == 0).map(|it| Arc::clone(&it.member));
        let orphans =
            Vec::from_iter(orphans).into_iter().filter_map(|it| sessions.remove(&it.group, &it.id));
        let orphans = Vec::from_iter(orphans.map(Session::into_parts));
        drop(sessions);
        for (member, parts) in orphans {
            let shard = Rc::clone(self);
            runtime::spawn(async move { drop(shard.share_acknowledge(&member, parts).await) });
        }
    }

    pub(in crate::shard) fn share_session_count(&self) -> usize {
        self.shares.sessions.borrow().count()
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::TopicId;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_session_with_too_many_partitions_is_refused_and_leaves_nothing() {
        let id = |index| PartitionId { topic: TopicId(Uuid::nil()), index };
        let (group, member, added) = ("g".into(), "m".into(), vec![id(0), id(1)]);
        let request = SessionRequest { group, member, epoch: 0, added, forgotten: Vec::new() };
        let mut sessions = Sessions { partitions: MAX_PARTITIONS - 1, ..Sessions::default() };
        let refusal = sessions.open(&request, Weak::new()).err();
        assert_eq!(refusal, Some(ResponseError::ShareSessionLimitReached));
        assert_eq!((sessions.count(), sessions.partitions), (0, MAX_PARTITIONS - 1));
    }
}
