//! Reads and writes a cluster's tree as an operator would with zkCli.

use std::collections::BTreeMap;

use serde_json::Value;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error};

use crate::harness::{eventually, eventually_ok, eventually_some};

const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub struct Tree {
    server: String,
    chroot: String,
}

impl Tree {
    pub fn at(zookeeper_connect: &str) -> Self {
        let start = zookeeper_connect.find('/').unwrap_or(zookeeper_connect.len());
        let (server, chroot) = zookeeper_connect.split_at(start);
        Self { server: server.into(), chroot: chroot.into() }
    }

    pub fn get(&self, path: &str) -> Option<String> {
        self.with(path, async |client, path| match client.get_data(path).await {
            Err(Error::NoNode) => Ok(None),
            node => Ok(Some(String::from_utf8(node?.0).unwrap())),
        })
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&eventually_some(path, || self.get(path))).unwrap()
    }

    /// Creates the node and its parents where they are missing.
    pub fn put(&self, path: &str, data: &str) {
        self.with(path, async |client, path| {
            client.mkdir(path.rsplit_once('/').unwrap().0, &PERSISTENT).await?;
            match client.create(path, data.as_bytes(), &PERSISTENT).await {
                Err(Error::NodeExists) => {
                    client.set_data(path, data.as_bytes(), None).await.map(drop)
                }
                created => created.map(drop),
            }
        });
    }

    pub fn delete(&self, path: &str) {
        self.with(path, async |client, path| client.delete(path, None).await);
    }

    #[track_caller]
    pub fn wait_until_gone(&self, path: &str) {
        eventually(&format!("{path} is gone"), || self.get(path).is_none());
    }

    /// The zxid of the last write to each node at or under `path`.
    pub fn versions(&self, path: &str) -> BTreeMap<String, i64> {
        self.with(path, async |client, path| {
            let (mut versions, mut pending) = (BTreeMap::new(), vec![path.to_owned()]);
            while let Some(path) = pending.pop() {
                match client.get_children(&path).await {
                    Err(Error::NoNode) => {}
                    listed => {
                        let (children, stat) = listed?;
                        pending.extend(children.iter().map(|child| format!("{path}/{child}")));
                        versions.insert(path, stat.mzxid);
                    }
                }
            }
            Ok(versions)
        })
    }

    pub fn controller(&self) -> i32 {
        self.json("/controller")["brokerid"].as_i64().unwrap() as i32
    }

    pub fn controller_epoch(&self) -> i64 {
        self.json("/controller_epoch").as_i64().unwrap()
    }

    fn with<T>(&self, path: &str, work: impl AsyncFn(&Client, &str) -> Result<T, Error>) -> T {
        let path = format!("{}{path}", self.chroot);
        eventually_ok("ZooKeeper answers", || {
            block_on(async { work(&Client::connect(&self.server).await?, &path).await })
        })
    }
}
