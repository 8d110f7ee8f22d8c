//! How far the stored plan has come, and what holds it up.

use kring_wire::ids::BrokerId;

use super::loads::Loads;
use crate::balancer::status::Progress;
use crate::balancer::steps::{PartitionName, check_catches_up};
use crate::metadata::{Image, PartitionState, Run, Step};

pub(super) fn progress(run: &Run, image: &Image, loads: &Loads) -> Progress {
    let mut progress = Progress {
        id: run.id,
        steps: run.steps,
        done: run.done,
        skipped: run.skipped,
        bytes: run.bytes,
        copied_bytes: run.done_bytes,
        bytes_per_sec: run.bytes_per_sec,
        ceiling_bytes_per_sec: run.ceiling_bytes_per_sec,
        end: run.end,
        ..Progress::default()
    };
    for step in &run.active {
        let id = step.partition;
        let Some((topic, state)) = image.topics.get(&id.topic).zip(image.partition(id)) else {
            continue;
        };
        let copied = step.receivers().filter(|broker| state.replicas.contains(broker));
        let copied =
            copied.map(|broker| loads.size_bytes(id, broker).unwrap_or(0).min(step.size_bytes));
        progress.copied_bytes = copied.fold(progress.copied_bytes, u64::saturating_add);

        let name = PartitionName { topic: topic.name.to_string(), index: id.index };
        let step =
            Step { bytes_in_per_sec: loads.ingress(id) as u64, ..step.clone().known_as(name) };
        if let Some(obstacle) = obstacle(image, state) {
            progress.stalls.push(format!("{} {obstacle}", step.partition));
        } else if let Err(unfit) = check_catches_up(&step, run.ceiling_bytes_per_sec) {
            progress.stalls.push(unfit.to_string());
        }
        progress.active.push(step);
    }
    progress
}

fn obstacle(image: &Image, state: &PartitionState) -> Option<String> {
    let lagging = |brokers: &[BrokerId]| -> Vec<_> {
        brokers.iter().copied().filter(|id| !state.isr.contains(id)).collect()
    };
    let awaited = match lagging(&state.adding) {
        _ if state.leader.is_none() => state.replicas.clone(),
        copying if !copying.is_empty() => copying,
        // Too few of those that stay are in sync for the others to be removed.
        _ if state.is_moving() => {
            lagging(&state.replicas[..state.replicas.len() - state.removing.len()])
        }
        _ => lagging(state.replicas.get(..1)?),
    };
    awaited.into_iter().find_map(|broker| match image.is_active(broker) {
        false => Some(format!("waits for broker {broker}, which is down")),
        true if state.offline.contains(&broker) => {
            Some(format!("waits for broker {broker}, whose log has failed"))
        }
        true => None,
    })
}
