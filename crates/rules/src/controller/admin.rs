//! Admin requests: each command is checked against the draft, and stands or falls by itself.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, MAX_PARTITIONS, TopicId};

use super::draft::Draft;
use crate::link::{Command, Outcome, Refusal, Reply, SettingsOf};
use crate::metadata::{Image, MAX_ASSIGNMENT_BYTES, assignment_bytes};

impl Draft<'_> {
    pub fn administer(&mut self, commands: Vec<Command>, validate_only: bool) -> Reply {
        let run_all = |draft: &mut Self| {
            let mut room = Room::new(&draft.image);
            let alters_settings = commands.iter().any(|command| {
                matches!(
                    command,
                    Command::AlterSettings { .. }
                        | Command::AdoptSettings { .. }
                        | Command::ReplaceSettings { .. }
                )
            });
            let outcomes = commands.into_iter().map(|command| draft.run(command, &mut room));
            let outcomes: Vec<_> = outcomes.collect();
            if alters_settings && !validate_only {
                draft.settle_all();
            }
            outcomes
        };
        let outcomes = if validate_only { self.rehearse(run_all) } else { run_all(self) };
        Reply::Admin { version: self.image.version, outcomes }
    }

    fn run(&mut self, command: Command, room: &mut Room) -> Outcome {
        match command {
            Command::CreateTopic(topic) => self.create_topic(topic, room),
            Command::DeleteTopic(key) => self.delete_topic(&key),
            Command::GrowTopic { name, count, assignments } => {
                self.grow_topic(&name, count, assignments, room)
            }
            Command::AlterSettings { of: SettingsOf::Named(kind, name), alterations } => {
                self.alter_named(kind, &name, alterations)
            }
            Command::ReplaceSettings { of: SettingsOf::Named(kind, name), overrides } => {
                self.replace_named(kind, &name, overrides)
            }
            Command::AlterSettings { of, alterations } => self.alter_settings(&of, alterations),
            Command::AdoptSettings { of, overrides } => self.adopt_settings(&of, overrides),
            Command::ReplaceSettings { of, overrides } => self.replace_settings(&of, overrides),
            Command::Unregister(broker) => self.unregister(broker),
            Command::CreateAcls { pattern, entries } => self.create_acls(pattern, entries),
            Command::AlterCredential { user, mechanism, credential } => {
                self.alter_credential(user, mechanism, credential)
            }
            Command::AlterQuotas { entity, alterations } => self.alter_quotas(entity, alterations),
            Command::Elect { topic, partition, election } => {
                self.elect(&topic, partition, election)
            }
            Command::Move { topic, partition, target, may_resize } => {
                let id = self.find_partition(&topic, partition)?;
                let outcome = match target {
                    Some(target) => self.start_move(id, target, may_resize, room),
                    None => self.cancel_move(id),
                };
                outcome.inspect(|_| self.leave_to_operator(id))
            }
        }
    }

    /// Checks the replicas that a user names for one partition.
    pub fn check_replicas(&self, replicas: &[BrokerId]) -> Result<(), Refusal> {
        let refuse = |fault: String| {
            let message = format!("The manual partition assignment includes {fault}.");
            Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message))
        };
        if replicas.is_empty() {
            return refuse("an empty replica list".into());
        }
        for (index, broker) in replicas.iter().enumerate() {
            if !self.image.brokers.contains_key(broker) {
                return refuse(format!("broker {broker}, but no such broker is registered"));
            }
            if replicas[..index].contains(broker) {
                return refuse(format!("the broker {broker} more than once"));
            }
        }
        Ok(())
    }
}

/// What is left under the limits, counted once for a request and not once for each command.
pub(super) struct Room {
    partitions: usize,
    assignment_bytes: BTreeMap<TopicId, usize>,
}

impl Room {
    pub fn new(image: &Image) -> Self {
        let partitions = image.topics.values().map(|topic| topic.partitions.len()).sum();
        Self { partitions, assignment_bytes: BTreeMap::new() }
    }

    /// Cheap, so that partitions that would be refused are not placed first.
    pub fn check(&self, partitions: usize) -> Result<(), Refusal> {
        if self.partitions + partitions > MAX_PARTITIONS {
            let message = format!("A cluster has at most {MAX_PARTITIONS} partitions.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }

    /// Accounts for new partitions, and for `bytes` more in their topic's assignment.
    pub fn take(
        &mut self,
        image: &Image,
        topic: TopicId,
        partitions: usize,
        bytes: usize,
    ) -> Result<(), Refusal> {
        self.check(partitions)?;
        let refuse = |message| Err(Refusal::new(ResponseError::PolicyViolation, message));
        let used = self.assignment_bytes.entry(topic).or_insert_with(|| {
            let stored = image.topics.get(&topic).into_iter().flat_map(|topic| &topic.partitions);
            stored.map(assignment_bytes).sum()
        });

        if *used + bytes > MAX_ASSIGNMENT_BYTES {
            return refuse(format!(
                "A topic's assignment takes at most {MAX_ASSIGNMENT_BYTES} bytes: \
                 use fewer replicas, or move fewer partitions at once."
            ));
        }
        self.partitions += partitions;
        *used += bytes;
        Ok(())
    }
}
