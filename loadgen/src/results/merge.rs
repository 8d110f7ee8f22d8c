//! Adds up the parts of one run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::run::Run;

const INCOMPLETE: &str = "parts are missing:";

pub fn merge(parts: Vec<Run>) -> Result<Run> {
    let mut parts = parts.into_iter().map(label);
    let mut whole = parts.next().context("there is nothing to merge")?;
    for part in parts {
        add(&mut whole, part)?;
    }
    whole.hosts.sort_by_key(|host| host.part);
    let count = whole.hosts.first().map_or(0, |host| host.part.count);
    let mut missing: BTreeSet<usize> = (1..=count.min(10_000)).collect();
    for host in &whole.hosts {
        ensure!(host.part.count == count, "part {} is not one of {count}", host.part);
        ensure!(missing.remove(&host.part.index), "part {} is given twice", host.part);
    }
    whole.doubts.retain(|doubt| !doubt.starts_with(INCOMPLETE));
    if !missing.is_empty() {
        whole.doubts.push(format!("{INCOMPLETE} {missing:?} of {count}"));
    }
    Ok(whole)
}

/// The first setting in which two runs differ, other than those that `may_differ`.
pub fn difference(one: &Run, other: &Run, may_differ: impl Fn(&str) -> bool) -> Option<String> {
    let key = one
        .settings
        .keys()
        .chain(other.settings.keys())
        .find(|key| !may_differ(key) && one.settings.get(*key) != other.settings.get(*key))?;
    let [one, other] =
        [one, other].map(|run| run.settings.get(key).map_or("unset", String::as_str));
    Some(format!("{key} is {one} in one and {other} in another"))
}

fn label(mut run: Run) -> Run {
    if let [host] = run.hosts.as_slice() {
        let doubts = run.doubts.iter_mut().filter(|doubt| !doubt.starts_with(INCOMPLETE));
        doubts
            .chain(&mut run.failure)
            .for_each(|text| *text = format!("part {}: {text}", host.part));
    }
    run
}

fn add(whole: &mut Run, part: Run) -> Result<()> {
    if let Some(difference) = difference(whole, &part, |_| false) {
        bail!("these are not parts of one run: {difference}");
    }
    ensure!(
        whole.topic_prefix == part.topic_prefix && whole.slot_seconds == part.slot_seconds,
        "these are not parts of one run: they did not have the same --start-at"
    );
    whole.slots.resize_with(whole.slots.len().max(part.slots.len()), Default::default);
    whole.slots.iter_mut().zip(&part.slots).for_each(|(sum, slot)| sum.add(slot));
    whole.seconds = whole.seconds.max(part.seconds);
    whole.initial_backlog = whole.initial_backlog.saturating_add(part.initial_backlog);
    whole.deleted_records = whole.deleted_records.saturating_add(part.deleted_records);
    whole.hosts.extend(part.hosts);
    whole.observations.extend(part.observations);
    part.brokers.into_iter().for_each(|(id, broker)| _ = whole.brokers.entry(id).or_insert(broker));
    whole.failure = whole.failure.take().or(part.failure);
    whole.doubts.extend(part.doubts);
    whole.notes =
        whole.notes.drain(..).chain(part.notes).collect::<BTreeSet<_>>().into_iter().collect();
    for (trouble, count) in part.troubles {
        let sum = whole.troubles.entry(trouble).or_default();
        *sum = sum.saturating_add(count);
    }
    for (sum, ingress) in whole.ingress.iter_mut().flatten().zip(part.ingress.iter().flatten()) {
        ingress.0.iter().for_each(|(broker, rate)| *sum.0.entry(*broker).or_default() += rate);
    }
    for event in part.events {
        let Some(sum) = whole.events.iter_mut().find(|sum| sum.number == event.number) else {
            whole.events.push(event);
            continue;
        };
        (sum.start_s, sum.end_s) = (sum.start_s.min(event.start_s), sum.end_s.max(event.end_s));
        sum.bytes_moved = sum.bytes_moved.saturating_add(event.bytes_moved);
        sum.error = sum.error.take().or(event.error);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Part;
    use crate::results::machine::Machine;
    use crate::results::measured::Measured;
    use crate::results::measured::tests::run_of;
    use crate::results::run::Host;

    fn part(index: usize, latencies: &[u64]) -> Run {
        let host = Host {
            part: Part { index, count: 2 },
            machine: Machine::this(),
            cpus: vec![],
            worker_load: vec![],
        };
        Run { hosts: vec![host], ..run_of(latencies) }
    }

    #[test]
    fn histograms_are_added_and_not_averaged() {
        let measured = Measured::of(&merge(vec![part(2, &[0, 0]), part(1, &[0, 2])]).unwrap());
        let produce = measured.whole.produce_us.unwrap();
        assert_eq!(
            (measured.valid, measured.whole.acked, produce.p50, produce.p99),
            (true, 400, 0, 2000)
        );
    }

    #[test]
    fn a_part_that_is_missing_doubled_or_foreign_is_named() {
        assert_eq!(merge(vec![part(1, &[1])]).unwrap().doubts, ["parts are missing: {2} of 2"]);
        assert_eq!(
            merge(vec![part(1, &[1]), part(1, &[1])]).unwrap_err().to_string(),
            "part 1/2 is given twice"
        );
        let foreign = Run { topic_prefix: "other".into(), ..part(2, &[1]) };
        assert!(
            merge(vec![part(1, &[1]), foreign]).unwrap_err().to_string().contains("--start-at")
        );
    }
}
