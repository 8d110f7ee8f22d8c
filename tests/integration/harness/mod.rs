//! Starts real servers and clients on loopback, and talks to them.
//!
//! | To get | Use |
//! |---|---|
//! | a kring process of your own | [`Broker::start`] |
//! | the broker that conformance cases share: kring or Kafka | [`target`] |
//! | requests on the wire | [`Client`], [`Connection`], [`Topic`] |
//! | record batches, well or badly formed | [`Batch`] |
//! | a file system that can be filled | [`SmallDisk`] |
//! | a copy of a directory to put back | [`Backup`] |
//! | to wait for a condition | [`eventually`] |
//! | several krings, ZooKeeper, Kafka (feature `peers`) | `Cluster`, `ZooKeeper`, `Kafka` |
//! | Kafka's tools, Java, Python, kcat, Go (feature `peers`) | [`Program`] |
//!
//! A server ends and loses its files when it is dropped, or else when the test process ends. A
//! failing test prints the end of the log of every server that it used.

#![allow(dead_code, unused_imports, reason = "some parts serve only the tests that need peers")]

mod backup;
mod batch;
mod broker;
mod client;
#[cfg(feature = "peers")]
mod cluster;
mod connection;
mod janitor;
#[cfg(feature = "peers")]
mod kafka;
mod log_dirs;
#[cfg(feature = "peers")]
mod peers;
mod port;
mod process;
mod program;
mod small_disk;
mod target;
mod topic;
mod waiting;
#[cfg(feature = "peers")]
mod zookeeper;

pub use backup::{Backup, contents};
pub use batch::{Batch, Codec, Record, now_ms, seal};
pub use broker::{Broker, http_get};
pub use client::{Client, Coordinator};
#[cfg(feature = "peers")]
pub use cluster::Cluster;
pub use connection::{Connection, Pending, frame, versions};
pub use janitor::scratch_directory;
#[cfg(feature = "peers")]
pub use kafka::Kafka;
#[cfg(feature = "peers")]
pub use peers::peer;
pub use port::Port;
pub use process::Process;
pub use program::{Finished, Program};
pub use small_disk::SmallDisk;
#[cfg(feature = "peers")]
pub use target::target_cluster;
pub use target::{SHARE_SETTINGS, Target, is_kafka, target, target_with_two_directories};
pub use topic::{EARLIEST, LATEST, Topic, text, unique};
pub use waiting::{PATIENCE, eventually, eventually_ok, eventually_some};
#[cfg(feature = "peers")]
pub use zookeeper::ZooKeeper;
