//! Creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, PartitionId, TopicId};
use tracing::debug;

use super::admin::Room;
use super::draft::Draft;
use super::placement::{Preferences, ReplicaPlacer};
use super::settings::{check_topic_settings, warn_of_ineffective};
use crate::link::{NewTopic, Outcome, Refusal, TopicKey, TopicSummary};
use crate::metadata::{Change, PartitionState, Topic, assignment_bytes, check_topic_name};

const MAX_TOPIC_PARTITIONS: usize = 20_000;

type Assignments = Vec<Vec<BrokerId>>;

impl Draft<'_> {
    pub fn create_topic(&mut self, new: NewTopic, room: &mut Room) -> Outcome {
        if let Some(created) = self.image.topics.get(&new.id) {
            return Ok(Some(summarize(created)));
        }
        check_name(&new.name)?;
        self.check_name_is_free(&new.name)?;
        check_topic_settings(self.config, &new.overrides)?;
        let replicas = match new.assignments[..] {
            [] => self.place_new_topic(&new, room)?,
            _ => self.take_manual_assignment(&new)?,
        };
        room.take(&self.image, new.id, replicas.len(), bytes_of(&replicas))?;

        let NewTopic { id, name, overrides, .. } = new;
        warn_of_ineffective(None, &overrides, kring_config::ineffective_topic_override);
        debug!(topic = name, %id, partitions = replicas.len(), "creating a topic");
        self.push(Change::CreateTopic { id, name: name.into(), overrides, replicas });
        self.give_first_states(id, 0);
        Ok(self.image.topics.get(&id).map(|topic| summarize(topic)))
    }

    pub fn delete_topic(&mut self, key: &TopicKey) -> Outcome {
        if !self.config.delete_topic_enable {
            let message = "Topic deletion is disabled.";
            return Err(Refusal::new(ResponseError::TopicDeletionDisabled, message));
        }
        let topic = match key {
            TopicKey::Name(name) => self.image.topic_named(name).ok_or_else(unknown_topic)?,
            TopicKey::Id(id) => self.image.topics.get(id).ok_or_else(|| {
                let message = "This server does not host this topic ID.";
                Refusal::new(ResponseError::UnknownTopicId, message)
            })?,
        };
        // Nothing waits for the replicas: each deletes its log when it sees an image without it.
        let summary = summarize(topic);
        self.push(Change::DeleteTopic { id: summary.id });
        Ok(Some(summary))
    }

    pub fn grow_topic(
        &mut self,
        name: &str,
        count: i32,
        assignments: Option<Assignments>,
        room: &mut Room,
    ) -> Outcome {
        let topic = summarize(self.image.topic_named(name).ok_or_else(unknown_topic)?);
        let present = topic.partitions;
        if count <= present {
            let message = match count == present {
                true => format!("Topic already has {present} partition(s)."),
                false => format!(
                    "The topic {name} currently has {present} partition(s); \
                     {count} would not be an increase."
                ),
            };
            return Err(Refusal::new(ResponseError::InvalidPartitions, message));
        }
        let (present, count) = (present as usize, count as usize);
        check_partition_count(count)?;
        room.check(count - present)?;
        let factor = topic.replication_factor as usize;
        let replicas = match assignments {
            None => self.place(topic.id, factor, present..count)?,
            Some(assignments) if assignments.len() != count - present => {
                return Err(bad_assignment(format!(
                    "Attempted to add {} additional partition(s), \
                     but only {} assignment(s) were specified.",
                    count - present,
                    assignments.len()
                )));
            }
            Some(assignments) => self.check_assignments(assignments, present, factor)?,
        };
        room.take(&self.image, topic.id, replicas.len(), bytes_of(&replicas))?;
        self.push(Change::AddPartitions { topic: topic.id, replicas });
        self.give_first_states(topic.id, topic.partitions);
        Ok(None)
    }

    fn give_first_states(&mut self, topic: TopicId, first: i32) {
        for index in first.. {
            if self.edit(PartitionId { topic, index }, |_| {}).is_none() {
                break;
            }
        }
    }

    /// Metric names turn dots into underscores, so two names may not differ in those alone.
    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        if self.image.topic_ids.contains_key(name) {
            let message = format!("Topic '{name}' already exists.");
            return Err(Refusal::new(ResponseError::TopicAlreadyExists, message));
        }
        match self.colliding_name(name) {
            Some(other) => Err(Refusal::new(
                ResponseError::InvalidTopicException,
                format!("Topic '{name}' collides with existing topic: {other}"),
            )),
            None => Ok(()),
        }
    }

    /// Tries both characters at each dot or underscore, following only prefixes that some name has.
    fn colliding_name(&self, name: &str) -> Option<String> {
        let names = &self.image.topic_ids;
        let is_prefix = |prefix: &String| {
            let mut later =
                names.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
            later.next().is_some_and(|(other, _)| other.starts_with(prefix.as_str()))
        };
        let mut parts = name.split(['.', '_']);
        let first = vec![parts.next()?.to_owned()];
        let spellings = parts.fold(first, |prefixes, part| {
            let longer =
                prefixes.iter().flat_map(|it| [format!("{it}.{part}"), format!("{it}_{part}")]);
            longer.filter(is_prefix).collect()
        });
        spellings.into_iter().find(|other| names.contains_key(other.as_str()))
    }

    fn place_new_topic(&mut self, new: &NewTopic, room: &Room) -> Result<Assignments, Refusal> {
        let factor = match new.replication_factor {
            -1 => self.config.default_replication_factor as usize,
            factor @ 1.. => factor as usize,
            _ => {
                let message =
                    "Replication factor must be larger than 0, or -1 to use the default value.";
                return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
            }
        };
        let count = match new.partitions {
            -1 => self.config.num_partitions as usize,
            count @ 1.. => count as usize,
            _ => {
                let message = "Number of partitions was set to an invalid non-positive value.";
                return Err(Refusal::new(ResponseError::InvalidPartitions, message));
            }
        };
        check_partition_count(count)?;
        room.check(count)?;
        self.place(new.id, factor, 0..count)
    }

    fn place(
        &mut self,
        topic: TopicId,
        factor: usize,
        partitions: Range<usize>,
    ) -> Result<Assignments, Refusal> {
        let Preferences { drained, weights } = &mut self.preferences;
        Ok(ReplicaPlacer::new(&self.image, topic, factor, drained)?
            .assign(partitions, weights.as_mut()))
    }

    fn take_manual_assignment(&self, new: &NewTopic) -> Result<Assignments, Refusal> {
        let counts = [
            ("replication factor", new.replication_factor.into()),
            ("numPartitions", new.partitions),
        ];
        if let Some((count, _)) = counts.iter().find(|(_, value)| *value != -1) {
            let message = format!(
                "A manual partition assignment was specified, but {count} was not set to -1."
            );
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        check_partition_count(new.assignments.len())?;
        let mut by_index = BTreeMap::new();
        for (index, replicas) in &new.assignments {
            if by_index.insert(*index, replicas.clone()).is_some() {
                return Err(bad_assignment(format!(
                    "Found multiple manual partition assignments for partition {index}"
                )));
            }
        }
        if by_index.keys().zip(0..).any(|(index, expected)| *index != expected) {
            let message = "partitions should be a consecutive 0-based integer sequence";
            return Err(bad_assignment(message.into()));
        }
        let factor = new.assignments.first().map_or(0, |(_, replicas)| replicas.len());
        self.check_assignments(by_index.into_values().collect(), 0, factor)
    }

    fn check_assignments(
        &self,
        assignments: Assignments,
        first_index: usize,
        factor: usize,
    ) -> Result<Assignments, Refusal> {
        for (index, replicas) in (first_index..).zip(&assignments) {
            self.check_replicas(replicas)?;
            self.check_uncordoned(replicas.iter().copied())?;
            if replicas.len() != factor {
                return Err(bad_assignment(format!(
                    "The manual partition assignment includes a partition with {} replica(s), but \
                     this is not consistent with previous partitions, which have {factor} \
                     replica(s).",
                    replicas.len()
                )));
            }
            if !replicas.iter().any(|broker| self.image.is_active(*broker)) {
                return Err(bad_assignment(format!(
                    "All brokers specified in the manual partition assignment for partition \
                     {index} are fenced or in controlled shutdown."
                )));
            }
        }
        Ok(assignments)
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    if name == "__cluster_metadata" {
        let message = format!("Creation of internal topic {name} is prohibited.");
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    check_topic_name(name)
        .map_err(|message| Refusal::new(ResponseError::InvalidTopicException, message))
}

fn check_partition_count(count: usize) -> Result<(), Refusal> {
    if count > MAX_TOPIC_PARTITIONS {
        let message = format!("A topic has at most {MAX_TOPIC_PARTITIONS} partitions.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    Ok(())
}

fn summarize(topic: &Topic) -> TopicSummary {
    let factor = topic.partitions.first().map(|first| first.replicas.len() - first.removing.len());
    TopicSummary {
        id: topic.id,
        name: topic.name.clone(),
        partitions: topic.partitions.len() as i32,
        replication_factor: factor.unwrap_or(0) as i16,
    }
}

fn bytes_of(assignments: &Assignments) -> usize {
    let states = assignments.iter().cloned().map(PartitionState::unborn);
    states.map(|state| assignment_bytes(&state)).sum()
}

fn unknown_topic() -> Refusal {
    let message = "This server does not host this topic-partition.";
    Refusal::new(ResponseError::UnknownTopicOrPartition, message)
}

fn bad_assignment(message: String) -> Refusal {
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}
