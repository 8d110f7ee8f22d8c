//! The store's one way to ZooKeeper: the client library, or its model in the simulator.

#[cfg(not(simulation))]
mod secured;

pub use zookeeper_client::{
    Acl, Acls, AddWatchMode, Error, EventType, MultiReadResult, MultiWriteError, Permission,
    SessionState, Stat,
};
#[cfg(not(simulation))]
pub use zookeeper_client::{Client, CreateMode, CreateOptions, MultiWriter, PersistentWatcher};

#[cfg(not(simulation))]
pub use self::secured::connect;
#[cfg(simulation)]
pub use super::model::{
    Client, CreateMode, CreateOptions, MultiWriter, PersistentWatcher, connect,
};
