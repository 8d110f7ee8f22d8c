//! What a request waits for. Whoever makes it wait says so, and the longest wait is its cause.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use kring_runtime::clock;
use kring_wire::ids::BrokerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Follower(BrokerId),
    Disk,
    Sync,
    Quota,
    Memory,
    Election,
    /// Of the shard with this number.
    Stall(usize),
    Rebalance,
    Controller,
    /// It did not take its reply.
    Client,
    EarlierRequest,
    Unknown,
}

impl Cause {
    pub const NAMES: [&str; 12] = [
        "follower",
        "disk",
        "sync",
        "quota",
        "memory",
        "election",
        "stall",
        "rebalance",
        "controller",
        "client",
        "earlier_request",
        "unknown",
    ];

    /// Its place among the names.
    pub fn kind(self) -> usize {
        match self {
            Self::Follower(_) => 0,
            Self::Disk => 1,
            Self::Sync => 2,
            Self::Quota => 3,
            Self::Memory => 4,
            Self::Election => 5,
            Self::Stall(_) => 6,
            Self::Rebalance => 7,
            Self::Controller => 8,
            Self::Client => 9,
            Self::EarlierRequest => 10,
            Self::Unknown => 11,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Follower(broker) => return write!(out, "follower {broker}"),
            Self::Stall(shard) => return write!(out, "a stall of shard {shard}"),
            Self::Disk => "the disk",
            Self::Sync => "a sync",
            Self::Quota => "a quota",
            Self::Memory => "memory",
            Self::Election => "an election",
            Self::Rebalance => "its group's rebalance",
            Self::Controller => "the controller",
            Self::Client => "its client to read",
            Self::EarlierRequest => "an earlier request",
            Self::Unknown => "unknown",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    pub cause: Cause,
    pub time: Duration,
}

impl Wait {
    /// The first, if both are as long.
    pub fn longer(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        other.into_iter().chain(one).max_by_key(|wait| wait.time)
    }
}

/// What is known of one request's time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    pub longest: Option<Wait>,
    /// It had arrived, and was not read.
    pub unread: Duration,
    /// In a long poll, which the client has asked for.
    pub parked: Duration,
}

/// For the request that a connection is reading or handling, of which there is one at a time.
#[derive(Clone, Default)]
pub struct Waits(Cell<Option<Delays>>);

impl Waits {
    pub fn note(&self, wait: Option<Wait>) {
        self.change(|delays| match (&mut delays.longest, wait) {
            (Some(longest), Some(wait)) if longest.cause == wait.cause => longest.time += wait.time,
            (longest, wait) => *longest = Wait::longer(*longest, wait),
        });
    }

    pub fn note_unread(&self, wait: Wait) {
        self.note(Some(wait));
        self.change(|delays| delays.unread += wait.time);
    }

    pub fn note_parked(&self, time: Duration) {
        self.change(|delays| delays.parked += time);
    }

    pub async fn during<F: Future>(&self, cause: Cause, work: F) -> F::Output {
        let (output, wait) = timed(cause, work).await;
        self.note(Some(wait));
        output
    }

    /// The same before the request is read.
    pub async fn unread_during<F: Future>(&self, cause: Cause, work: F) -> F::Output {
        let (output, wait) = timed(cause, work).await;
        self.note_unread(wait);
        output
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Delays> {
        self.0.get().inspect(|_| self.0.set(None))
    }

    fn change(&self, change: impl FnOnce(&mut Delays)) {
        let mut delays = self.0.get().unwrap_or_default();
        change(&mut delays);
        self.0.set(Some(delays));
    }
}

pub async fn timed<F: Future>(cause: Cause, work: F) -> (F::Output, Wait) {
    let began = clock::recent();
    (work.await, Wait { cause, time: clock::recent() - began })
}
