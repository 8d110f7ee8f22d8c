//! What it takes to call a Kafka broker: a connection over any stream, and Java's ways to configure
//! and secure one. The broker, its commands and the load generator share it.

mod blocking;
mod connection;
mod file;
pub mod jaas;
mod login;
pub mod oauth;
pub mod properties;
pub mod sasl;
mod secret;
pub mod tls;

pub use blocking::Blocking;
pub use connection::{CallError, Connection, MAX_REPLY_BYTES, Stream};
pub use file::read_bounded;
pub use login::LoginError;
pub use secret::Secret;
