//! The state of a standalone broker, in one redb file.
//!
//! A batch is one transaction, durable when it returns. Values are JSON, so that a later version
//! can add a field and still read them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kring_rules::metadata::{
    Broker, Change, ClusterSecret, History, Image, Resource, SecurityChange,
};
use kring_wire::ids::{BrokerId, ClusterId, TopicId};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::file::StoreFile;
use crate::store::stored_cluster::StoredCluster;
use crate::store::{ExpectedCluster, StoreError};

pub const FILE_NAME: &str = "metadata.redb";
/// Earlier ones lack some fields or tables, or have the cluster id as a UUID. The first write raises them.
const FORMAT_VERSION: u32 = 4;
/// Everything is read once at the start, so a cache has little to offer.
const CACHE_BYTES: usize = 1 << 20;

/// Holds `format`, `cluster` and `secret`.
const ROOT: TableDefinition<&str, &[u8]> = TableDefinition::new("root");
const TOPICS: TableDefinition<u128, &[u8]> = TableDefinition::new("topics");
/// The latest [`SecurityChange`] to each key, unless it emptied the key.
const SECURITY: TableDefinition<&[u8], &[u8]> = TableDefinition::new("tenancy");
/// The settings of each group and subscription that has any.
const NAMED: TableDefinition<&[u8], &[u8]> = TableDefinition::new("named_settings");

#[derive(Clone)]
pub(super) struct MetadataDatabase {
    path: PathBuf,
    database: Arc<Database>,
}

impl MetadataDatabase {
    /// Opens the store in whichever directory has it, or makes a new cluster in the first.
    pub fn open(
        directories: &[PathBuf],
        expected: ExpectedCluster,
    ) -> Result<(Self, ClusterId), StoreError> {
        let mut paths = directories.iter().map(|directory| directory.join(FILE_NAME));
        let first = paths.clone().next().unwrap_or_else(|| FILE_NAME.into());
        let to_found = |path: &Path| {
            expected
                .to_found()
                .map_err(|cluster| StoreError::Missing { path: path.into(), cluster })
        };
        let store = Self::open_file(match paths.find(|path| path.exists()) {
            Some(path) => path,
            None => to_found(&first).map(|_| first)?,
        })?;
        let cluster = match store.read_cluster()? {
            Some(stored) => expected.check(&store.place(), stored.id()).map(|()| stored.id())?,
            None => store.found_cluster(to_found(&store.path)?)?,
        };
        Ok((store, cluster))
    }

    pub fn open_file(path: PathBuf) -> Result<Self, StoreError> {
        let file = StoreFile::open(&path)
            .map_err(|source| StoreError::File { path: path.clone(), source })?;
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(file);
        let database = Arc::new(database.map_err(|error| failure(&path, error.into()))?);
        // It holds credentials. Not every file system has permissions.
        if let Err(error) = fs::set_permissions(&path, Permissions::from_mode(0o600)) {
            warn!(?path, %error, "cannot keep other users from reading the metadata store");
        }
        Ok(Self { path, database })
    }

    /// Makes it if the store has none.
    pub fn secret(&self) -> Result<ClusterSecret, StoreError> {
        if let Some(secret) = self.read_root("secret")? {
            return Ok(secret);
        }
        let secret = ClusterSecret::random();
        let write = || -> Result<(), redb::Error> {
            let transaction = self.database.begin_write()?;
            transaction.open_table(ROOT)?.insert("secret", encode(&secret).as_slice())?;
            Ok(transaction.commit()?)
        };
        write().map_err(|error| failure(&self.path, error))?;
        Ok(secret)
    }

    pub fn load(&self) -> Result<Image, StoreError> {
        let mut image = self.require_cluster()?.into_image();
        for topic in self.read_values(TOPICS).map_err(|error| failure(&self.path, error))? {
            image.insert_topic(self.decode(&topic)?);
        }
        let read_later_table = |table| match self.read_values(table) {
            Err(redb::Error::TableDoesNotExist(_)) => Ok(Vec::new()),
            values => values.map_err(|error| failure(&self.path, error)),
        };
        for change in read_later_table(SECURITY)? {
            image.apply_security(&self.decode(&change)?);
        }
        for settings in read_later_table(NAMED)? {
            image.apply_named(&self.decode(&settings)?);
        }
        Ok(image)
    }

    pub fn history(&self) -> Result<(u64, History), StoreError> {
        self.require_cluster().map(|cluster| (cluster.sequence, cluster.history))
    }

    pub fn brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError> {
        Ok(self.require_cluster()?.brokers)
    }

    /// Blocks until the `changes` that have led to `image` are durable.
    pub fn write(&self, image: &Image, changes: &[Change]) -> Result<(), StoreError> {
        self.commit(image, changes).map_err(|error| failure(&self.path, error))
    }

    fn found_cluster(&self, id: ClusterId) -> Result<ClusterId, StoreError> {
        let image = Image::empty(id);
        self.write(&image, &[])?;
        let directory = self.path.parent().unwrap_or(Path::new("."));
        File::open(directory)
            .and_then(|directory| directory.sync_all())
            .map_err(|source| StoreError::File { path: directory.into(), source })?;
        Ok(image.cluster_id)
    }

    fn commit(&self, image: &Image, changes: &[Change]) -> Result<(), redb::Error> {
        let cluster = StoredCluster::of(image);
        let transaction = self.database.begin_write()?;
        {
            let mut root = transaction.open_table(ROOT)?;
            root.insert("format", encode(&FORMAT_VERSION).as_slice())?;
            root.insert("cluster", encode(&cluster).as_slice())?;
            let mut topics = transaction.open_table(TOPICS)?;
            for id in changes.iter().filter_map(touched_topic).collect::<BTreeSet<_>>() {
                match image.topics.get(&id) {
                    Some(topic) => topics.insert(id.0.as_u128(), encode(topic).as_slice())?,
                    None => topics.remove(id.0.as_u128())?,
                };
            }
            let mut security = transaction.open_table(SECURITY)?;
            for change in changes {
                let Change::Security(change) = change else { continue };
                match security_key(change) {
                    (key, true) => security.remove(key.as_slice())?,
                    (key, false) => security.insert(key.as_slice(), encode(change).as_slice())?,
                };
            }
            let mut named = transaction.open_table(NAMED)?;
            for change in changes {
                let Change::Named(settings) = change else { continue };
                let key = encode(&(settings.kind, &settings.name));
                match settings.overrides.is_empty() {
                    true => named.remove(key.as_slice())?,
                    false => named.insert(key.as_slice(), encode(settings).as_slice())?,
                };
            }
        }
        Ok(transaction.commit()?)
    }

    fn read_cluster(&self) -> Result<Option<StoredCluster>, StoreError> {
        match self.read_root::<u32>("format")? {
            None => Ok(None),
            Some(1..=FORMAT_VERSION) => self.read_root("cluster"),
            Some(found) => {
                Err(StoreError::Format { place: self.place(), found, known: FORMAT_VERSION })
            }
        }
    }

    fn require_cluster(&self) -> Result<StoredCluster, StoreError> {
        self.read_cluster()?.ok_or_else(|| self.damage("it holds no cluster".into()))
    }

    fn read_root<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        let read = || match self.database.begin_read()?.open_table(ROOT) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            table => Ok(table?.get(key)?.map(|value| value.value().to_vec())),
        };
        let bytes = read().map_err(|error| failure(&self.path, error))?;
        bytes.map(|bytes| self.decode(&bytes)).transpose()
    }

    fn read_values<K: redb::Key + 'static>(
        &self,
        table: TableDefinition<K, &'static [u8]>,
    ) -> Result<Vec<Vec<u8>>, redb::Error> {
        let table = self.database.begin_read()?.open_table(table)?;
        table.iter()?.map(|entry| Ok(entry?.1.value().to_vec())).collect()
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, StoreError> {
        serde_json::from_slice(bytes).map_err(|error| self.damage(error.to_string()))
    }

    fn damage(&self, reason: String) -> StoreError {
        StoreError::Damaged { place: self.place(), reason }
    }

    fn place(&self) -> String {
        self.path.display().to_string()
    }
}

fn touched_topic(change: &Change) -> Option<TopicId> {
    match change {
        Change::CreateTopic { id, .. }
        | Change::AddPartitions { topic: id, .. }
        | Change::DeleteTopic { id }
        | Change::Overrides { resource: Resource::Topic(id), .. } => Some(*id),
        Change::Partition { id, .. } => Some(id.topic),
        Change::Broker { .. }
        | Change::Unregister { .. }
        | Change::Overrides { .. }
        | Change::ProducerIds { .. }
        | Change::Balancing(_)
        | Change::Timeline(_)
        | Change::Named(_)
        | Change::Security(_) => None,
    }
}

/// And whether the change empties it.
fn security_key(change: &SecurityChange) -> (Vec<u8>, bool) {
    match change {
        SecurityChange::Acls { pattern, entries } => {
            (encode(&("acls", pattern)), entries.is_empty())
        }
        SecurityChange::Credentials { user, credentials } => {
            (encode(&("credentials", user)), credentials.is_empty())
        }
        SecurityChange::Quotas { entity, limits } => {
            (encode(&("quotas", entity)), limits.is_empty())
        }
        SecurityChange::FirstUser { user } => (encode(&("first_user", user)), false),
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("metadata has only string and number keys")
}

fn failure(path: &Path, error: redb::Error) -> StoreError {
    StoreError::Embedded { path: path.into(), source: Box::new(error) }
}
