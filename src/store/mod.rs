//! Where the controller keeps its state: in an embedded file, or in ZooKeeper.

mod embedded;
mod embedded_file;
mod sequence_mark;
pub mod zookeeper;

use std::io;
use std::path::PathBuf;

pub use embedded::EmbeddedStore;
use kring_config::OPEN_TREE_ADVICE;
use kring_rules::metadata::{Batch, Image};
use kring_wire::ids::ClusterId;
pub use sequence_mark::SequenceMark;

#[expect(async_fn_in_trait, reason = "stores are used on the control thread only")]
pub trait Store {
    /// The most that one [`Batch`] may hold.
    const BATCH_BYTES: usize;

    /// Everything stored, with the stored sequence; the caller fills in who controls it.
    async fn load(&self) -> Result<Image, StoreError>;

    async fn write(&self, batch: &Batch) -> WriteOutcome;

    /// Makes sure that no write sent so far can still be stored.
    async fn raise_fence(&self) -> Result<(), StoreError>;

    /// The sequence of the last batch stored. Fails if another controller has been elected.
    async fn read_sequence(&self) -> Result<u64, StoreError>;
}

#[derive(Debug)]
pub enum WriteOutcome {
    Stored,
    /// No reply came: the batch may be stored, now or later.
    Unknown,
    Failed(StoreError),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the metadata store {} failed: {source}", path.display())]
    Embedded { path: PathBuf, source: Box<redb::Error> },
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(
        "the log directories belong to cluster {cluster}, but hold no metadata store ({}); \
         restore it, or set zookeeper.connect if this broker is part of a cluster",
        path.display()
    )]
    Missing { path: PathBuf, cluster: ClusterId },
    #[error("the log directories belong to cluster {local}, but {place} holds cluster {stored}")]
    ForeignCluster { place: String, local: ClusterId, stored: ClusterId },
    #[error(
        "the log directories belong to cluster {cluster}, but {place} holds no cluster; \
         check zookeeper.connect and its chroot"
    )]
    NoCluster { place: String, cluster: ClusterId },
    #[error("{place} is owned by Apache Kafka brokers; give kring a chroot of its own")]
    OwnedByKafka { place: String },
    #[error("{place} has format version {found}, and this build reads version {known}")]
    Format { place: String, found: u32, known: u32 },
    #[error("{place} is damaged: {reason}")]
    Damaged { place: String, reason: String },
    #[error("cannot reach ZooKeeper at {servers}: {reason}")]
    Unreachable { servers: String, reason: String },
    #[error(
        "{place} is secured, and does not let this broker in; set kring.zookeeper.digest.user and \
         kring.zookeeper.digest.password to those that secured it"
    )]
    Forbidden { place: String },
    #[error(
        "{place} holds SCRAM credentials or ACLs, and every client of ZooKeeper can read and \
         change them; {OPEN_TREE_ADVICE}"
    )]
    Exposed { place: String },
    #[error("ZooKeeper failed: {0}")]
    ZooKeeper(#[from] zookeeper_client::Error),
    #[error("another controller was elected, or its ZooKeeper timeout passed")]
    Deposed,
}
