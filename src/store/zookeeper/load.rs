//! Reads the whole tree for a new controller. Its election has fenced every other writer.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use kring_rules::metadata::{
    Balancing, Broker, History, Image, NamedKind, NamedSettings, PartitionState, Resource, Topic,
};
use kring_wire::ids::{BrokerId, ProducerId};
use tracing::warn;

use super::Session;
use super::nodes::{
    self, BalancerNode, ClusterNode, ConfigNode, ProducerIdsNode, StateNode, TopicNode,
};
use super::orders::ConfigEntity;
use super::security::unescape;
use super::session::Node;
use crate::store::StoreError;

impl Session {
    /// The image, and the names of deleted topics whose nodes are still there.
    pub(super) async fn load(&self) -> Result<(Image, Vec<String>), StoreError> {
        let [cluster, producer_ids] = self.read([nodes::CLUSTER_ID, nodes::PRODUCER_IDS]).await?;
        let ClusterNode { id, .. } = self.parse(nodes::CLUSTER_ID, cluster.as_ref())?;
        let id = id.parse().map_err(|error| self.damage(nodes::CLUSTER_ID, error))?;
        let mut image = Image::empty(id);
        (image.version.sequence, image.history) = self.history().await?;
        if producer_ids.is_some() {
            let block: ProducerIdsNode = self.parse(nodes::PRODUCER_IDS, producer_ids.as_ref())?;
            let last = block.block_end.parse().map_err(|e| self.damage(nodes::PRODUCER_IDS, e))?;
            image.next_producer_id = ProducerId(last).next();
        }
        self.load_brokers(&mut image).await?;
        self.load_security(&mut image).await?;
        self.load_named_settings(&mut image).await?;
        image.balancing = self.load_balancing().await?;
        let (mut topics, tombstones) = self.load_assignments().await?;
        self.load_states(&mut topics).await?;
        topics.into_iter().for_each(|topic| image.insert_topic(topic));
        Ok((image, tombstones))
    }

    pub async fn history(&self) -> Result<(u64, History), StoreError> {
        let [sequence, history] = self.read([nodes::SEQUENCE, nodes::HISTORY]).await?;
        let history = history.map(|node| self.parse(nodes::HISTORY, Some(&node))).transpose()?;
        Ok((self.parse_number(nodes::SEQUENCE, sequence.as_ref())?, history.unwrap_or_default()))
    }

    pub async fn stored_brokers(&self) -> Result<BTreeMap<BrokerId, Broker>, StoreError> {
        let parse = |(name, path, node): (String, String, Option<_>)| {
            let id = name.parse().map_err(|error| self.damage(&path, error))?;
            Ok((BrokerId(id), self.parse(&path, node.as_ref())?))
        };
        self.read_children(nodes::BROKER_RECORDS).await?.into_iter().map(parse).collect()
    }

    async fn load_brokers(&self, image: &mut Image) -> Result<(), StoreError> {
        image.brokers = self.stored_brokers().await?;
        for (name, path, node) in
            self.read_children(&nodes::accepted(nodes::BROKER_CONFIGS)).await?
        {
            let resource = match ConfigEntity::broker(&name) {
                Some(ConfigEntity::Broker(id)) => Resource::Broker(id),
                Some(_) => Resource::DefaultBroker,
                None => return Err(self.damage(&path, "it is named for no broker")),
            };
            image.set_overrides(resource, self.parse::<ConfigNode>(&path, node.as_ref())?.config);
        }
        Ok(())
    }

    async fn load_named_settings(&self, image: &mut Image) -> Result<(), StoreError> {
        for kind in NamedKind::VALUES {
            for (name, path, node) in self.read_children(nodes::named(kind)).await? {
                let name = unescape(&name).ok_or_else(|| self.damage(&path, "it is misnamed"))?;
                let overrides = self.parse::<ConfigNode>(&path, node.as_ref())?.config.into();
                image.apply_named(&NamedSettings { kind, name, overrides });
            }
        }
        Ok(())
    }

    async fn load_balancing(&self) -> Result<Balancing, StoreError> {
        let mut balancing = Balancing::default();
        let [run, rounds] = self.read([nodes::BALANCER_RUN, nodes::BALANCER_ROUNDS]).await?;
        if run.is_some() {
            balancing.run =
                self.parse::<BalancerNode<_>>(nodes::BALANCER_RUN, run.as_ref())?.content;
        }
        if rounds.is_some() {
            balancing.rounds =
                self.parse::<BalancerNode<_>>(nodes::BALANCER_ROUNDS, rounds.as_ref())?.content;
        }
        for path in (0..self.children(nodes::BALANCER_PAGES).await?.len()).map(nodes::page) {
            let [page] = self.read([&path]).await?;
            balancing.pages.push(self.parse::<BalancerNode<_>>(&path, page.as_ref())?.content);
        }
        Ok(balancing)
    }

    async fn load_assignments(&self) -> Result<(Vec<Topic>, Vec<String>), StoreError> {
        let listed = self.read_children(nodes::TOPICS).await?;
        // Brokers delete the logs of a topic that an image lacks, so it must not just be missing.
        let names: BTreeSet<_> = listed.iter().map(|(name, ..)| name).collect();
        let configured = self.children(&nodes::accepted(nodes::TOPIC_CONFIGS)).await?;
        if let Some(name) = configured.iter().find(|name| !names.contains(name)) {
            return Err(self.damage(&nodes::topic(name), "it is missing"));
        }
        let settings_path =
            |name: &String| nodes::accepted(&ConfigEntity::Topic(name.clone()).path());
        let settings_paths: Vec<_> = listed.iter().map(|(name, ..)| settings_path(name)).collect();
        let settings = settings_paths.iter().zip(self.read_all(&settings_paths).await?);

        let (mut topics, mut tombstones) = (Vec::new(), Vec::new());
        for ((name, path, node), (settings_path, settings)) in listed.into_iter().zip(settings) {
            let parsed = self.parse::<TopicNode>(&path, node.as_ref());
            if settings.is_none() && !parsed.as_ref().is_ok_and(|node| !node.topic_id.is_empty()) {
                warn!(?path, "skipping a topic node that no controller wrote");
                continue;
            }
            let node = parsed?;
            if node.deleted {
                tombstones.push(name);
                continue;
            }
            topics.push(Topic {
                id: node.topic_id.parse().map_err(|error| self.damage(&path, error))?,
                name: name.into(),
                overrides: self.parse::<ConfigNode>(settings_path, settings.as_ref())?.config,
                partitions: assignment(node).ok_or_else(|| self.damage(&path, "it has gaps"))?,
            });
        }
        Ok((topics, tombstones))
    }

    /// A partition without a node stays unborn: the last controller stopped before it got there.
    async fn load_states(&self, topics: &mut [Topic]) -> Result<(), StoreError> {
        let paths_of = |topic: &Topic| {
            let name = topic.name.clone();
            (0..topic.partitions.len()).map(move |index| nodes::state(&name, index))
        };
        let paths: Vec<_> = topics.iter().flat_map(paths_of).collect();
        let states = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        let mut unborn = Vec::new();
        for ((path, node), state) in paths.iter().zip(self.read_all(&paths).await?).zip(states) {
            match node {
                Some(node) => self.parse::<StateNode>(path, Some(&node))?.fill(state),
                None => unborn.push(path.trim_end_matches("/state")),
            }
        }
        // A partition's two nodes are made together, so one alone means that a state was deleted.
        let mut parents = unborn.iter().zip(self.read_all(&unborn).await?);
        match parents.find(|(_, node)| node.is_some()) {
            Some((path, _)) => Err(self.damage(path, "its state is missing")),
            None => Ok(()),
        }
    }

    /// Each child's name, path and node.
    pub(super) async fn read_children(
        &self,
        parent: &str,
    ) -> Result<Vec<(String, String, Option<Node>)>, StoreError> {
        let names = self.children(parent).await?;
        let paths: Vec<_> = names.iter().map(|name| format!("{parent}/{name}")).collect();
        let nodes = self.read_all(&paths).await?;
        let children = names.into_iter().zip(paths).zip(nodes);
        Ok(children.map(|((name, path), node)| (name, path, node)).collect())
    }
}

fn assignment(mut node: TopicNode) -> Option<Vec<PartitionState>> {
    let partition = |index| {
        Some(PartitionState {
            adding: node.adding_replicas.remove(&index).unwrap_or_default(),
            removing: node.removing_replicas.remove(&index).unwrap_or_default(),
            ..PartitionState::unborn(node.partitions.get(&index)?.clone())
        })
    };
    (0..node.partitions.len().max(1)).map(partition).collect()
}
