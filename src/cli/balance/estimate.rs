//! A snapshot of Apache Kafka, whose admin API has sizes but no rates.

use std::collections::BTreeMap;
use std::error::Error;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{DescribeLogDirsRequest, MetadataResponse, TopicName};
use kring_rules::balancer::{Broker, Partition, Snapshot};
use kring_wire::ids::BrokerId;

use super::admin::Admin;

/// The sample is cut into this many steps, and one in which a log shrinks is left out.
const STEPS: u32 = 5;

/// One replica's log over the sample.
#[derive(Default)]
struct Growth {
    last: Option<(Instant, u64)>,
    bytes: u64,
    elapsed: Duration,
}

type Logs = BTreeMap<(BrokerId, TopicName, i32), Growth>;

impl Growth {
    fn observe(&mut self, now: Instant, size: u64) {
        if let Some((then, former)) = self.last.replace((now, size))
            && size >= former
        {
            self.bytes += size - former;
            self.elapsed += now - then;
        }
    }

    fn rate(&self) -> Option<f64> {
        (!self.elapsed.is_zero()).then(|| self.bytes as f64 / self.elapsed.as_secs_f64())
    }
}

pub fn snapshot(admin: &mut Admin, sample: Duration) -> Result<Snapshot, Box<dyn Error>> {
    eprintln!(
        "This is not kring: ingress is an estimate from the growth of logs over {sample:?}, and \
         consumers' traffic is not known."
    );
    let mut brokers: Vec<_> = admin.metadata()?.brokers.iter().map(broker).collect();
    brokers.sort_by_key(|broker| broker.id);
    let mut logs = Logs::new();
    for step in 0..=STEPS {
        if step > 0 {
            sleep(sample / STEPS);
        }
        brokers.iter_mut().try_for_each(|broker| read_logs(admin, broker, &mut logs))?;
    }
    let partitions = partitions(&admin.metadata()?, &logs)?;
    for &id in partitions.iter().flat_map(|partition| &partition.replicas) {
        if let Err(place) = brokers.binary_search_by_key(&id, |broker| broker.id) {
            brokers.insert(place, Broker { id, down: true, ..Broker::default() });
        }
    }
    Ok(Snapshot { estimated: true, brokers, partitions })
}

fn broker(listed: &MetadataResponseBroker) -> Broker {
    let rack = listed.rack.as_ref().map(ToString::to_string);
    Broker { id: BrokerId(listed.node_id.0), rack, ..Broker::default() }
}

fn read_logs(
    admin: &mut Admin,
    broker: &mut Broker,
    logs: &mut Logs,
) -> Result<(), Box<dyn Error>> {
    let reply =
        admin.call_broker(broker.id, &DescribeLogDirsRequest::default().with_topics(None))?;
    if let Some(error) = ResponseError::try_from_code(reply.error_code) {
        return Err(format!("broker {} does not describe its logs: {error}", broker.id).into());
    }
    let (now, mut used_bytes) = (Instant::now(), 0_u64);
    for topic in reply.results.iter().flat_map(|directory| &directory.topics) {
        // A future log is a copy on its way to another directory.
        for log in topic.partitions.iter().filter(|log| !log.is_future_key) {
            let size = log.partition_size.max(0) as u64;
            used_bytes = used_bytes.saturating_add(size);
            let key = (broker.id, topic.name.clone(), log.partition_index);
            logs.entry(key).or_default().observe(now, size);
        }
    }
    // Directories of one size are taken to share a file system. Old brokers give no sizes.
    let known = reply.results.iter().filter(|it| it.total_bytes > 0 && it.usable_bytes >= 0);
    let free: BTreeMap<_, _> = known.map(|it| (it.total_bytes, it.usable_bytes as u64)).collect();
    let free_bytes = free.into_values().reduce(u64::saturating_add);
    broker.disk_bytes = free_bytes.map(|free| free.saturating_add(used_bytes).max(1));
    Ok(())
}

fn partitions(metadata: &MetadataResponse, logs: &Logs) -> Result<Vec<Partition>, String> {
    let mut partitions = Vec::new();
    for topic in &metadata.topics {
        let name = topic.name.clone().unwrap_or_default();
        if let Some(error) = ResponseError::try_from_code(topic.error_code) {
            return Err(format!("topic {:?} is not described: {error}", name.as_str()));
        }
        for listed in &topic.partitions {
            let log_on = |id: i32| logs.get(&(BrokerId(id), name.clone(), listed.partition_index));
            // A replica outside the ISR grows by catching up.
            let in_sync = listed.isr_nodes.iter().filter_map(|id| log_on(id.0));
            let rate = log_on(listed.leader_id.0).into_iter().chain(in_sync).find_map(Growth::rate);
            let sizes = listed.replica_nodes.iter().filter_map(|id| Some(log_on(id.0)?.last?.1));
            partitions.push(Partition {
                topic: name.to_string(),
                partition: listed.partition_index,
                replicas: listed.replica_nodes.iter().map(|id| BrokerId(id.0)).collect(),
                size_bytes: sizes.max().unwrap_or(0),
                bytes_in_per_sec: rate.unwrap_or(0.0),
                ..Partition::default()
            });
        }
    }
    partitions
        .sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_in_which_retention_shrinks_the_log_is_left_out() {
        let (start, mut growth) = (Instant::now(), Growth::default());
        assert_eq!(growth.rate(), None);
        for (second, size) in (0..).zip([500, 600, 700, 50, 150]) {
            growth.observe(start + Duration::from_secs(second), size);
        }
        assert_eq!(growth.rate(), Some(100.0));
    }
}
