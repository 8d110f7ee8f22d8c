//! Why a store cannot be opened, read or written.

use std::io;
use std::path::PathBuf;

use kring_config::OPEN_TREE_ADVICE;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the metadata store {} failed: {source}", path.display())]
    Embedded { path: PathBuf, source: Box<redb::Error> },
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(
        "the log directories belong to cluster {cluster}, but hold no metadata store ({}); \
         restore it, or name its quorum or its ZooKeeper if this broker is part of a cluster",
        path.display()
    )]
    Missing { path: PathBuf, cluster: String },
    #[error("the log directories belong to cluster {local}, but {place} holds cluster {stored}")]
    ForeignCluster { place: String, local: String, stored: String },
    #[error(
        "the log directories belong to cluster {cluster}, but {place} holds no cluster; \
         check zookeeper.connect and its chroot"
    )]
    NoCluster { place: String, cluster: String },
    #[error(
        "this node was formatted for cluster {local}, or has that as CLUSTER_ID, but {place} holds \
         cluster {stored}"
    )]
    OtherCluster { place: String, local: String, stored: String },
    #[error(
        "the directories belong to cluster {cluster}, but no voter has its store; restore one as \
         metadata.backup"
    )]
    NoVoterLeft { cluster: String },
    #[error(
        "{} belongs to another quorum than the one that is running; to join that, move it away",
        path.display()
    )]
    ForeignQuorum { path: PathBuf },
    #[error(
        "there are two stores, {} and {}; move away the one that is not to be used",
        store.display(), other.display()
    )]
    TwoStores { store: PathBuf, other: PathBuf },
    #[error("cannot reach the quorum's leader: {reason}")]
    NoQuorum { reason: String },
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
         kring.zookeeper.digest.password to those that secured it, or log in with the same SASL \
         user or certificate"
    )]
    Forbidden { place: String },
    #[error(
        "{place} holds SCRAM credentials or ACLs, and every client of ZooKeeper can read and \
         change them; {OPEN_TREE_ADVICE}"
    )]
    Exposed { place: String },
    #[error(
        "brokers of an earlier version are running (ids {ids:?}), and cannot work with this one; \
         stop them all first"
    )]
    EarlierVersion { ids: Vec<i32> },
    /// The connection or the session has failed, so another might succeed.
    #[error("{service} failed: {reason}")]
    Interrupted { service: &'static str, reason: String },
    #[error("{service} failed: {reason}")]
    Rejected { service: &'static str, reason: String },
    #[error("another controller was elected, or this one was without its store for too long")]
    Deposed,
}
