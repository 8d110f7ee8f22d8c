//! A model of ZooKeeper at the level of its client's calls, so that the store runs in the simulator.
//!
//! ```text
//!  a broker's process                              the ensemble
//!  Client ── calls ──▶ Connection ── latency ──▶ Server ──▶ Tree
//!         ◀─ replies, events, states ──          sessions, watches
//! ```
//!
//! The ensemble behaves as one server, so no read is stale. It stores ACLs and enforces none.

mod client;
mod connection;
mod ensemble;
mod multi;
mod server;
mod tree;

pub use client::{Client, CreateMode, CreateOptions, connect};
pub use connection::PersistentWatcher;
pub use ensemble::{Backup, Ensemble};
pub use multi::MultiWriter;
pub use server::Committed;
pub use tree::{Operation, OperationKind};
