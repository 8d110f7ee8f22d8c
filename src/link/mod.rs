//! Messages between the controller and the brokers. They travel over the inter-broker listener,
//! framed as Kafka requests with a private API key.

mod command;
mod connection;
mod frame;
mod message;

pub use command::{
    Alteration, Command, Election, NewTopic, Operation, Outcome, Refusal, SettingsOf, TopicKey,
    TopicSummary,
};
pub use connection::{Connection, LinkError};
pub use frame::{decode_request, encode_reply, is_link_key};
pub use message::{AwaitedPosition, Call, Incarnation, Registrant, Reply, Request, Update};
