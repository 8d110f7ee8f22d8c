//! What a shard routes by: the metadata image, its settings resolved, and where partitions live.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_config::{Config, GroupConfig, GroupConfigs, TopicConfig};
use kring_rules::metadata::{Image, PartitionState, Topic};
use kring_runtime::hash::HashMap;
use kring_telemetry::Subscriptions;
use kring_wire::ids::{BrokerEpoch, ClusterId, PartitionId, TopicId};

const MAX_TOPIC_NAME_BYTES: usize = 249;

/// Immutable. Each shard has a clone, so that looking something up touches no shared counter.
#[derive(Clone)]
pub struct View {
    pub image: Arc<Image>,
    pub config: Arc<Config>,
    pub groups: Arc<GroupConfigs>,
    /// To clients' metrics.
    pub subscriptions: Arc<Subscriptions>,
    /// Absent until the first image.
    pub own_epoch: Option<BrokerEpoch>,
    pub topics: Arc<HashMap<TopicId, Arc<TopicView>>>,
    pub topics_by_name: Arc<HashMap<Arc<str>, Arc<TopicView>>>,
}

pub struct TopicView {
    pub topic: Arc<Topic>,
    pub config: TopicConfig,
    /// By partition index; `None` where this broker has no replica.
    pub locations: Vec<Option<Location>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub shard: usize,
    /// The place in `log.dirs` where it is made, or `None` if the replica is offline. After a
    /// move, only the partition knows where it is.
    pub directory: Option<usize>,
}

impl View {
    pub fn before_first_image(config: Arc<Config>, cluster: ClusterId) -> Self {
        let image = Arc::new(Image::empty(cluster));
        Self {
            image,
            groups: Arc::new(GroupConfigs::new(&config)),
            config,
            subscriptions: Arc::default(),
            own_epoch: None,
            topics: Arc::default(),
            topics_by_name: Arc::default(),
        }
    }

    /// The group's own settings, over the broker's. Any name has some.
    pub fn group_config(&self, group: &str) -> Arc<GroupConfig> {
        Arc::clone(self.groups.get(group))
    }

    /// The groups' settings for the view that follows this one.
    pub fn groups_under(&self, config: &Arc<Config>, image: &Image) -> Arc<GroupConfigs> {
        let overrides = &image.group_overrides;
        match Arc::ptr_eq(config, &self.config) && *overrides == self.image.group_overrides {
            true => Arc::clone(&self.groups),
            false => Arc::new(self.groups.updated(config, overrides)),
        }
    }

    /// The subscriptions for the view that follows this one.
    pub fn subscriptions_under(&self, image: &Image) -> Arc<Subscriptions> {
        match image.subscriptions == self.image.subscriptions {
            true => Arc::clone(&self.subscriptions),
            false => Arc::new(self.subscriptions.updated(&image.subscriptions)),
        }
    }

    pub fn topic(&self, id: TopicId) -> Result<&TopicView, ResponseError> {
        self.topics.get(&id).map(Arc::as_ref).ok_or(ResponseError::UnknownTopicId)
    }

    pub fn topic_named(&self, name: &str) -> Result<&TopicView, ResponseError> {
        // A request can have one huge name looked up for each of many partitions.
        let topic = (name.len() <= MAX_TOPIC_NAME_BYTES).then(|| self.topics_by_name.get(name));
        topic.flatten().map(Arc::as_ref).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
        let topic = self.topic_named(topic)?;
        topic.state(index).map(|_| PartitionId { topic: topic.topic.id, index })
    }

    pub fn location_of(&self, id: PartitionId) -> Result<Location, ResponseError> {
        self.topic(id.topic).or(Err(ResponseError::UnknownTopicOrPartition))?.location(id.index)
    }

    /// The partitions of `shard` for which something may differ from the `former` view.
    pub(super) fn changed_since(
        &self,
        former: &Self,
        shard: usize,
    ) -> impl Iterator<Item = PartitionId> {
        let affects_all = former.image.brokers != self.image.brokers
            || former.own_epoch != self.own_epoch
            || !Arc::ptr_eq(&former.config, &self.config);
        let topics = self.topics.iter().filter_map(move |(id, now)| {
            match former.topics.get(id).filter(|_| !affects_all) {
                Some(before) if Arc::ptr_eq(before, now) => None,
                before => {
                    Some((now, before.filter(|it| it.topic.overrides == now.topic.overrides)))
                }
            }
        });
        topics.flat_map(move |(now, before)| {
            let is_here =
                move |&place: &usize| now.locations[place].is_some_and(|it| it.shard == shard);
            let differs = move |&place: &usize| before.is_none_or(|it| !it.agrees_with(now, place));
            let places = (0..now.locations.len()).filter(is_here).filter(differs);
            places.map(|place| PartitionId { topic: now.topic.id, index: place as i32 })
        })
    }

    /// Whether the controller has processed this process's registration, and not a former one's.
    pub(super) fn is_registered(&self) -> bool {
        let registered = self.image.brokers.get(&self.config.node_id).map(|broker| broker.epoch);
        registered.is_some() && registered == self.own_epoch
    }
}

impl TopicView {
    /// A move's pace is kept outside its partition's state.
    fn agrees_with(&self, other: &Self, place: usize) -> bool {
        self.locations.get(place) == other.locations.get(place)
            && self.topic.partitions.get(place) == other.topic.partitions.get(place)
            && !other.topic.partitions[place].is_moving()
    }

    pub fn state(&self, index: i32) -> Result<&PartitionState, ResponseError> {
        self.topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn location(&self, index: i32) -> Result<Location, ResponseError> {
        self.state(index)?;
        let location = self.locations[index as usize].ok_or(ResponseError::NotLeaderOrFollower)?;
        location.directory.map(|_| location).ok_or(ResponseError::KafkaStorageError)
    }
}
