//! The process: start-up, shutdown, listeners, connections and HTTP.

mod broker;
mod connection;
mod connection_limits;
mod controller;
mod counters;
mod directories;
mod http;
mod lifecycle;
mod listeners;
mod load;
mod overrides;
mod placement;
mod publisher;
mod resources;
mod shards;

use std::io;

pub use directories::shutdown_of;
use kring_log::{DirectoryError, StorageError};
use kring_runtime::UringUnavailable;
pub use lifecycle::{Hooks, run, serve};

use crate::controller::ControlError;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Uring(#[from] UringUnavailable),
    #[error("cannot listen on {address} for {purpose}: {cause}")]
    Listen { purpose: String, address: String, cause: io::Error },
    #[error(
        "cannot pin shard {shard} to CPU {cpu}, which kring.cpus names; this process may not use it"
    )]
    Pin { shard: usize, cpu: usize },
    #[error(
        "{shards} shards need {needed} threads, but `ulimit -u` or the cgroup's pids.max allows \
         {limit}; raise that, or lower kring.shards"
    )]
    Threads { shards: usize, limit: usize, needed: usize },
    #[error(
        "{shards} shards need about {needed} descriptors, but `ulimit -Hn` allows {limit}; raise \
         that, or lower kring.shards"
    )]
    Descriptors { shards: usize, limit: usize, needed: usize },
    #[error("cannot look up {host}, which max.connections.per.ip.overrides names: {cause}")]
    UnknownHost { host: String, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error("every log directory has failed, the last because of this: {0}")]
    NoDirectoryLeft(StorageError),
    #[error("some logs could not be flushed; they will be recovered at the next start")]
    Unflushed,
}
