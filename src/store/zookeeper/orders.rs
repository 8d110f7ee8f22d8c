//! What operators write under `/admin` and `/config`.

use kring_rules::link::SettingsOf;
use kring_rules::metadata::Overrides;
use kring_wire::ids::BrokerId;
use serde::Deserialize;

use super::client::{Error, MultiWriteError};
use super::nodes::{self, ConfigNode};
use super::session::Node;
use super::write::fenced_failure;
use super::{FencedTree, Session};
use crate::store::{AdminOrder, Changed, ConfigOrder, Instruction, PartitionOrder, StoreError};

#[derive(Deserialize)]
struct PartitionOrders {
    partitions: Vec<PartitionOrder>,
}

/// Something that has a node under `/config`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ConfigEntity {
    Topic(String),
    Broker(BrokerId),
    DefaultBroker,
}

impl ConfigEntity {
    pub fn path(&self) -> String {
        match self {
            Self::Topic(name) => format!("{}/{name}", nodes::TOPIC_CONFIGS),
            Self::Broker(id) => format!("{}/{id}", nodes::BROKER_CONFIGS),
            Self::DefaultBroker => format!("{}/{}", nodes::BROKER_CONFIGS, nodes::DEFAULT_BROKER),
        }
    }

    pub(super) fn broker(name: &str) -> Option<Self> {
        match name {
            nodes::DEFAULT_BROKER => Some(Self::DefaultBroker),
            _ => BrokerId::from_wire(name.parse().ok()?).map(Self::Broker),
        }
    }

    fn order(self, overrides: Result<Overrides, String>) -> ConfigOrder {
        let path = self.path();
        let of = match self {
            Self::Topic(name) => SettingsOf::Topic(name),
            Self::Broker(id) => SettingsOf::Broker(id),
            Self::DefaultBroker => SettingsOf::DefaultBroker,
        };
        ConfigOrder { path, of, overrides }
    }

    fn at(path: &str) -> Option<Self> {
        match path.rsplit_once('/')? {
            (nodes::TOPIC_CONFIGS, name) => Some(Self::Topic(name.into())),
            (nodes::BROKER_CONFIGS, name) => Self::broker(name),
            _ => None,
        }
    }
}

impl Session {
    pub async fn admin_orders(&self) -> Result<Vec<AdminOrder>, StoreError> {
        let order = |path: String, node: Node, instruction| AdminOrder {
            path,
            instruction,
            revision: node.stat.mzxid,
        };
        let mut orders = Vec::new();
        for (name, path, node) in self.read_children(nodes::DELETE_TOPICS).await? {
            let Some(node) = node else { continue };
            // It could not be removed, and so would delete every later topic of that name too.
            let instruction = match node.stat.num_children {
                0 => Ok(Instruction::DeleteTopic(name)),
                _ => Err("it has children".into()),
            };
            orders.push(order(path, node, instruction));
        }
        let kinds = [Instruction::Move, Instruction::ElectPreferred];
        let paths = [nodes::REASSIGN, nodes::PREFERRED_ELECTION];
        for ((path, kind), node) in paths.iter().zip(kinds).zip(self.read(paths).await?) {
            let Some(node) = node else { continue };
            let parsed = serde_json::from_slice::<PartitionOrders>(&node.data);
            let instruction = parsed.map(|it| kind(it.partitions)).map_err(|it| it.to_string());
            orders.push(order(path.to_string(), node, instruction));
        }
        Ok(orders)
    }
}

impl FencedTree<'_> {
    pub async fn dismiss(&self, order: &AdminOrder) -> Result<(), StoreError> {
        let [node] = self.session.read([&order.path]).await?;
        match node {
            Some(node) if node.stat.mzxid == order.revision => {
                self.delete(&order.path, Some(node.stat.version)).await
            }
            _ => Ok(()),
        }
    }

    /// Change notices are removed: the nodes themselves are watched.
    pub async fn config_orders(&self, changed: Changed) -> Result<Vec<ConfigOrder>, StoreError> {
        let paths = match changed {
            Changed::Paths(paths) => paths.into_iter().collect(),
            Changed::Anything => {
                let folders = [nodes::TOPIC_CONFIGS, nodes::BROKER_CONFIGS, nodes::CONFIG_CHANGES];
                self.session.descend(&folders).await?
            }
        };
        let is_notice = |path: &&String| {
            path.rsplit_once('/').is_some_and(|(parent, _)| parent == nodes::CONFIG_CHANGES)
        };
        for notice in paths.iter().filter(is_notice) {
            self.delete(notice, None).await?;
        }

        let entities: Vec<_> = paths.iter().filter_map(|path| ConfigEntity::at(path)).collect();
        let twins = |entity: &ConfigEntity| [entity.path(), nodes::accepted(&entity.path())];
        let twin_paths: Vec<_> = entities.iter().flat_map(twins).collect();
        let twins = self.session.read_all(&twin_paths).await?;
        let edits = entities.into_iter().zip(twins.as_chunks().0);
        let edits = edits.filter_map(|(entity, [written, accepted])| {
            Some(entity.order(edit(written.as_ref()?, accepted.as_ref())?))
        });
        Ok(edits.collect())
    }

    async fn delete(&self, path: &str, version: Option<i32>) -> Result<(), StoreError> {
        let mut writer = self.fenced_writer()?;
        writer.add_delete(path, version)?;
        match writer.commit().await {
            Ok(_)
            | Err(MultiWriteError::OperationFailed {
                index: 1,
                source: Error::NoNode | Error::BadVersion | Error::NotEmpty,
            }) => Ok(()),
            Err(error) => Err(fenced_failure(error)),
        }
    }
}

/// A node that is still empty is on its way to being written.
fn edit(written: &Node, accepted: Option<&Node>) -> Option<Result<Overrides, String>> {
    let parse = |node: &Node| serde_json::from_slice::<ConfigNode>(&node.data).map(|it| it.config);
    if written.data.is_empty() {
        return None;
    }
    let in_force = accepted.and_then(|node| parse(node).ok()).unwrap_or_default();
    match parse(written) {
        Ok(overrides) => (overrides != in_force).then_some(Ok(overrides)),
        Err(error) => Some(Err(error.to_string())),
    }
}
