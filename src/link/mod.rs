//! Messages between the controller and the brokers. They travel over the inter-broker listener,
//! framed as Kafka requests with a private API key.

mod command;
mod connection;
mod frame;
mod load;
mod message;
mod overview;
mod plan;
mod token;

pub use command::{
    Alteration, Command, DeletedAcls, Election, NewTopic, Operation, Outcome, Refusal, SettingsOf,
    TopicKey, TopicSummary,
};
pub use connection::{Connection, LinkError, authenticate};
pub use frame::{
    Bulk, MAX_REPLY_BYTES, bulk_of, decode_reply, decode_request, encode_reply, encode_request,
    is_link_key,
};
pub use load::{Capacity, Load, LoadReport, NotMeasured};
pub use message::{
    AwaitedPosition, BrokerRegistration, Call, Condition, ConditionReport, Incarnation, Reply,
    Request, Update,
};
pub use overview::{BrokerLoad, HotPartition, LoadSample, Overview, RunningMove};
pub use plan::{NewPlan, PlanOrder};
pub use token::{BrokerIdentity, BrokerToken};
