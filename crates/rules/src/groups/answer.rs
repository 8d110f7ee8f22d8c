//! What the coordinator replies.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatResponse, JoinGroupResponse, OffsetCommitResponse, OffsetDeleteResponse,
    SyncGroupResponse, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::StrBytes;

pub type Outcome<T> = Result<T, ResponseError>;

/// An error with a message, which clients show to their users.
#[derive(Debug)]
pub struct Explained(pub ResponseError, pub Option<String>);

impl Explained {
    pub fn message(self) -> Option<StrBytes> {
        self.1.map(StrBytes::from_string)
    }
}

impl From<ResponseError> for Explained {
    fn from(error: ResponseError) -> Self {
        Self(error, None)
    }
}

pub fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Explained> {
    Err(Explained(error, Some(message.into())))
}

macro_rules! answers {
    ($($variant:ident($content:ty),)*) => {
        #[derive(Debug)]
        pub enum Answer {
            $($variant($content),)*
        }

        $(impl From<$content> for Answer {
            fn from(content: $content) -> Self {
                Self::$variant(content)
            }
        }

        impl TryFrom<Answer> for $content {
            type Error = ResponseError;

            fn try_from(answer: Answer) -> Outcome<Self> {
                match answer {
                    Answer::$variant(content) => Ok(content),
                    _ => Err(ResponseError::UnknownServerError),
                }
            }
        })*
    };
}

answers! {
    Done(()),
    Joined(JoinGroupResponse),
    Synced(SyncGroupResponse),
    Left(Vec<MemberResponse>),
    Heard(ConsumerGroupHeartbeatResponse),
    Committed(OffsetCommitResponse),
    CommittedInTransaction(TxnOffsetCommitResponse),
    Fetched(Vec<OffsetFetchResponseTopics>),
    DeletedOffsets(OffsetDeleteResponse),
    Listed(Vec<ListedGroup>),
}

pub fn code_of(outcome: Outcome<()>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
