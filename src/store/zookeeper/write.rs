//! A controller's writes. Each is one multi that begins by checking `/controller_epoch`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kring_rules::metadata::{
    BalancingChange, Batch, Change, Image, NamedSettings, Origin, Resource,
};
use kring_runtime::control::sleep;
use kring_wire::ids::{ControllerEpoch, PartitionId, TopicId};
use tracing::warn;

use super::Session;
use super::client::{Error, MultiWriteError, MultiWriter};
use super::nodes::{self, BalancerNode, ConfigNode, ProducerIdsNode, StateNode, TopicNode};
use super::orders::ConfigEntity;
use super::security::{SecurityWrites, escape};
use crate::store::{Fence, StoreError};

const DELETES_PER_REQUEST: usize = 1000;
/// No decision is stored during a sweep, so a mass deletion is cleared away over many writes.
const TOPICS_PER_SWEEP: usize = 16;
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The tree, as the controller of one epoch may write it.
pub(super) struct FencedTree<'a> {
    pub session: &'a Session,
    pub fence: &'a Fence,
    pub tombstones: &'a RefCell<BTreeSet<String>>,
}

/// The writes of a batch. Paths sort parents first, which is the order to create them in.
#[derive(Default)]
struct Plan {
    create: BTreeMap<String, Vec<u8>>,
    set: BTreeMap<String, Vec<u8>>,
    /// Nodes that may or may not exist; `None` deletes.
    put: BTreeMap<String, Option<Vec<u8>>>,
    security: SecurityWrites,
}

impl FencedTree<'_> {
    pub async fn load(&self) -> Result<Image, StoreError> {
        let loaded = self.persist(async || self.session.load().await).await;
        // Loading takes many reads, which belong together only if no successor has written meanwhile.
        self.read_sequence().await?;
        let (image, tombstones) = loaded?;
        self.persist(async || self.restore_folders().await).await?;
        self.tombstones.replace(tombstones.into_iter().collect());
        Ok(image)
    }

    pub async fn write(&self, batch: &Batch) -> Result<(), StoreError> {
        self.commit_batch(batch).await?;
        self.sweep().await;
        Ok(())
    }

    pub async fn raise_fence(&self) -> Result<(), StoreError> {
        self.persist(async || self.try_raise_fence().await).await
    }

    pub async fn read_sequence(&self) -> Result<u64, StoreError> {
        let paths = [nodes::CONTROLLER_EPOCH, nodes::SEQUENCE];
        let [epoch, sequence] = self.persist(async || self.session.read(paths).await).await?;
        if epoch.is_none_or(|node| node.stat.version != self.fence.version.get()) {
            return Err(StoreError::Deposed);
        }
        self.session.parse_number(nodes::SEQUENCE, sequence.as_ref())
    }

    pub fn fenced_writer(&self) -> Result<MultiWriter<'_>, StoreError> {
        let mut writer = self.session.client.new_multi_writer();
        writer.add_check_version(nodes::CONTROLLER_EPOCH, self.fence.version.get())?;
        Ok(writer)
    }

    async fn commit_batch(&self, batch: &Batch) -> Result<(), StoreError> {
        let (plan, deleted) = self.plan(batch);
        self.clear_ground(batch).await?;
        let mut writer = self.fenced_writer()?;
        let sequence = batch.after.version.sequence.to_string();
        writer.add_set_data(nodes::SEQUENCE, sequence.as_bytes(), None)?;
        let paths: Vec<_> = plan.put.keys().map(String::as_str).chain([nodes::SEQUENCE]).collect();
        let mut present = self.session.read_all(&paths).await?;
        // A backup holds sessions too, so a term can outlive a restore, with its fence standing.
        let stored: u64 =
            self.session.parse_number(nodes::SEQUENCE, present.pop().flatten().as_ref())?;
        if stored < batch.before.version.sequence {
            return Err(StoreError::Deposed);
        }
        for ((path, data), present) in plan.put.iter().zip(present) {
            match (data, present) {
                (Some(data), Some(_)) => writer.add_set_data(path, data, None)?,
                (Some(data), None) => {
                    writer.add_create(path, data, &self.session.persistent(path))?
                }
                (None, Some(node)) if node.stat.num_children == 0 => {
                    writer.add_delete(path, None)?
                }
                (None, _) => {}
            }
        }
        plan.create.iter().try_for_each(|(path, data)| {
            writer.add_create(path, data, &self.session.persistent(path))
        })?;
        plan.set.iter().try_for_each(|(path, data)| writer.add_set_data(path, data, None))?;
        plan.security.add_to(self.session, &mut writer).await?;
        self.tombstones.borrow_mut().extend(deleted);
        commit(writer).await
    }

    /// What the batch comes to in the end, and the names of the topics that it deletes.
    fn plan(&self, batch: &Batch) -> (Plan, Vec<String>) {
        let Batch { before, after, changes } = batch;
        let (mut plan, mut deleted) = (Plan::default(), Vec::new());
        let mut assignments = BTreeSet::new();
        let mut pages = before.balancing.pages.len();
        for change in changes {
            match change {
                Change::Broker { id, broker } => {
                    plan.put(format!("{}/{id}", nodes::BROKER_RECORDS), broker);
                }
                Change::Unregister { id } => {
                    plan.put.insert(format!("{}/{id}", nodes::BROKER_RECORDS), None);
                }
                Change::CreateTopic { id, .. } => {
                    assignments.insert(*id);
                    plan.put_settings(after, Resource::Topic(*id), Origin::Client);
                }
                Change::AddPartitions { topic, .. } => {
                    assignments.insert(*topic);
                }
                Change::DeleteTopic { id } => deleted.extend(plan.bury(before, *id)),
                Change::Partition { id, state } => {
                    if before.partition(*id).is_some_and(|old| !old.has_assignment_of(state)) {
                        assignments.insert(id.topic);
                    }
                    plan.put_state(batch, *id, self.fence.epoch());
                }
                Change::Overrides { resource, origin, .. } => {
                    plan.put_settings(after, *resource, *origin);
                }
                Change::ProducerIds { broker, first, next } => {
                    let block_start = first.to_string();
                    let block_end = (next.0 - 1).to_string();
                    let block =
                        ProducerIdsNode { version: 1, broker: *broker, block_start, block_end };
                    plan.put(nodes::PRODUCER_IDS.into(), &block);
                }
                Change::Balancing(change) => plan.put_balancing(&mut pages, change),
                Change::Security(change) => plan.security.plan(after, change),
                Change::Named(settings) => plan.put_named(settings),
                Change::Timeline(_) => plan.put(nodes::HISTORY.into(), &after.history),
            }
        }
        assignments.into_iter().for_each(|topic| plan.put_assignment(batch, topic));
        (plan, deleted)
    }

    /// An operator may have deleted one, and then every write into it would fail.
    async fn restore_folders(&self) -> Result<(), StoreError> {
        let paths = nodes::folders();
        let folders = paths.iter().zip(self.session.read_all(&paths).await?);
        for (path, _) in folders.filter(|(_, node)| node.is_none()) {
            let mut writer = self.fenced_writer()?;
            writer.add_create(path, &[], &self.session.persistent(path))?;
            commit(writer).await?;
        }
        Ok(())
    }

    /// Removes whatever stands where the batch creates a topic: a tombstone, or an operator's node.
    async fn clear_ground(&self, batch: &Batch) -> Result<(), StoreError> {
        let created = batch.changes.iter().filter_map(|change| match change {
            Change::CreateTopic { name, .. } => Some(nodes::topic(name)),
            _ => None,
        });
        let paths: Vec<_> = created.collect();
        for (path, node) in paths.iter().zip(self.session.read_all(&paths).await?) {
            if node.is_some() {
                self.delete_subtree(path).await?;
            }
        }
        Ok(())
    }

    /// What is left after a failure does no harm, and a later write or controller removes it.
    async fn sweep(&self) {
        let sweep_all = async {
            for name in std::iter::from_fn(|| self.first_tombstone()).take(TOPICS_PER_SWEEP) {
                let path = nodes::topic(&name);
                let [node] = self.session.read([&path]).await?;
                if self.session.parse(&path, node.as_ref()).is_ok_and(|it: TopicNode| it.deleted) {
                    self.delete_subtree(&path).await?;
                }
                self.tombstones.borrow_mut().remove(&name);
            }
            Ok::<_, StoreError>(())
        };
        if let Err(error) = sweep_all.await {
            warn!(%error, "the nodes of a deleted topic remain for now");
        }
    }

    fn first_tombstone(&self) -> Option<String> {
        self.tombstones.borrow().first().cloned()
    }

    async fn delete_subtree(&self, root: &str) -> Result<(), StoreError> {
        let (mut paths, mut level) = (Vec::new(), vec![root.to_owned()]);
        while !level.is_empty() {
            let children = self.session.descend(&level).await?;
            paths.append(&mut level);
            level = children;
        }
        paths.reverse();
        for chunk in paths.chunks(DELETES_PER_REQUEST) {
            let mut writer = self.fenced_writer()?;
            chunk.iter().try_for_each(|path| writer.add_delete(path, None))?;
            commit(writer).await?;
        }
        Ok(())
    }

    async fn try_raise_fence(&self) -> Result<(), StoreError> {
        let client = &self.session.client;
        loop {
            client.sync(nodes::CONTROLLER_EPOCH).await?;
            let (controller, _) = self.session.read_controller().await?;
            if controller.epoch != self.fence.epoch() {
                return Err(StoreError::Deposed);
            }
            let epoch = self.fence.epoch().to_string();
            match client
                .set_data(nodes::CONTROLLER_EPOCH, epoch.as_bytes(), Some(controller.version))
                .await
            {
                Ok(stat) => {
                    self.fence.version.set(stat.version);
                    return Ok(());
                }
                Err(Error::BadVersion) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Repeats an operation that may be repeated, for as long as the session lasts.
    async fn persist<T>(
        &self,
        operation: impl AsyncFn() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        loop {
            match operation().await {
                Err(StoreError::Interrupted { .. }) if !self.session.has_ended() => {
                    sleep(RETRY_DELAY).await
                }
                outcome => return outcome,
            }
        }
    }
}

impl Plan {
    fn put(&mut self, path: String, node: &impl serde::Serialize) {
        self.put.insert(path, Some(nodes::encode(node)));
    }

    /// `pages` counts those that the changes so far leave.
    fn put_balancing(&mut self, pages: &mut usize, change: &BalancingChange) {
        match change {
            BalancingChange::AddPage(page) => {
                self.put(nodes::page(*pages), &BalancerNode::of(page));
                *pages += 1;
            }
            BalancingChange::CutPages(kept) => {
                self.put.extend((*kept..*pages).map(|index| (nodes::page(index), None)));
                *pages = (*pages).min(*kept);
            }
            BalancingChange::Run(run) => {
                self.put(nodes::BALANCER_RUN.into(), &BalancerNode::of(run));
            }
            BalancingChange::Rounds(rounds) => {
                self.put(nodes::BALANCER_ROUNDS.into(), &BalancerNode::of(rounds));
            }
        }
    }

    fn put_assignment(&mut self, batch: &Batch, id: TopicId) {
        let Some(topic) = batch.after.topics.get(&id) else { return };
        let node = nodes::encode(&TopicNode::of(topic));
        if batch.before.topics.contains_key(&id) {
            self.set.insert(nodes::topic(&topic.name), node);
        } else {
            self.create.insert(nodes::topic(&topic.name), node);
            self.create.insert(nodes::partitions(&topic.name), Vec::new());
        }
    }

    fn put_state(&mut self, batch: &Batch, id: PartitionId, epoch: ControllerEpoch) {
        let Some(topic) = batch.after.topics.get(&id.topic) else { return };
        let Some(state) = topic.partition(id.index) else { return };
        let (path, node) = (nodes::state(&topic.name, id.index), StateNode::of(state, epoch));
        if batch.before.partition(id).is_some_and(|old| !old.is_unborn()) {
            self.set.insert(path, nodes::encode(&node));
        } else {
            self.create.insert(nodes::partition(&topic.name, id.index), Vec::new());
            self.create.insert(path, nodes::encode(&node));
        }
    }

    fn put_settings(&mut self, after: &Image, resource: Resource, origin: Origin) {
        let entity = match resource {
            Resource::Topic(id) => match after.topics.get(&id) {
                Some(topic) => ConfigEntity::Topic(topic.name.to_string()),
                None => return,
            },
            Resource::Broker(id) => ConfigEntity::Broker(id),
            Resource::DefaultBroker => ConfigEntity::DefaultBroker,
        };
        let node = ConfigNode::of(&after.overrides(resource).cloned().unwrap_or_default());
        self.put(nodes::accepted(&entity.path()), &node);
        if origin == Origin::Client {
            self.put(entity.path(), &node);
        }
    }

    fn put_named(&mut self, NamedSettings { kind, name, overrides }: &NamedSettings) {
        let node = (!overrides.is_empty()).then(|| nodes::encode(&ConfigNode::of(overrides)));
        self.put.insert(format!("{}/{}", nodes::named(*kind), escape(name)), node);
    }

    /// Returns the topic's name, unless it was created in the same batch and has no nodes.
    fn bury(&mut self, before: &Image, id: TopicId) -> Option<String> {
        let name = before.topics.get(&id)?.name.to_string();
        let settings = ConfigEntity::Topic(name.clone()).path();
        self.set.insert(nodes::topic(&name), nodes::encode(&TopicNode::tombstone(id)));
        self.put.insert(nodes::accepted(&settings), None);
        self.put.insert(settings, None);
        // An order that outlived the topic would delete the next one of that name.
        self.put.insert(format!("{}/{name}", nodes::DELETE_TOPICS), None);
        Some(name)
    }
}

/// Commits a writer from [`FencedTree::fenced_writer`].
async fn commit(mut writer: MultiWriter<'_>) -> Result<(), StoreError> {
    writer.commit().await.map(drop).map_err(fenced_failure)
}

pub(super) fn fenced_failure(error: MultiWriteError) -> StoreError {
    match error {
        MultiWriteError::OperationFailed { index: 0, .. } => StoreError::Deposed,
        error => Error::from(error).into(),
    }
}
