//! The `log_dirs` of a plan. Each broker moves its own replicas between its directories, and makes
//! a new replica where it was asked to beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest, TopicName};
use kring_rules::balancer::Plan;
use kring_rules::balancer::steps::PartitionName;
use kring_rules::metadata::Step;
use kring_wire::ids::BrokerId;

use super::Fallible;
use super::admin::{Admin, check};

const POLL_PERIOD: Duration = Duration::from_millis(250);
/// A broker that has shown no copy for this long has given its moves up.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The directory that each replica is to be in, by broker.
#[derive(Default)]
pub struct Destinations(BTreeMap<BrokerId, BTreeMap<PartitionName, String>>);

impl Destinations {
    /// Those of the replicas that are on their brokers already, and those of the new ones. `steps`
    /// are the plan's.
    pub fn of(plan: &Plan, steps: &[Step<PartitionName>]) -> (Self, Self) {
        let (mut staying, mut new) = (Self::default(), Self::default());
        for (planned, step) in plan.moves.iter().zip(steps) {
            for (broker, path) in planned.directories() {
                let kind = if step.from.contains(&broker) { &mut staying } else { &mut new };
                kind.0.entry(broker).or_default().insert(step.partition.clone(), path.clone());
            }
        }
        (staying, new)
    }

    pub fn replicas(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// Changes nothing.
    pub fn check(&self, admin: &mut Admin) -> Fallible<()> {
        for (&broker, wanted) in &self.0 {
            let directories = describe(admin, broker)?;
            let online = directories.iter().filter(|it| it.error_code == 0);
            let online: Vec<_> = online.map(|it| it.log_dir.as_str()).collect();
            if let Some((name, path)) = wanted.iter().find(|it| !online.contains(&it.1.as_str())) {
                let fault = format!("the usable log directories of broker {broker} are {online:?}");
                return Err(format!("the plan puts {name} in {path:?}, but {fault}").into());
            }
        }
        Ok(())
    }

    /// Tells the brokers, and does not wait.
    pub fn request(&mut self, admin: &mut Admin) -> Fallible<()> {
        self.drop_reached(admin)?;
        self.0.iter().try_for_each(|(&broker, wanted)| alter(admin, broker, wanted))
    }

    /// Forgets the replicas that their brokers do not have, as after a move that was skipped.
    pub fn drop_absent(&mut self, admin: &mut Admin) -> Fallible<()> {
        for (&broker, wanted) in &mut self.0 {
            let directories = describe(admin, broker)?;
            let present: BTreeSet<_> = logs(&directories).map(|(name, ..)| name).collect();
            wanted.retain(|name, _| present.contains(name));
        }
        Ok(())
    }

    /// Returns once every replica is in its directory.
    pub fn reach(mut self, admin: &mut Admin) -> Fallible<()> {
        self.request(admin)?;
        let mut copying_at = Instant::now();
        loop {
            if self.drop_reached(admin)? {
                copying_at = Instant::now();
            }
            let first = self.0.iter().find_map(|(id, left)| Some((id, left.first_key_value()?)));
            let Some((broker, (name, path))) = first else { return Ok(()) };
            if copying_at.elapsed() > TIMEOUT {
                let fault = format!("broker {broker} has not moved {name} to {path:?}");
                return Err(format!("{fault}, and is not copying it; see its log").into());
            }
            thread::sleep(POLL_PERIOD);
        }
    }

    /// Says whether any of the others is being copied to its directory.
    fn drop_reached(&mut self, admin: &mut Admin) -> Fallible<bool> {
        let mut is_copying = false;
        for (&broker, wanted) in &mut self.0 {
            let directories = describe(admin, broker)?;
            let (mut reached, mut moving) = (BTreeSet::new(), BTreeSet::new());
            for (name, path, is_future) in logs(&directories) {
                let is_wanted = wanted.get(&name).is_some_and(|wanted| wanted == path);
                is_copying |= is_future && is_wanted;
                if is_future {
                    moving.insert(name);
                } else if is_wanted {
                    reached.insert(name);
                }
            }
            wanted.retain(|name, _| !reached.contains(name) || moving.contains(name));
        }
        self.0.retain(|_, wanted| !wanted.is_empty());
        Ok(is_copying)
    }
}

fn describe(admin: &mut Admin, broker: BrokerId) -> Fallible<Vec<DescribeLogDirsResult>> {
    let reply = admin.call_broker(broker, &DescribeLogDirsRequest::default().with_topics(None))?;
    check(&format!("describe the logs of broker {broker}"), reply.error_code, &None)?;
    Ok(reply.results)
}

/// Each log, its directory, and whether it is a copy on its way there.
fn logs(all: &[DescribeLogDirsResult]) -> impl Iterator<Item = (PartitionName, &str, bool)> {
    let topics = all.iter().flat_map(|it| it.topics.iter().map(|topic| (&it.log_dir, topic)));
    topics.flat_map(|(path, topic)| {
        topic.partitions.iter().map(|log| {
            let name = PartitionName { topic: topic.name.to_string(), index: log.partition_index };
            (name, path.as_str(), log.is_future_key)
        })
    })
}

fn alter(
    admin: &mut Admin,
    broker: BrokerId,
    wanted: &BTreeMap<PartitionName, String>,
) -> Fallible<()> {
    let mut grouped = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (name, path) in wanted {
        grouped.entry(path).or_default().entry(&name.topic).or_default().push(name.index);
    }
    let directories = grouped.into_iter().map(|(path, topics)| {
        let topics = topics.into_iter().map(|(topic, indexes)| {
            let topic = TopicName(topic.clone().into());
            AlterReplicaLogDirTopic::default().with_name(topic).with_partitions(indexes)
        });
        AlterReplicaLogDir::default().with_path(path.clone().into()).with_topics(topics.collect())
    });
    let request = AlterReplicaLogDirsRequest::default().with_dirs(directories.collect());
    for topic in admin.call_broker(broker, &request)?.results {
        // A broker refuses a replica that it does not have yet, but notes the directory.
        let is_noted = |code| code == ResponseError::ReplicaNotAvailable.code();
        for answer in topic.partitions.iter().filter(|it| !is_noted(it.error_code)) {
            let (topic, index) = (topic.topic_name.escape_debug(), answer.partition_index);
            let what = format!("put {topic}-{index} in its directory on broker {broker}");
            check(&what, answer.error_code, &None)?;
        }
    }
    Ok(())
}
