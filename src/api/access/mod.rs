//! How a handler learns what its caller may do.

mod refusals;
mod rules;

use kafka_protocol::ResponseError;
use kring_rules::metadata::Operation::{self, *};
use kring_rules::metadata::{CLUSTER_NAME, ResourceType};
pub(super) use refusals::{Refuse, message_of};
pub(super) use rules::{Rule, Ruled};

use super::{Context, resource};

/// In a reply's field of authorized operations.
pub(super) const OPERATIONS_NOT_ASKED_FOR: i32 = i32::MIN;

impl Context {
    /// Whether the caller has the right that this API's rule asks for on a resource that it names.
    #[inline]
    pub(super) fn check(&self, kind: ResourceType, name: &str) -> Result<(), ResponseError> {
        if self.is_waived() { Ok(()) } else { self.require(self.needed_on(kind), kind, name) }
    }

    /// The same for what a listing would show, so a no is not logged.
    pub(super) fn shows(&self, kind: ResourceType, name: &str) -> bool {
        self.is_waived() || self.may(self.needed_on(kind), kind, name)
    }

    /// The same for the owner of settings. An unknown kind is left for the handler to refuse.
    pub(super) fn check_settings(&self, kind: i8, name: &str) -> Result<(), ResponseError> {
        match kind {
            resource::TOPIC => self.check(ResourceType::Topic, name),
            resource::GROUP => self.check(ResourceType::Group, name),
            resource::BROKER | resource::BROKER_LOGGER | resource::CLIENT_METRICS => {
                self.check(ResourceType::Cluster, CLUSTER_NAME)
            }
            _ => Ok(()),
        }
    }

    /// Takes the topics that fail [`Self::check`] out of a request.
    pub(super) fn withhold<T>(&self, topics: &mut Vec<T>, name: fn(&T) -> &str) -> Vec<T> {
        topics.extract_if(.., |it| self.check(ResourceType::Topic, name(it)).is_err()).collect()
    }

    /// For a right beside those of the rule. A no is not logged.
    pub(super) fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        self.shard.allows(&self.access, operation, kind, name)
    }

    pub(super) fn require(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ResponseError> {
        self.shard.authorize(&self.access, operation, kind, name)
    }

    /// One bit for each operation that the resource has and the caller may do, by Kafka's numbers.
    pub(super) fn operations(&self, is_asked: bool, kind: ResourceType, name: &str) -> i32 {
        let operations: &[_] = match kind {
            _ if !is_asked => return OPERATIONS_NOT_ASKED_FOR,
            ResourceType::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            ResourceType::Cluster if self.may(Describe, kind, name) => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            _ => &[],
        };
        let allowed = operations.iter().filter(|&&operation| self.may(operation, kind, name));
        allowed.map(|operation| 1 << operation.code()).sum()
    }

    /// Whether no right of this API's rule is asked of the caller.
    #[inline]
    pub(super) fn is_waived(&self) -> bool {
        let has = |&operation: &Operation| self.may(operation, ResourceType::Cluster, CLUSTER_NAME);
        !self.access.is_restricted() || self.rule.unless.iter().any(has)
    }

    /// On a kind that the rule leaves out, only the right to do everything is enough.
    fn needed_on(&self, kind: ResourceType) -> Operation {
        self.rule.each.iter().find(|need| need.1 == kind).map_or(All, |need| need.0)
    }
}
