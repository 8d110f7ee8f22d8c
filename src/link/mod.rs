//! Carries the messages between the controller and the brokers over the inter-broker listener,
//! framed as Kafka requests with a private API key.

mod connection;
mod frame;

pub use connection::{Connection, Frames, LinkError, authenticate, replicate};
pub use frame::{
    Bulk, MAX_REPLY_BYTES, bulk_of, decode_reply, decode_request, encode_reply, encode_request,
    is_link_key,
};
