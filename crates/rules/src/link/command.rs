//! Administrative changes, as any broker forwards them to the controller.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_wire::ids::{BrokerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::metadata::{
    AclBinding, AclEntry, NamedKind, Overrides, QuotaEntity, QuotaKind, ResourcePattern,
};

/// One item of an admin request, which succeeds or fails by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    CreateTopic(NewTopic),
    DeleteTopic(TopicKey),
    GrowTopic {
        name: String,
        count: i32,
        assignments: Option<Vec<Vec<BrokerId>>>,
    },
    AlterSettings {
        of: SettingsOf,
        alterations: Vec<Alteration>,
    },
    /// Takes over what an operator wrote under `/config`.
    AdoptSettings {
        of: SettingsOf,
        overrides: Overrides,
    },
    Elect {
        topic: Arc<str>,
        partition: i32,
        election: Election,
    },
    /// Starts a move, or cancels one when there is no target.
    Move {
        topic: Arc<str>,
        partition: i32,
        target: Option<Vec<BrokerId>>,
        may_resize: bool,
    },
    /// Whatever is not among `overrides` returns to its default.
    ReplaceSettings {
        of: SettingsOf,
        overrides: Overrides,
    },
    Unregister(BrokerId),
    CreateAcls {
        pattern: ResourcePattern,
        entries: Vec<AclEntry>,
    },
    /// Without a credential, it deletes the one that is stored.
    AlterCredential {
        user: Arc<str>,
        mechanism: ScramMechanism,
        credential: Option<ScramCredential>,
    },
    /// A quota without a limit is removed.
    AlterQuotas {
        entity: QuotaEntity,
        alterations: Vec<(QuotaKind, Option<f64>)>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the sender, so that a repeated command is recognised. It also seeds placement.
    pub id: TopicId,
    pub name: String,
    /// As on the wire: -1 asks for the default.
    pub partitions: i32,
    pub replication_factor: i16,
    pub assignments: Vec<(i32, Vec<BrokerId>)>,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicKey {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SettingsOf {
    Topic(String),
    Broker(BrokerId),
    DefaultBroker,
    Named(NamedKind, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alteration {
    pub key: String,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    Unclean,
}

/// A command that created or deleted a topic says which.
pub type Outcome = Result<Option<TopicSummary>, Refusal>;

/// What each filter matched.
pub type DeletedAcls = Result<Vec<Vec<AclBinding>>, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicSummary {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: i32,
    pub replication_factor: i16,
}

/// A Kafka error code, and the reason in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: i16,
    pub message: String,
}

impl Refusal {
    /// Messages quote users' text, and must fit a protocol string whatever that text is.
    const MAX_MESSAGE_BYTES: usize = 2048;

    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::MAX_MESSAGE_BYTES));
        Self { code: error.code(), message }
    }

    pub fn error(&self) -> ResponseError {
        ResponseError::try_from_code(self.code).unwrap_or(ResponseError::UnknownServerError)
    }
}
