//! Everything that can reach a broker's process.

use kring_rules::link::{Command, Reply, Request};
use kring_rules::replication::EpochEnd;
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, LeaderEpoch, Offset};

use super::broker::Record;
use super::zookeeper::{Notice, Outcome};

/// Unique in a run. Pairs an answer with its question, and names processes and sessions.
pub type Token = u64;

/// One process of a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub broker: BrokerId,
    pub process: Token,
}

#[derive(Clone, Debug)]
pub enum Message {
    Call {
        from: Address,
        token: Token,
        seen: ControllerEpoch,
        request: Request,
    },
    Reply(Token, Reply),
    /// Nothing listens where a call went.
    Refused(Token),
    /// Every connection to this broker has broken.
    Broken(BrokerId),
    /// It is time for a controller to look at its idle connections.
    Patrol,
    Store(Token, Outcome),
    Session(Token, Notice),
    Partition(i32, PartitionMessage),
    Timer(Timer),
    Administer(Command),
    AcceptLoss,
    Terminate,
}

#[derive(Clone, Debug)]
pub enum PartitionMessage {
    Produce,
    Fetch(Fetch),
    Fetched(Token, FetchAnswer),
    /// The write in flight has completed.
    Written,
    /// A parked fetch has waited for as long as it may.
    WaitOver(Token),
    /// A leader's review, or a follower's next fetch, may be due.
    Alarm,
}

#[derive(Clone, Copy, Debug)]
pub enum Timer {
    CallTimeout(Token),
    CallAgain(Token),
    Apply,
    Succession,
    Controller,
    Unreachable(BrokerId, BrokerEpoch),
    HandoverTimeout,
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub from: Address,
    pub token: Token,
    /// The last fetch of this session, if the position has not moved since.
    pub continues: Option<Token>,
    pub broker_epoch: BrokerEpoch,
    pub leader_epoch: LeaderEpoch,
    pub last_epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

#[derive(Clone, Debug)]
pub enum FetchAnswer {
    Records { records: Vec<Record>, high_watermark: Offset },
    Diverging { end: EpochEnd, high_watermark: Offset },
    OutOfRange { high_watermark: Offset },
    Error,
}
