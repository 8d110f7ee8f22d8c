//! Who may read and write the tree. As in Kafka, a secured node is the brokers' to change, and
//! anybody's to read unless it may hold a secret.

use futures_util::future::try_join_all;
use kring_rules::metadata::{ClusterSecret, Image};
use kring_wire::ids::ClusterId;
use tracing::{info, warn};

use super::Session;
use super::client::{Acl, Acls, CreateMode, CreateOptions, Error, Permission};
use super::nodes::{self, SecretNode};
use crate::store::StoreError;

const WORLD: &str = "world";
const NODES_AT_ONCE: usize = 500;

/// `auth` stands for the identity of the session that sets it.
static READABLE: [Acl; 2] = [
    Acl::new_const(Permission::ALL, "auth", ""),
    Acl::new_const(Permission::READ, WORLD, "anyone"),
];

const SECRET_SUBTREES: [&str; 5] = [
    nodes::USERS,
    nodes::BROKER_CONFIGS,
    nodes::SECRET,
    nodes::FIRST_USERS,
    "/kring/config/brokers",
];

/// All that is ours but `/kring` itself, whose other children may be chroots, and `/consumers`,
/// which is for old clients to write.
const SUBTREES: [&str; 17] = [
    nodes::HISTORY,
    nodes::SECRET,
    nodes::FIRST_USERS,
    nodes::CONFIG,
    nodes::LITERAL_ACLS,
    nodes::EXTENDED_ACLS,
    nodes::ADMIN,
    nodes::CONTROLLER,
    nodes::CONTROLLER_EPOCH,
    nodes::PRODUCER_IDS,
    nodes::SEQUENCE,
    nodes::BROKER_RECORDS,
    nodes::CLAIMS,
    "/brokers",
    "/cluster",
    "/kring/balancer",
    "/kring/config",
];

impl Session {
    pub(super) fn persistent(&self, path: &str) -> CreateOptions<'static> {
        CreateMode::Persistent.with_acls(self.acls_for(path))
    }

    pub(super) fn ephemeral(&self, path: &str) -> CreateOptions<'static> {
        CreateMode::Ephemeral.with_acls(self.acls_for(path))
    }

    /// ZooKeeper takes any password, so only a secret node can tell that it is the wrong one.
    pub(super) async fn is_tree_secured(&self) -> Result<bool, StoreError> {
        match self.client.get_acl(nodes::USERS).await {
            Ok((acls, _)) => {
                // Older servers show anybody a node's ACL.
                self.client.get_data(nodes::USERS).await.map_err(|error| self.refusal(error))?;
                Ok(acls.iter().all(|acl| ["digest", "sasl", "x509"].contains(&acl.scheme())))
            }
            Err(Error::NoNode) => Ok(false),
            Err(error) => Err(self.refusal(error)),
        }
    }

    pub async fn secret(&self) -> Result<ClusterSecret, StoreError> {
        loop {
            if let [Some(node)] = self.read([nodes::SECRET]).await? {
                return Ok(self.parse::<SecretNode>(nodes::SECRET, Some(&node))?.secret);
            }
            let node = nodes::encode(&SecretNode { version: 1, secret: ClusterSecret::random() });
            match self.client.create(nodes::SECRET, &node, &self.persistent(nodes::SECRET)).await {
                Ok(_) | Err(Error::NodeExists) => {}
                Err(error) => return Err(self.refusal(error)),
            }
        }
    }

    /// Refuses an open tree that holds credentials or access rules.
    pub async fn check_exposure(&self, cluster: ClusterId) -> Result<(), StoreError> {
        let mut exposed = Image::empty(cluster);
        if !self.is_secured {
            self.load_security(&mut exposed).await?;
        }
        match exposed.acls.is_empty() && exposed.credentials.users().len() == 0 {
            true => Ok(()),
            false => Err(StoreError::Exposed { place: self.place.clone() }),
        }
    }

    /// Closes every node that was made without ACLs, by an operator or by an unsecured broker.
    pub async fn secure_tree(&self) -> Result<(), StoreError> {
        // Of two brokers with different passwords, the second fails here and has changed nothing.
        match self.client.create(nodes::USERS, &[], &self.persistent(nodes::USERS)).await {
            Ok(_) | Err(Error::NodeExists | Error::NoNode) => {}
            Err(error) => return Err(self.refusal(error)),
        }
        let mut secured = self.secure_nodes(&[nodes::USERS]).await?;
        secured += self.secure_nodes(&[nodes::KRING]).await?;
        if self.client.path() == "/" {
            warn!("zookeeper.connect has no chroot, so the root stays open to all clients");
        } else {
            secured += self.secure_nodes(&["/"]).await?;
        }
        let mut level = Vec::from(SUBTREES.map(String::from));
        while !level.is_empty() {
            secured += self.secure_nodes(&level).await?;
            level = self.descend(&level).await?;
        }
        if secured > 0 {
            info!(nodes = secured, "secured the ZooKeeper tree");
        }
        Ok(())
    }

    /// Counts those that were not secured yet.
    async fn secure_nodes(&self, paths: &[impl AsRef<str>]) -> Result<usize, StoreError> {
        let mut secured = 0;
        for chunk in paths.chunks(NODES_AT_ONCE) {
            let outcomes = try_join_all(chunk.iter().map(|path| self.secure_node(path.as_ref())));
            secured += outcomes.await?.into_iter().filter(|changed| *changed).count();
        }
        Ok(secured)
    }

    async fn secure_node(&self, path: &str) -> Result<bool, StoreError> {
        let public = if is_secret(path) { Permission::NONE } else { Permission::READ };
        let is_open = |acl: &Acl| acl.scheme() == WORLD && !public.has(acl.permission());
        let outcome = match self.client.get_acl(path).await {
            Ok((acls, _)) if acls.iter().any(is_open) => {
                self.client.set_acl(path, &self.acls_for(path), None).await.map(|_| true)
            }
            outcome => outcome.map(|_| false),
        };
        match outcome {
            Err(Error::NoNode) => Ok(false),
            outcome => outcome.map_err(|error| self.refusal(error)),
        }
    }

    fn acls_for(&self, path: &str) -> Acls<'static> {
        match self.is_secured && path != nodes::CONSUMERS {
            false => Acls::anyone_all(),
            true if is_secret(path) => Acls::creator_all(),
            true => Acls::new(&READABLE),
        }
    }

    pub(super) fn refusal(&self, error: Error) -> StoreError {
        match error {
            Error::NoAuth | Error::AuthFailed => {
                StoreError::Forbidden { place: self.place.clone() }
            }
            error => error.into(),
        }
    }
}

fn is_secret(path: &str) -> bool {
    let below = |root: &&str| path.strip_prefix(*root);
    SECRET_SUBTREES.iter().filter_map(below).any(|rest| rest.is_empty() || rest.starts_with('/'))
}
