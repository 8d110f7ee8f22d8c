//! A plan with its figures, and how it explains itself in a terminal.

use std::fmt;
use std::time::Duration;

use kring_wire::ids::BrokerId;

use super::model::{Axis, Model};
use super::obstacle::Obstacle;
use super::order::order;
use super::placement::Placement;
use crate::balancer::goals::{Goal, Unit};
use crate::balancer::plan::{Move, Plan, digests};
use crate::balancer::units::Bytes;

const BAR_CELLS: usize = 20;
const MOVES_SHOWN: usize = 20;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub bytes_copied: u64,
    /// No plan copies less and meets the target, or comes as near to one that is out of reach.
    pub bound_bytes: u64,
    /// Empty when the plan meets the target and the hard rules.
    pub obstacles: Vec<Obstacle>,
    pub goals: Vec<GoalOutcome>,
    target: f64,
    estimated: bool,
    /// The bytes that each move copies.
    move_bytes: Vec<u64>,
    /// The most that one broker sends or receives.
    busiest_bytes: u64,
    /// Each broker, and a note if its load is not levelled.
    brokers: Vec<(BrokerId, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct GoalOutcome {
    pub goal: Goal,
    pub before: Spread,
    pub after: Spread,
}

#[derive(Clone, Debug)]
pub struct Spread {
    pub imbalance: f64,
    /// Each broker's load in the goal's unit, and its level.
    loads: Vec<(f64, f64)>,
}

impl Spread {
    fn new(model: &Model, axis: &Axis, loads: Vec<f64>) -> Self {
        let both =
            loads.iter().zip(&axis.shares).map(|(load, share)| (load * axis.mean, load / share));
        Self { imbalance: model.imbalance(axis, &loads), loads: both.collect() }
    }
}

impl Outcome {
    pub(super) fn new(
        model: &Model,
        end: &Placement,
        target: f64,
        bound_bytes: u64,
        obstacles: Vec<Obstacle>,
    ) -> Self {
        let (snapshot, homes) = (model.snapshot, model.homes());
        let (mut moves, mut move_bytes) = (Vec::new(), Vec::new());
        let mut sent_bytes = vec![0; model.nodes.len()];
        for index in order(model, end) {
            let (item, mut hosts) = (&model.items[index], end.hosts[index].clone());
            hosts[1..].sort_by_key(|host| {
                item.home.iter().position(|old| old == host).unwrap_or(usize::MAX)
            });
            let bytes = item.partition.size_bytes * item.copies(&hosts);
            sent_bytes[item.home[0]] += bytes;
            move_bytes.push(bytes);
            moves.push(Move {
                topic: item.partition.topic.clone(),
                partition: item.partition.partition,
                replicas: hosts.iter().map(|&host| snapshot.brokers[host].id).collect(),
                from: item.partition.replicas.clone(),
                log_dirs: None,
            });
        }
        let placed =
            snapshot.partitions.iter().map(|p| (&p.topic[..], p.partition, &p.replicas[..]));
        let goals = model.axes.iter().map(|axis| GoalOutcome {
            goal: axis.goal,
            before: Spread::new(model, axis, axis.sum(&homes)),
            after: Spread::new(model, axis, axis.sum(&end.hosts)),
        });
        let notes = model.nodes.iter().zip(&snapshot.brokers).map(|(node, broker)| {
            match (node.open, node.drained, broker.down) {
                (true, ..) => "",
                (_, true, _) => "  drained",
                (.., true) => "  down",
                _ => "  cordoned",
            }
        });
        Self {
            plan: Plan { moves, made_for: digests(placed), ..Plan::default() },
            bytes_copied: end.bytes,
            bound_bytes,
            obstacles,
            goals: goals.collect(),
            target,
            estimated: snapshot.estimated,
            move_bytes,
            busiest_bytes: sent_bytes.iter().chain(&end.incoming_bytes).copied().max().unwrap_or(0),
            brokers: snapshot.brokers.iter().map(|broker| broker.id).zip(notes).collect(),
        }
    }

    /// How long the copies take when each broker sends and receives them at `throttle`.
    pub fn expected_time(&self, throttle_bytes_per_sec: u64) -> Duration {
        Duration::from_secs(self.busiest_bytes.div_ceil(throttle_bytes_per_sec.max(1)))
    }

    pub fn explain(&self, throttle_bytes_per_sec: u64) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            self.goals.iter().try_for_each(|goal| self.write_bars(out, goal))?;
            self.write_moves(out)?;
            self.write_totals(out, throttle_bytes_per_sec)?;
            if self.estimated {
                writeln!(out, "The rates are estimates.")?;
            }
            if !self.obstacles.is_empty() {
                writeln!(out, "In the way:")?;
            }
            self.obstacles.iter().try_for_each(|obstacle| writeln!(out, "  {obstacle}"))
        })
    }

    fn write_bars(&self, out: &mut fmt::Formatter, outcome: &GoalOutcome) -> fmt::Result {
        let GoalOutcome { goal, before, after } = outcome;
        let top = before.loads.iter().chain(&after.loads).map(|load| load.1).fold(0.0, f64::max);
        if top == 0.0 {
            return writeln!(out, "{}: no load\n", goal.name);
        }
        let [was, is, target] =
            [before.imbalance, after.imbalance, self.target].map(|share| share * 100.0);
        writeln!(out, "{}: imbalance {was:.2}% -> {is:.2}% (target {target:.2}%)", goal.name)?;
        let bar = |(load, level): (f64, f64)| {
            let amount = match goal.unit {
                Unit::BytesPerSecond => format!("{}/s", Bytes(load.round() as u64)),
                Unit::Bytes => Bytes(load.round() as u64).to_string(),
                Unit::Count => format!("{load:.0}"),
            };
            let cells = "█".repeat((level / top * BAR_CELLS as f64).round() as usize);
            format!("{cells:·<BAR_CELLS$} {amount:>10}")
        };
        let width = self.brokers.iter().map(|(id, _)| id.to_string().len()).max().unwrap_or(0);
        for (node, (id, note)) in self.brokers.iter().enumerate() {
            let (before, after) = (bar(before.loads[node]), bar(after.loads[node]));
            writeln!(out, "  broker {id:<width$} {before} -> {after}{note}")?;
        }
        writeln!(out)
    }

    fn write_moves(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list =
            |ids: &[BrokerId]| ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",");
        for (step, &bytes) in self.plan.moves.iter().zip(&self.move_bytes).take(MOVES_SHOWN) {
            let cost =
                if step.copies() > 0 { Bytes(bytes).to_string() } else { "leader".to_owned() };
            let (topic, from, to) =
                (step.topic.escape_debug(), list(&step.from), list(&step.replicas));
            writeln!(out, "{cost:>10}  {topic}-{}: {from} -> {to}", step.partition)?;
        }
        match self.plan.moves.len() {
            0 if self.obstacles.is_empty() => writeln!(out, "No moves: the target is met."),
            0 => writeln!(out, "No moves."),
            1..=MOVES_SHOWN => writeln!(out),
            all => writeln!(out, "{:>10}  and {} more\n", "", all - MOVES_SHOWN),
        }
    }

    fn write_totals(&self, out: &mut fmt::Formatter, throttle: u64) -> fmt::Result {
        let moves = &self.plan.moves;
        if moves.is_empty() {
            return Ok(());
        }
        let copies: usize = moves.iter().map(Move::copies).sum();
        let elections = moves.iter().filter(|step| step.from[0] != step.replicas[0]).count();
        writeln!(
            out,
            "Moves:         {} (replicas copied: {copies}, leaders changed: {elections})",
            moves.len()
        )?;
        writeln!(out, "Bytes copied:  {}", Bytes(self.bytes_copied))?;
        write!(out, "Lower bound:   {}", Bytes(self.bound_bytes))?;
        if (1..=self.bytes_copied).contains(&self.bound_bytes) {
            write!(
                out,
                " (the plan copies {:.3} times that)",
                self.bytes_copied as f64 / self.bound_bytes as f64
            )?;
        }
        let time = match self.expected_time(throttle).as_secs() {
            seconds @ ..60 => format!("{seconds}s"),
            seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
            seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        };
        writeln!(out, "\nExpected time: {time} at {}/s for each broker", Bytes(throttle))
    }
}
