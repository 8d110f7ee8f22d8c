//! A ZooKeeper session on a tree that is known to be this cluster's.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};
use kring_config::Config;
use kring_runtime::control;
use kring_wire::ids::ClusterId;
use serde::de::DeserializeOwned;

use super::client::{
    Acls, AddWatchMode, Client, CreateMode, Error, EventType, MultiReadResult, MultiWriteError,
    PersistentWatcher, SessionState, Stat,
};
use super::nodes::{self, ClusterNode, FORMAT_VERSION, FormatNode};
use crate::store::StoreError;

/// Every path in a write repeats the chroot, and writes are sized for this much.
const MAX_CHROOT_BYTES: usize = 128;
/// Even, so that a node and its twin are read together.
const READS_PER_REQUEST: usize = 500;

pub(super) struct Node {
    pub data: Vec<u8>,
    pub stat: Stat,
}

#[derive(Clone)]
pub struct Session {
    pub(super) client: Client,
    pub(super) place: String,
    /// The nodes that it makes get ACLs.
    pub(super) is_secured: bool,
}

impl Session {
    /// Founds a cluster in an empty tree, unless this broker already belongs to one. A tree that
    /// is refused is left as it was.
    pub async fn open(
        config: &Config,
        known_cluster: Option<ClusterId>,
    ) -> Result<(Self, ClusterId), StoreError> {
        let mut session = Self::connect(config).await?;
        loop {
            match (session.read_cluster().await?, known_cluster) {
                (Some(stored), Some(local)) if stored != local => {
                    return Err(StoreError::ForeignCluster { place: session.place, local, stored });
                }
                (Some(stored), _) => {
                    // A node has no ACL from its parent, so none may be made open in a secured tree.
                    session.is_secured |= session.is_tree_secured().await?;
                    return Ok((session, stored));
                }
                (None, Some(cluster)) => {
                    return Err(StoreError::NoCluster { place: session.place, cluster });
                }
                (None, None) => session.found_cluster().await?,
            }
        }
    }

    /// Whether the tree has this build's format, which no earlier build starts on.
    pub async fn is_upgraded(&self) -> Result<bool, StoreError> {
        let [node] = self.read([nodes::KRING]).await?;
        Ok(self.parse::<FormatNode>(nodes::KRING, node.as_ref())?.format == FORMAT_VERSION)
    }

    /// Version 2 only adds nodes and fields, so it is the number alone that changes. It does so
    /// only if no broker has a node.
    pub async fn upgrade(&self) -> Result<(), StoreError> {
        let format = nodes::encode(&FormatNode { format: FORMAT_VERSION });
        let mut writer = self.client.new_multi_writer();
        writer.add_delete(nodes::BROKER_IDS, None)?;
        writer.add_create(nodes::BROKER_IDS, &[], &self.persistent(nodes::BROKER_IDS))?;
        writer.add_set_data(nodes::KRING, &format, None)?;
        match writer.commit().await {
            Ok(_) | Err(MultiWriteError::OperationFailed { source: Error::NotEmpty, .. }) => Ok(()),
            Err(error) => Err(self.refusal(error.into())),
        }
    }

    /// An ended session never works again: open a new one.
    pub fn has_ended(&self) -> bool {
        self.client.state().is_terminated()
    }

    /// Whether the operation that failed may be tried again, and may have taken effect.
    pub fn got_no_reply(&self, error: &StoreError) -> bool {
        Self::was_interrupted(error) && !self.has_ended()
    }

    /// Whether the connection or the session failed, so that another might succeed.
    pub fn was_interrupted(error: &StoreError) -> bool {
        use Error::{ConnectionLoss, Custom, SessionExpired, SessionMoved, Throttled, Timeout};
        matches!(
            error,
            StoreError::ZooKeeper(
                ConnectionLoss | Custom(_) | SessionExpired | SessionMoved | Throttled | Timeout
            )
        )
    }

    /// Waits until the session is connected, or is not.
    pub async fn until_connected(&self, connected: bool) {
        let mut states = self.client.state_watcher();
        let mut state = states.state();
        while (state == SessionState::SyncConnected) != connected {
            state = states.changed().await;
        }
    }

    /// Ends the session, which removes its ephemeral nodes, once every clone is dropped.
    pub async fn close(self) {
        let mut states = self.client.state_watcher();
        drop(self);
        let mut state = states.state();
        while !state.is_terminated() {
            state = states.changed().await;
        }
    }

    pub async fn watch(&self, subtree: Subtree) -> Result<Watch, StoreError> {
        let path = match subtree {
            Subtree::Controller => nodes::CONTROLLER,
            Subtree::Brokers => nodes::BROKER_IDS,
            Subtree::Admin => nodes::ADMIN,
            Subtree::Config => nodes::CONFIG,
        };
        let watcher = self.client.watch(path, AddWatchMode::PersistentRecursive).await?;
        Ok(Watch { client: self.client.clone(), path, watcher, needs_renewal: false, ended: false })
    }

    /// Reads a few nodes as of one moment.
    pub(super) async fn read<const N: usize>(
        &self,
        paths: [&str; N],
    ) -> Result<[Option<Node>; N], StoreError> {
        let mut nodes = self.read_all(&paths).await?.into_iter();
        Ok(std::array::from_fn(|_| nodes.next().flatten()))
    }

    pub(super) async fn read_all(
        &self,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Option<Node>>, StoreError> {
        let mut requests = Vec::new();
        for chunk in paths.chunks(READS_PER_REQUEST) {
            let mut reader = self.client.new_multi_reader();
            chunk.iter().try_for_each(|path| reader.add_get_data(path.as_ref()))?;
            requests.push(reader.commit());
        }
        let node = |result| match result {
            MultiReadResult::Data { data, stat } => Ok(Some(Node { data, stat })),
            MultiReadResult::Error { err } if err != Error::NoNode => Err(err.into()),
            _ => Ok(None),
        };
        try_join_all(requests).await?.into_iter().flatten().map(node).collect()
    }

    /// The paths of all children of these nodes.
    pub(super) async fn descend(
        &self,
        parents: &[impl AsRef<str>],
    ) -> Result<Vec<String>, StoreError> {
        let mut paths = Vec::new();
        for chunk in parents.chunks(READS_PER_REQUEST) {
            let mut reader = self.client.new_multi_reader();
            chunk.iter().try_for_each(|parent| reader.add_get_children(parent.as_ref()))?;
            for (parent, result) in chunk.iter().zip(reader.commit().await?) {
                if let MultiReadResult::Children { children } = result {
                    paths.extend(children.iter().map(|name| format!("{}/{name}", parent.as_ref())));
                }
            }
        }
        Ok(paths)
    }

    /// A node that does not exist has none.
    pub(super) async fn children(&self, path: &str) -> Result<Vec<String>, StoreError> {
        match self.client.list_children(path).await {
            Err(Error::NoNode) => Ok(Vec::new()),
            children => Ok(children?),
        }
    }

    /// Reads a node that must exist.
    pub(super) fn parse<T: DeserializeOwned>(
        &self,
        path: &str,
        node: Option<&Node>,
    ) -> Result<T, StoreError> {
        let node = node.ok_or_else(|| self.damage(path, "it is missing"))?;
        serde_json::from_slice(&node.data).map_err(|error| self.damage(path, error))
    }

    pub(super) fn parse_number<T: FromStr>(
        &self,
        path: &str,
        node: Option<&Node>,
    ) -> Result<T, StoreError> {
        let number = node.and_then(|node| str::from_utf8(&node.data).ok()?.trim().parse().ok());
        number.ok_or_else(|| self.damage(path, "it holds no number"))
    }

    pub(super) fn damage(&self, path: &str, reason: impl std::fmt::Display) -> StoreError {
        StoreError::Damaged { place: self.place.clone(), reason: format!("{path}: {reason}") }
    }

    async fn connect(config: &Config) -> Result<Self, StoreError> {
        let servers = config.zookeeper_connect.clone().unwrap_or_default();
        let unreachable = |reason| StoreError::Unreachable { servers: servers.clone(), reason };
        if servers.find('/').is_some_and(|start| servers.len() - start > MAX_CHROOT_BYTES) {
            return Err(unreachable(format!("a chroot has at most {MAX_CHROOT_BYTES} bytes")));
        }
        let millis = |value: i32| Duration::from_millis(value.unsigned_abs().into());
        let connect = async {
            loop {
                let timeout = millis(config.zookeeper_session_timeout_ms);
                let mut connector = Client::connector().with_session_timeout(timeout);
                if let Some(digest) = config.zookeeper_digest() {
                    connector = connector.with_auth("digest", digest.expose().as_bytes());
                }
                match connector.connect(&servers).await {
                    Err(Error::Timeout) => {}
                    outcome => return outcome,
                }
            }
        };
        let timeout_ms = config.zookeeper_connection_timeout_ms;
        let client = control::timeout(millis(timeout_ms), connect)
            .map_err(|_| format!("no answer within zookeeper.connection.timeout.ms={timeout_ms}"))
            .await
            .and_then(|outcome| outcome.map_err(|error| error.to_string()))
            .map_err(unreachable)?;
        let place = format!("the ZooKeeper tree at {servers}");
        Ok(Self { client, place, is_secured: config.zookeeper_set_acl == Some(true) })
    }

    async fn read_cluster(&self) -> Result<Option<ClusterId>, StoreError> {
        // The server may be a follower that lags.
        self.client.sync("/").await?;
        let paths = [nodes::KRING, nodes::CLUSTER_ID, nodes::CONTROLLER_EPOCH, nodes::TOPICS];
        let [format, cluster, epoch, topics] = self.read(paths).await?;
        if format.as_ref().is_none_or(|node| node.data.is_empty()) {
            let has_topics = topics.is_some_and(|node| node.stat.num_children > 0);
            return match cluster.is_some() || epoch.is_some() || has_topics {
                true => Err(StoreError::OwnedByKafka { place: self.place.clone() }),
                false => Ok(None),
            };
        }
        let FormatNode { format: found } = self.parse(nodes::KRING, format.as_ref())?;
        if !(1..=FORMAT_VERSION).contains(&found) {
            let place = self.place.clone();
            return Err(StoreError::Format { place, found, known: FORMAT_VERSION });
        }
        let ClusterNode { id, .. } = self.parse(nodes::CLUSTER_ID, cluster.as_ref())?;
        id.parse().map(Some).map_err(|error| self.damage(nodes::CLUSTER_ID, error))
    }

    /// Makes the whole tree in one write, or loses the race to another broker.
    async fn found_cluster(&self) -> Result<(), StoreError> {
        self.make_chroot().await?;
        let cluster = ClusterNode { version: "1".into(), id: ClusterId::random().to_string() };
        let format = nodes::encode(&FormatNode { format: FORMAT_VERSION });
        let mut writer = self.client.new_multi_writer();
        // An empty `/kring` is the parent of somebody's chroot.
        match self.read([nodes::KRING]).await? {
            [Some(node)] if node.data.is_empty() => {
                writer.add_set_data(nodes::KRING, &format, Some(node.stat.version))?;
            }
            _ => writer.add_create(nodes::KRING, &format, &self.persistent(nodes::KRING))?,
        }
        let folders = nodes::folders();
        for (path, node) in folders.iter().zip(self.read_all(&folders).await?) {
            if node.is_none() {
                writer.add_create(path, &[], &self.persistent(path))?;
            }
        }
        let mut create = |path, data: &[u8]| writer.add_create(path, data, &self.persistent(path));
        create(nodes::CLUSTER_ID, &nodes::encode(&cluster))?;
        create(nodes::CONTROLLER_EPOCH, b"0")?;
        create(nodes::SEQUENCE, b"0")?;
        match writer.commit().await {
            Ok(_)
            | Err(MultiWriteError::OperationFailed { index: 0, source: Error::NodeExists }) => {
                Ok(())
            }
            Err(MultiWriteError::OperationFailed { source: Error::BadVersion, .. }) => Ok(()),
            Err(error) => Err(self.refusal(error.into())),
        }
    }

    async fn make_chroot(&self) -> Result<(), StoreError> {
        let chroot = self.client.path();
        if chroot != "/"
            && let Ok(root) = self.client.clone().chroot("/")
        {
            // Its parents may be shared with others.
            let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
            root.mkdir(chroot, &open).await.map_err(|error| self.refusal(error))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Subtree {
    Controller,
    Brokers,
    Admin,
    Config,
}

#[derive(Debug, PartialEq)]
pub enum Changed {
    Paths(BTreeSet<String>),
    /// Events are lost while a session reconnects.
    Anything,
}

pub struct Watch {
    client: Client,
    path: &'static str,
    watcher: PersistentWatcher,
    /// The client library does not tell the server of persistent watches again after a reconnect.
    needs_renewal: bool,
    ended: bool,
}

impl Watch {
    /// Waits for a change, and takes all that have piled up. Fails once the session has ended.
    pub async fn changed(&mut self) -> Result<Changed, StoreError> {
        let changed = if self.needs_renewal { Changed::Anything } else { self.gather().await? };
        if self.needs_renewal {
            // This fails only with the connection, and the next one brings another renewal.
            if let Ok(watcher) =
                self.client.watch(self.path, AddWatchMode::PersistentRecursive).await
            {
                self.watcher = watcher;
            }
            self.needs_renewal = false;
        }
        Ok(changed)
    }

    async fn gather(&mut self) -> Result<Changed, StoreError> {
        let mut changed = Changed::Paths(BTreeSet::new());
        let mut next = if self.ended { None } else { Some(self.watcher.changed().await) };
        while let Some(event) = next {
            if event.event_type == EventType::Session {
                self.ended = event.session_state.is_terminated();
                self.needs_renewal = event.session_state == SessionState::SyncConnected;
                changed = Changed::Anything;
            } else if let Changed::Paths(paths) = &mut changed {
                paths.insert(event.path);
            }
            next = if self.ended { None } else { self.watcher.changed().now_or_never() };
        }
        if self.ended { Err(Error::SessionExpired.into()) } else { Ok(changed) }
    }
}
