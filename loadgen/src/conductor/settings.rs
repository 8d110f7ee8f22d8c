//! What a result says about how it was made.

use std::collections::BTreeMap;

use super::{Job, Target};
use crate::input::records::Payload;
use crate::input::workload::{Rate, Workload};
use crate::results::machine::Machine;
use crate::results::merge::difference;
use crate::results::run::{FORMAT, Host, Run, Shape};

/// The result of a run that has measured nothing yet.
pub fn blank_run(job: &Job, workload: &Workload, target: &Target) -> Run {
    let mut settings = job.driver.clients.recorded.clone();
    settings.extend(
        describe(workload).into_iter().map(|(key, value)| (format!("workload.{key}"), value)),
    );
    let topic = job.driver.topic_config.iter();
    settings.extend(topic.map(|(key, value)| (format!("topic.{key}"), value.clone())));
    let replicas = job.replication_factor.map(|count| count.to_string());
    settings.extend(replicas.map(|count| ("workload.replicationFactor".into(), count)));
    Run {
        format: FORMAT,
        workload: workload.name.clone(),
        driver: job.driver.name.clone(),
        target: target.name(),
        label: job.label.clone(),
        varied: job.varied.0.clone(),
        shape: Shape {
            message_size: workload.mean_record_bytes().round() as u64,
            topics: workload.topics.len(),
            partitions_per_topic: workload
                .topics
                .iter()
                .map(|topic| topic.partitions.len())
                .max()
                .unwrap_or(0),
            producers_per_topic: workload.producers_per_topic,
            consumers_per_subscription: workload.consumers_per_subscription,
        },
        settings,
        flat_out: workload.rate == Rate::FlatOut,
        lateness_limit_us: workload.lateness_limit.as_micros() as u64,
        delivery_timeout_us: job.driver.clients.producer.delivery_timeout.as_micros() as u64,
        spike_limit_us: Some(workload.spike_limit.as_micros() as u64),
        hosts: vec![Host {
            part: job.part,
            machine: Machine::this(),
            cpus: job.cpus.generator.clone(),
            worker_load: Vec::new(),
        }],
        slot_seconds: 1.0,
        ..Run::default()
    }
}

/// Whether `run` is what this job makes of this target.
pub fn is_run_of(run: &Run, job: &Job, target: &Target) -> bool {
    // These two are settled only on the cluster.
    let is_settled = |key: &str| {
        key == "topic.min.insync.replicas"
            || (key == "workload.replicationFactor" && job.replication_factor.is_none())
    };
    let blank = blank_run(job, &job.workload, target);
    let place = |host: &Host| (host.cpus.clone(), host.machine.processor.clone());
    let is_launched_alike = match (target, &run.launched) {
        (Target::Launch(recipe), Some(cluster)) => {
            (&recipe.public_settings(), &recipe.build()) == (&cluster.settings, &cluster.build)
        }
        _ => true,
    };
    (&run.target, &run.label, &run.varied) == (&blank.target, &blank.label, &blank.varied)
        && difference(run, &blank, is_settled).is_none()
        && is_launched_alike
        && run.hosts.iter().map(place).eq(blank.hosts.iter().map(place))
}

fn describe(workload: &Workload) -> BTreeMap<&'static str, String> {
    let partitions = workload.topics.iter().flat_map(|topic| &topic.partitions);
    let layout = partitions
        .clone()
        .map(|one| format!("{:.6e}{:?}", one.weight, one.replicas))
        .collect::<String>();
    let sizes = workload
        .sizes
        .iter()
        .map(|(range, weight)| format!("{}-{} B × {weight}", range.start(), range.end()));
    let events = workload.events.iter().map(|event| match event.after {
        Some(delay) => format!("{} after {delay:?}", event.action),
        None => format!("{} at {:?}", event.action, event.at),
    });
    let rate = match workload.rate {
        Rate::Fixed(rate) => rate.to_string(),
        Rate::FlatOut => "flat out".into(),
        Rate::Search(search) => {
            format!(
                "the highest with {} p99 within {:?}",
                if search.end_to_end { "end-to-end" } else { "produce" },
                search.p99
            )
        }
    };
    let payload = match &workload.payload {
        Payload::File(bytes) => {
            format!("a file with checksum {:08x}", crc_fast::crc32_iscsi(bytes))
        }
        Payload::Random { ratio, pool } => {
            format!("{pool} payloads, random for {ratio} of their length")
        }
    };
    let weighted =
        format!("by weights with checksum {:08x}", crc_fast::crc32_iscsi(layout.as_bytes()));
    BTreeMap::from([
        ("topics", workload.topics.len().to_string()),
        ("partitions", partitions.count().to_string()),
        ("partitioning", if workload.weighted { weighted } else { "by the client".into() }),
        (
            "subscriptions",
            workload.topics.iter().map(|topic| topic.subscriptions).sum::<usize>().to_string(),
        ),
        ("producersPerTopic", workload.producers_per_topic.to_string()),
        ("consumerPerSubscription", workload.consumers_per_subscription.to_string()),
        ("consumerMode", workload.consumer_mode.name().into()),
        (
            "keys",
            workload.keys.map_or("none".into(), |keys| format!("{} {:?}", keys.count, keys.order)),
        ),
        ("sizes", sizes.collect::<Vec<_>>().join(", ")),
        ("payload", payload),
        ("producerRate", rate),
        ("arrivals", if workload.poisson { "poisson" } else { "even" }.into()),
        ("warmup", format!("{:?}", workload.warmup)),
        ("duration", format!("{:?}", workload.duration)),
        ("events", events.collect::<Vec<_>>().join("; ")),
    ])
}
