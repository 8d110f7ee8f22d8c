//! The tables and sentences about one run, for the terminal and the page alike.

use std::collections::BTreeSet;
use std::fmt;

use crate::results::Outcome;
use crate::results::measured::{
    EventFigures, Figures, Percentiles, ShareFigures, TransactionFigures,
};
use crate::results::run::{LaunchedCluster, ProcessUsage, Run, SearchStep};
use crate::units;

/// The first row is the heading. The first column is text, and the others are figures.
pub struct Table(pub Vec<Vec<String>>);

impl Table {
    pub fn new(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self(
            [heading.iter().map(|cell| (*cell).to_owned()).collect()]
                .into_iter()
                .chain(rows)
                .collect(),
        )
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = |column: usize| {
            self.0.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100)
        };
        for row in &self.0 {
            write!(out, "{:1$}", row[0], width(0))?;
            (1..row.len())
                .try_for_each(|column| write!(out, "  {:>1$}", row[column], width(column)))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

fn time(micros: u64) -> String {
    units::micros(micros as f64)
}

/// What it ran on, and its label.
pub fn subject(run: &Run) -> String {
    run.label.as_ref().map_or(run.target.clone(), |label| format!("{label} ({})", run.target))
}

pub fn name(run: &Run) -> String {
    match &run.label {
        Some(label) => format!("{label}: {} on {}", run.workload, run.target),
        None => format!("{} on {}", run.workload, run.target),
    }
}

pub fn title(run: &Run) -> String {
    run.varied.iter().fold(name(run), |title, (key, value)| format!("{title}, {key}={value}"))
}

pub fn tables(Outcome { measured, run }: &Outcome) -> Vec<Table> {
    let phases = measured
        .phases
        .iter()
        .filter(|phase| measured.phases.len() > 1 && phase.figures.seconds > 0.0);
    let phases = phases
        .map(|phase| (phase.name.as_str(), &phase.figures))
        .chain([("whole run", &measured.whole)]);
    let processes = run.launched.iter().flat_map(|cluster| &cluster.processes);
    let mut tables = vec![
        Table::new(
            &["search step", "acked/s", "produce p99", "end-to-end p99", "held"],
            run.search.iter().map(step_row),
        ),
        Table::new(
            &[
                "",
                "time",
                "acked/s",
                "produce p50",
                "p99",
                "p99.9",
                "max",
                "end-to-end p50",
                "p99",
                "p99.9",
                "max",
            ],
            phases.map(phase_row),
        ),
        Table::new(
            &["event", "at", "took", "moved", "longest ack gap", "produce p99"],
            measured.events.iter().map(event_row),
        ),
        Table::new(
            &["process", "on CPUs", "CPU", "peak memory"],
            processes.map(|usage| process_row(usage, run.seconds)),
        ),
        ingress_table(run),
    ];
    tables.retain(|table| table.0.len() > 1);
    tables
}

fn ingress_table(run: &Run) -> Table {
    let Some(phases) = &run.ingress else { return Table(Vec::new()) };
    let brokers: BTreeSet<i32> = phases.iter().flat_map(|phase| phase.0.keys().copied()).collect();
    let row = |first: &str, cells: Vec<String>, last: String| {
        [vec![first.into()], cells, vec![last]].concat()
    };
    let names = brokers.iter().map(|broker| format!("broker {broker}")).collect();
    let mut rows = vec![row("ingress", names, "imbalance".into())];
    for (name, ingress) in ["before", "after"].into_iter().zip(phases) {
        let rate =
            |broker| ingress.0.get(broker).map_or("-".into(), |rate| units::bytes(*rate) + "/s");
        let imbalance = format!("{:.1}%", 100.0 * ingress.imbalance());
        rows.push(row(name, brokers.iter().map(rate).collect(), imbalance));
    }
    Table(rows)
}

fn step_row(step: &SearchStep) -> Vec<String> {
    let held = if step.missed.is_none() { "yes" } else { "no" };
    let rates = [step.offered_per_sec, step.achieved_per_sec].map(|rate| format!("{rate:.0}"));
    rates
        .into_iter()
        .chain([time(step.produce_us.p99), time(step.end_to_end_us.p99), held.into()])
        .collect()
}

fn phase_row((name, figures): (&str, &Figures)) -> Vec<String> {
    let cells = |all: Option<Percentiles>| match all.filter(|all| all.max > 0) {
        Some(all) => [all.p50, all.p99, all.p999, all.max].map(time),
        None => ["-"; 4].map(Into::into),
    };
    let start = [
        name.to_owned(),
        format!("{:.1} s", figures.seconds),
        format!("{:.0}", figures.achieved_per_sec),
    ];
    start.into_iter().chain(cells(figures.produce_us)).chain(cells(figures.end_to_end_us)).collect()
}

fn event_row(event: &EventFigures) -> Vec<String> {
    vec![
        event.name.clone(),
        format!("{:.1} s", event.at_s),
        format!("{:.1} s", event.duration_s),
        units::bytes(event.bytes_moved as f64),
        time(event.figures.longest_ack_gap_us),
        event.figures.produce_us.map_or("-".into(), |all| time(all.p99)),
    ]
}

fn process_row(usage: &ProcessUsage, seconds: f64) -> Vec<String> {
    let load = format!("{:.0}%", 100.0 * usage.cpu_seconds / seconds.max(0.001));
    vec![
        usage.name.clone(),
        cpu_list(&usage.cpus),
        load,
        units::bytes(usage.peak_memory_bytes as f64),
    ]
}

pub fn cpu_list(cpus: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|one, next| next.wrapping_sub(*one) == 1).map(run).collect::<Vec<_>>().join(",")
}

pub fn remarks(Outcome { measured, run }: &Outcome) -> Vec<String> {
    let Figures {
        acked, failed, unsent, delivered, lost, duplicated, reordered, redelivered, ..
    } = measured.whole;
    let lateness = measured.whole.schedule_lateness_us.map_or(String::new(), |it| {
        format!("late by {} at p50 and {} at p99; ", time(it.p50), time(it.p99))
    });
    let mut remarks = vec![
        format!("Records: {acked} acked, {failed} failed, {unsent} unsent."),
        format!(
            "Deliveries: {delivered} verified, {lost} lost, {duplicated} duplicated, {reordered} \
             reordered, {redelivered} redelivered."
        ),
        format!(
            "Generator: {lateness}its busiest worker used {:.0}% of a CPU.",
            measured.generator_cpu * 100.0
        ),
    ];
    remarks.extend(measured.whole.share.map(share_groups));
    remarks.extend(measured.whole.transactions.map(transactions));
    remarks.extend(versions(run));
    if run.flat_out {
        remarks.push(flat_out(run, measured.whole.achieved_per_sec));
    }
    if let Some(cluster) = &run.launched {
        let shared = if cluster.shared_cpus.is_empty() {
            "none".into()
        } else {
            cpu_list(&cluster.shared_cpus)
        };
        remarks.push(format!(
            "Cluster: data on {}; CPUs shared with the generator: {shared}.",
            cluster.file_system
        ));
        remarks.extend(cost(cluster, &measured.whole));
        remarks.extend(compiling(cluster));
    }
    remarks.extend(run.notes.iter().map(|note| format!("Note: {note}.")));
    remarks.extend(run.troubles.iter().map(|(error, count)| format!("Survived {count} × {error}")));
    remarks
}

fn share_groups(ShareFigures { accepted, delivered_after_acceptance }: ShareFigures) -> String {
    format!(
        "Share groups: {accepted} acceptances confirmed, {delivered_after_acceptance} delivered \
         again after that."
    )
}

fn transactions(figures: TransactionFigures) -> String {
    let TransactionFigures { committed, aborted, failed, commit_us, aborted_records, .. } = figures;
    let times = match committed {
        0 => String::new(),
        _ => format!(", in {} at p50 and {} at p99", time(commit_us.p50), time(commit_us.p99)),
    };
    format!(
        "Transactions: {committed} committed{times}; {aborted} aborted with {aborted_records} \
         records; {failed} failed."
    )
}

fn versions(run: &Run) -> Option<String> {
    let known: BTreeSet<&str> =
        run.brokers.values().filter_map(|it| it.version.as_deref()).collect();
    (!known.is_empty()).then(|| format!("Brokers: {}.", Vec::from_iter(known).join(", ")))
}

fn flat_out(run: &Run, rate: f64) -> String {
    let limit = if run.is_generator_busy() {
        ", which is all that the generator can send; give it more with --cpus"
    } else {
        ""
    };
    format!(
        "Flat out: {rate:.0} records and {} a second{limit}. No record had a due time to count latency from.",
        units::bytes(rate * run.shape.message_size as f64)
    )
}

fn cost(cluster: &LaunchedCluster, figures: &Figures) -> Option<String> {
    let used: f64 = cluster.processes.iter().map(|usage| usage.cpu_seconds).sum();
    let each = |seconds: f64, rate: f64| units::micros(1e6 * seconds / figures.seconds / rate);
    let (records, requests) = (figures.achieved_per_sec, figures.produce_requests_per_sec);
    (records > 0.0 && requests > 0.0).then(|| {
        format!(
            "CPU: the cluster used {} a record and {} a produce request; the whole machine, {} a record.",
            each(used, records), each(used, requests), each(cluster.machine_cpu_seconds, records)
        )
    })
}

fn compiling(cluster: &LaunchedCluster) -> Option<String> {
    let sum = |part: fn(&ProcessUsage) -> f64| cluster.processes.iter().map(part).sum::<f64>();
    let share = sum(|usage| usage.compiler_cpu_seconds) / sum(|usage| usage.cpu_seconds);
    (share >= 0.01).then(|| format!("JIT compilers: {:.0}% of the cluster's CPU.", 100.0 * share))
}

/// What is wrong with the run, if anything.
pub fn alarms(Outcome { measured, .. }: &Outcome) -> Vec<String> {
    let broken = measured.whole.fault().map(|fault| format!("FAILED: {fault}"));
    broken
        .into_iter()
        .chain(measured.invalid_reasons.iter().map(|reason| format!("NOT VALID: {reason}")))
        .collect()
}

pub fn text(outcome: &Outcome) -> String {
    let tables = tables(outcome).iter().map(|table| format!("{table}\n")).collect::<String>();
    let spikes = outcome.measured.spikes.iter();
    let spikes =
        spikes.map(|it| format!("Spike at {:.1} s: {}.", it.at_s, it.explanation)).collect();
    let lines = [spikes, remarks(outcome), alarms(outcome)].concat().join("\n");
    units::printable(&format!("{}\n\n{tables}{lines}\n", title(&outcome.run)))
}
