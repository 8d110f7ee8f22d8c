//! What brokers ask, and what the controller replies. Any request may be lost, late or repeated.

use std::sync::Arc;

use bytes::Bytes;
use kring_config::Cordon;
use kring_wire::ids::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, LeaderEpoch, PartitionEpoch, PartitionId,
    ProducerId,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    BrokerToken, Command, DeletedAcls, LoadReport, NotMeasured, Outcome, Overview, PlanOrder,
    QuorumRequest, QuorumStatus, Refusal,
};
use crate::balancer::status::Status;
use crate::metadata::{
    AclFilter, Change, Endpoint, Image, ImageVersion, Operation, UserCredentials,
};
use crate::replication::{IsrAnswer, IsrProposal, RecoveryReport, ReplicaPosition, StreamRequest};

/// Tells one run of a broker's process from every other.
pub type Incarnation = Uuid;

/// The body of a request frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// Asks which process listens at an address. Any broker answers.
    Identify,
    /// `seen` is the newest controller epoch that the sender knows. An older controller may lack
    /// what the request speaks of, and does not answer it.
    Controller { cluster: ClusterId, seen: ControllerEpoch, request: Request },
    /// From `kring balance`, on any listener. Any broker takes it to the controller.
    Operator(Request),
    /// Makes the connection a broker's. Only then may it call the controller or replicate.
    Authenticate(BrokerToken),
    /// After its reply, the connection is a stream from a leader to this follower.
    Replicate(StreamRequest),
    /// For a controller's voter. It needs no token, since the secret comes from there.
    Quorum(Bytes),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Waits for an image newer than `have`. It is the broker's heartbeat too.
    Poll {
        broker: BrokerId,
        epoch: BrokerEpoch,
        have: Option<ImageVersion>,
        /// The brokers of which it hears nothing on any of its streams.
        silent: Vec<BrokerId>,
    },
    Register(BrokerRegistration),
    /// Hands over every role before a clean stop.
    Stop {
        broker: BrokerId,
        epoch: BrokerEpoch,
    },
    ProposeIsr(Vec<IsrProposal>),
    ReplicasFailed {
        broker: BrokerId,
        epoch: BrokerEpoch,
        partitions: Vec<PartitionId>,
    },
    Positions {
        broker: BrokerId,
        epoch: BrokerEpoch,
        positions: Vec<AwaitedPosition>,
    },
    ProducerIds {
        broker: BrokerId,
    },
    Admin {
        commands: Vec<Command>,
        validate_only: bool,
    },
    Load(LoadReport),
    Snapshot,
    Plan(PlanOrder),
    PlanStatus,
    /// Which image was published last. It is answered at once, with [`Reply::Done`].
    LatestVersion,
    Overview,
    DeleteAcls(Vec<AclFilter>),
    Condition(ConditionReport),
    /// Without a topic, it is for all.
    AcceptLoss {
        topic: Option<String>,
    },
    Cordon {
        broker: BrokerId,
        is_cordoned: bool,
    },
    Quorum(QuorumRequest),
}

impl Call {
    /// What its sender must be allowed to do to the cluster.
    pub fn needs(&self) -> Operation {
        match self {
            Self::Operator(Request::Snapshot | Request::PlanStatus) => Operation::Describe,
            Self::Operator(_) => Operation::Alter,
            Self::Identify
            | Self::Controller { .. }
            | Self::Authenticate(_)
            | Self::Replicate(_)
            | Self::Quorum(_) => Operation::ClusterAction,
        }
    }
}

impl Request {
    pub fn creates_partitions(&self) -> bool {
        let creates =
            |it: &Command| matches!(it, Command::CreateTopic(_) | Command::GrowTopic { .. });
        matches!(self, Self::Admin { commands, .. } if commands.iter().any(creates))
    }

    /// Whether it may come from outside the cluster.
    pub fn is_for_operators(&self) -> bool {
        match self {
            // Only the controller's own plans are kept to the size that its rounds can store.
            Self::Plan(PlanOrder::Start(plan)) => !plan.is_automatic,
            Self::Plan(PlanOrder::Cancel { .. }) | Self::PlanStatus | Self::Snapshot => true,
            Self::AcceptLoss { .. } | Self::Cordon { .. } => true,
            _ => false,
        }
    }
}

/// A broker that has started, and what it found on its disks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerRegistration {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub min_insync_replicas: usize,
    pub cordon: Cordon,
    pub recovery: RecoveryReport,
    /// From its `kring.scram.first.*`.
    pub first_user: Option<(Arc<str>, UserCredentials)>,
}

/// What a broker has to say of one of its logs. It counts only in `partition_epoch`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConditionReport {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
    pub partition: PartitionId,
    pub partition_epoch: PartitionEpoch,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// A part of it cannot be read.
    Damaged,
    Unreadable,
    /// It was damaged, and is ready to be copied anew.
    Emptied,
    /// It has committed records that its leader lacks.
    AheadOfLeader {
        /// The leader has committed records of its own in their place.
        conflicts: bool,
    },
    /// It leads, and has rolled back batches that its followers may hold.
    RolledBack,
}

/// A replica's position, taken while its partition had no leader in `leader_epoch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedPosition {
    pub leader_epoch: LeaderEpoch,
    pub position: ReplicaPosition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Identity(Incarnation),
    /// Ask another broker. The request may have taken effect, if the controller was deposed.
    NotController,
    /// The controller lives, but cannot serve this now. Ask again.
    Unavailable,
    /// The request is beyond a limit, or does not even fit a frame.
    TooLarge,
    Update(Update),
    /// The request is stored, in the image of this version.
    Done(ImageVersion),
    /// A later process has registered with this broker id.
    Replaced,
    /// The registration holds leader epochs of these partitions that the store has not reached.
    StoreTooOld {
        partitions: Vec<(Arc<str>, i32)>,
    },
    /// One for each proposal, in order.
    Isr(Vec<IsrAnswer>),
    ProducerIds {
        first: ProducerId,
        count: i64,
    },
    Admin {
        version: ImageVersion,
        outcomes: Vec<Outcome>,
    },
    /// An inventory is a load report with the broker's capacity and every replica's size.
    Measured {
        wants_inventory: bool,
    },
    /// In the JSON of a snapshot file.
    Snapshot(Result<String, NotMeasured>),
    PlanRefused(String),
    PlanStatus(Box<Status>),
    Overview(Box<Overview>),
    AclsDeleted {
        version: ImageVersion,
        outcome: DeletedAcls,
    },
    LossesAccepted {
        version: ImageVersion,
        partitions: Vec<(Arc<str>, i32)>,
    },
    /// The operator lacks this right on the cluster, or the broker's token is false.
    Denied(Operation),
    Authenticated,
    Replicating,
    Quorum(Bytes),
    QuorumStatus(Box<QuorumStatus>),
    VotersChanged(Result<(), Refusal>),
}

impl Reply {
    /// That of the image which holds the request's effect, if the asker is to wait for that.
    pub fn version_mut(&mut self) -> Option<&mut ImageVersion> {
        match self {
            Self::Done(version)
            | Self::Admin { version, .. }
            | Self::AclsDeleted { version, .. }
            | Self::LossesAccepted { version, .. } => Some(version),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Update {
    /// Nothing has changed since `have`.
    Unchanged,
    Changes {
        from: ImageVersion,
        to: ImageVersion,
        changes: Vec<Arc<[Change]>>,
    },
    Whole(Arc<Image>),
}
