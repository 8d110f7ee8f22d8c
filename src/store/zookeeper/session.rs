//! A ZooKeeper session on a tree that is known to be this cluster's.

use std::str::FromStr;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use kring_config::Config;
use kring_runtime::control;
use kring_wire::ids::ClusterId;
use serde::de::DeserializeOwned;

use super::client::{
    Acls, Client, CreateMode, Error, MultiReadResult, MultiWriteError, SessionState, Stat, connect,
};
use super::nodes::{self, ClusterNode, FORMAT_VERSION, FormatNode};
use crate::store::{ExpectedCluster, StoreError};

/// Every path in a write repeats the chroot, and writes are sized for this much.
const MAX_CHROOT_BYTES: usize = 128;
/// Even, so that a node and its twin are read together.
const READS_PER_REQUEST: usize = 500;
const SASL_REFUSED: &str = "it refuses the name or password in the JAAS file's section Client, \
    or it lacks fips-mode=false, without which recent versions have no DIGEST-MD5";
/// The library tries again after a failed handshake, and tells only its log.
const TLS_ADVICE: &str = "; if TLS is the cause, KRING_LOG=info,zookeeper_client=debug shows why";

pub(super) struct Node {
    pub data: Vec<u8>,
    pub stat: Stat,
}

pub(super) struct Session {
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
        expected: ExpectedCluster,
    ) -> Result<(Self, ClusterId), StoreError> {
        let mut session = Self::connect(config).await?;
        loop {
            if let Some(stored) = session.read_cluster().await? {
                expected.check(&session.place, stored)?;
                // A node has no ACL from its parent, so none may be made open in a secured tree.
                session.is_secured |= session.is_tree_secured().await?;
                return Ok((session, stored));
            }
            let missing = |cluster| StoreError::NoCluster { place: session.place.clone(), cluster };
            session.found_cluster(expected.to_found().map_err(missing)?).await?;
        }
    }

    pub fn has_ended(&self) -> bool {
        self.client.state().is_terminated()
    }

    pub async fn until_connected(&self, connected: bool) {
        let mut states = self.client.state_watcher();
        let mut state = states.state();
        while (state == SessionState::SyncConnected) != connected {
            state = states.changed().await;
        }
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
                match connect(connector, config, &servers).await {
                    Err(Error::Timeout) => {}
                    Err(Error::AuthFailed) => return Err(SASL_REFUSED.to_owned()),
                    outcome => return outcome.map_err(|error| error.to_string()),
                }
            }
        };
        let advice = if config.zookeeper_ssl_client_enable { TLS_ADVICE } else { "" };
        let timeout_ms = config.zookeeper_connection_timeout_ms;
        let client = control::timeout(millis(timeout_ms), connect)
            .map_err(|_| {
                format!("no answer within zookeeper.connection.timeout.ms={timeout_ms}{advice}")
            })
            .await
            .flatten()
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
    async fn found_cluster(&self, id: ClusterId) -> Result<(), StoreError> {
        self.make_chroot().await?;
        let cluster = ClusterNode { version: "1".into(), id: id.to_string() };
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

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        use Error::{ConnectionLoss, Custom, SessionExpired, SessionMoved, Throttled, Timeout};
        let (service, reason) = ("ZooKeeper", error.to_string());
        match error {
            ConnectionLoss | Custom(_) | SessionExpired | SessionMoved | Throttled | Timeout => {
                Self::Interrupted { service, reason }
            }
            _ => Self::Rejected { service, reason },
        }
    }
}
