//! One checker for each invariant. They see the whole truth, and share no logic with the rules.

mod agreement;
mod completeness;
mod deposition;
mod identity;
mod isolation;
mod leadership;
mod ledger;
pub mod progress;
mod publication;
mod restoration;
mod resumption;
mod succession;
mod survival;

use std::fmt;
use std::sync::Arc;

use kring_rules::controller::Claim;
use kring_rules::metadata::Image;
use kring_rules::replication::IsrProposal;
use kring_wire::ids::{BrokerId, ControllerEpoch, LeaderEpoch};

use self::agreement::Agreement;
use self::leadership::Leadership;
use self::ledger::Ledger;
use self::publication::Publication;
use self::succession::Succession;
use super::broker::{Exit, Host, Record};
use super::message::{Address, Token};
use super::scenario::Scenario;
use super::world::place;
use super::zookeeper::ZooKeeper;

#[derive(Debug)]
pub enum Observation {
    Led {
        leader: Address,
        partition: i32,
        epoch: LeaderEpoch,
    },
    /// A leader's watermark has passed its first `length` records, and it promises `copies`.
    Committed {
        leader: BrokerId,
        partition: i32,
        epoch: LeaderEpoch,
        length: usize,
        copies: usize,
    },
    /// A follower has learnt that its first `length` records are committed.
    Tracked {
        follower: BrokerId,
        partition: i32,
        epoch: LeaderEpoch,
        length: usize,
    },
    Cut {
        follower: BrokerId,
        partition: i32,
    },
    Proposed(IsrProposal),
    /// A fault has destroyed a broker's copies of these records.
    Lost {
        broker: BrokerId,
        partition: i32,
        records: Vec<Token>,
    },
    Elected {
        broker: BrokerId,
    },
    /// ZooKeeper has accepted a batch, with the sequence it was decided on and the one it met.
    Written {
        term: ControllerEpoch,
        decided_on: u64,
        found: u64,
    },
    /// One change of that batch.
    Stored {
        before: Arc<Image>,
        after: Arc<Image>,
    },
    Received {
        by: Address,
        image: Arc<Image>,
    },
    /// A controller that knows itself to be without ZooKeeper has taken a step.
    Isolated {
        for_ms: u64,
        decides: bool,
    },
    Impersonated {
        broker: BrokerId,
        claim: Claim,
    },
    Exited {
        broker: BrokerId,
        exit: Exit,
    },
    /// A new controller has found nothing to do in what it loaded.
    Resumed(Arc<Image>),
    /// A fault has begun or ended.
    Disturbed,
    /// ZooKeeper's tree has been put back from a backup.
    Restored,
}

pub struct Cluster<'a> {
    pub hosts: &'a [Host],
    pub store: &'a ZooKeeper,
}

impl Cluster<'_> {
    fn host(&self, broker: BrokerId) -> &Host {
        &self.hosts[place(broker)]
    }

    /// What a broker has written of a partition.
    fn records(&self, broker: BrokerId, partition: i32) -> &[Record] {
        self.host(broker).log(partition).map_or(&[], |log| &log.records[..log.written])
    }
}

/// The error says what is wrong.
type Verdict = Result<(), String>;

pub struct Violation {
    pub checker: &'static str,
    pub at_ms: u64,
    pub reason: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} fails at {} ms: {}", self.checker, self.at_ms, self.reason)
    }
}

pub struct Checkers {
    ledgers: Vec<Ledger>,
    agreement: Agreement,
    leadership: Leadership,
    publication: Publication,
    succession: Succession,
    /// ZooKeeper has gone back in time, which voids every promise but one.
    is_restored: bool,
}

impl Checkers {
    pub fn new(scenario: &Scenario) -> Self {
        let ledger = |partition| Ledger::new(partition, scenario.allows_unclean_election);
        Self {
            ledgers: (0..scenario.partitions).map(ledger).collect(),
            agreement: Agreement::default(),
            leadership: Leadership::default(),
            publication: Publication::default(),
            succession: Succession::default(),
            is_restored: false,
        }
    }

    pub fn observe(
        &mut self,
        at_ms: u64,
        cluster: &Cluster,
        seen: &Observation,
    ) -> Result<(), Violation> {
        let judge = |checker, verdict: Verdict| {
            verdict.map_err(|reason| Violation { checker, at_ms, reason })
        };
        self.is_restored |= matches!(seen, Observation::Restored);
        if self.is_restored {
            return judge("restoration", restoration::check(cluster, seen));
        }
        judge("deposition", deposition::check(cluster, seen))?;
        judge("isolation", isolation::check(seen))?;
        judge("resumption", resumption::check(seen))?;
        judge("identity", identity::check(cluster, seen))?;
        judge("succession", self.succession.check(cluster, seen))?;
        judge("publication", self.publication.check(seen))?;
        judge("leadership", self.leadership.check(seen))?;
        judge("agreement", self.agreement.check(cluster, seen))?;
        for ledger in &mut self.ledgers {
            ledger.note(cluster, seen);
            judge("survival", survival::check(ledger, cluster, seen))?;
            judge("completeness", completeness::check(ledger, cluster, seen))?;
        }
        Ok(())
    }
}
