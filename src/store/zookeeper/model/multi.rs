//! Several reads as of one moment, and several writes that are stored together or not at all.

use std::mem;

use zookeeper_client::{Error, MultiReadResult, MultiWriteError, Stat};

use super::client::list_in_any_order;
use super::server::Server;
use super::tree::{Action, Tree, Write};
use super::{Client, CreateMode, CreateOptions};

type Read = fn(&Tree, &str) -> Result<MultiReadResult, Error>;

pub struct MultiReader<'a> {
    client: &'a Client,
    reads: Vec<(String, Read)>,
}

impl<'a> MultiReader<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, reads: Vec::new() }
    }

    pub fn add_get_data(&mut self, path: &str) -> Result<(), Error> {
        self.add(path, |tree, path| {
            let node = tree.get(path)?;
            Ok(MultiReadResult::Data { data: node.data.to_vec(), stat: node.stat })
        })
    }

    pub fn add_get_children(&mut self, path: &str) -> Result<(), Error> {
        self.add(path, |tree, path| {
            Ok(MultiReadResult::Children { children: list_in_any_order(tree, path)? })
        })
    }

    pub fn commit(&mut self) -> impl Future<Output = Result<Vec<MultiReadResult>, Error>> + use<> {
        let reads = mem::take(&mut self.reads);
        self.client.call(None, |server, _| {
            let outcomes = reads.into_iter().map(|(path, read)| read(&server.tree, &path));
            outcomes.map(|it| it.unwrap_or_else(|err| MultiReadResult::Error { err })).collect()
        })
    }

    fn add(&mut self, path: &str, read: Read) -> Result<(), Error> {
        self.reads.push((self.client.resolve(path)?, read));
        Ok(())
    }
}

pub struct MultiWriter<'a> {
    client: &'a Client,
    writes: Vec<Write>,
}

impl<'a> MultiWriter<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, writes: Vec::new() }
    }

    pub fn add_check_version(&mut self, path: &str, version: i32) -> Result<(), Error> {
        self.add(path, Some(version), Action::Check)
    }

    pub fn add_create(
        &mut self,
        path: &str,
        data: &[u8],
        options: &CreateOptions<'_>,
    ) -> Result<(), Error> {
        use CreateMode::{Ephemeral, EphemeralSequential, PersistentSequential};
        let action = Action::Create {
            data: data.into(),
            acls: self.client.expand(&options.acls)?,
            is_ephemeral: matches!(options.mode, Ephemeral | EphemeralSequential),
            is_sequential: matches!(options.mode, PersistentSequential | EphemeralSequential),
        };
        self.add(path, None, action)
    }

    pub fn add_set_data(
        &mut self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<(), Error> {
        self.add(path, version, Action::SetData(data.into()))
    }

    pub fn add_delete(&mut self, path: &str, version: Option<i32>) -> Result<(), Error> {
        if path == "/" {
            return Err(Error::BadArguments(&"the root cannot be deleted"));
        }
        self.add(path, version, Action::Delete)
    }

    /// The state in which each write leaves its node.
    pub async fn commit(&mut self) -> Result<Vec<Stat>, MultiWriteError> {
        let writes = mem::take(&mut self.writes);
        let commit = |server: &mut Server, session| {
            Ok(server.commit(session, writes)?.iter().map(|operation| operation.stat).collect())
        };
        self.client.call(None, commit).await?
    }

    pub(super) fn add(
        &mut self,
        path: &str,
        version: Option<i32>,
        action: Action,
    ) -> Result<(), Error> {
        self.writes.push(Write { path: self.client.resolve(path)?, version, action });
        Ok(())
    }
}
