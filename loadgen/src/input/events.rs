//! The events of a workload.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::values;
use super::workload::MAX_CLIENTS;
use super::yaml::{Field, Fields};
use crate::units;

pub const MAX_EVENTS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Counted from the end of the warm-up. If it follows another, it is that one's.
    pub at: Duration,
    /// It begins this long after the cluster has recovered from the event before it.
    pub after: Option<Duration>,
    pub action: Action,
    /// File and line, for messages.
    pub place: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Reassign {
        share: f64,
        /// The share of the moves that take a partition's first replica, rather than its last.
        leaders: f64,
        throttle: Option<u64>,
    },
    /// Elects the preferred leaders, after giving `share` of the partitions another one.
    Elect {
        share: f64,
    },
    Join {
        consumers: usize,
    },
    Leave {
        consumers: usize,
    },
    Exec {
        command: String,
    },
    Kill {
        broker: i32,
    },
    Stop {
        broker: i32,
    },
    Freeze {
        broker: i32,
        length: Duration,
    },
    Restart {
        broker: i32,
    },
    /// Restarts each broker in turn, and gives it its partitions back.
    RollingRestart,
    Add,
    /// Has kring's balancer plan and apply.
    Balance {
        throttle: Option<u64>,
    },
    /// Holds the consumers back until this much is unread. It has a field of its own.
    Backlog {
        bytes: u64,
        drain_ratio: f64,
        /// Whether the brokers' files leave the page cache before the consumers go on.
        evict: bool,
    },
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Reassign { share, leaders, throttle } => {
                write!(out, "reassign {:.0}%", share * 100.0)?;
                if *leaders < 1.0 {
                    write!(out, " ({:.0}% leaders)", leaders * 100.0)?;
                }
                throttle.map_or(Ok(()), |throttle| {
                    write!(out, " at {}/s", units::bytes(throttle as f64))
                })
            }
            Self::Elect { share } if *share > 0.0 => {
                write!(out, "elect new leaders for {:.0}%", share * 100.0)
            }
            Self::Elect { .. } => write!(out, "elect preferred leaders"),
            Self::Join { consumers } => write!(out, "join {consumers}"),
            Self::Leave { consumers } => write!(out, "leave {consumers}"),
            Self::Exec { command } => write!(out, "exec {command}"),
            Self::Kill { broker } => write!(out, "kill broker {broker}"),
            Self::Freeze { broker, length } => write!(out, "freeze broker {broker} for {length:?}"),
            Self::Restart { broker } => write!(out, "restart broker {broker}"),
            Self::Stop { broker } => write!(out, "stop broker {broker}"),
            Self::RollingRestart => write!(out, "rolling restart"),
            Self::Add => write!(out, "add a broker"),
            Self::Balance { .. } => write!(out, "balance"),
            Self::Backlog { bytes, .. } => {
                write!(out, "backlog of {}", units::bytes(*bytes as f64))
            }
        }
    }
}

type ReadAction = fn(&mut Fields) -> Result<Action>;

const ACTIONS: [(&str, ReadAction); 11] = [
    ("reassign", |fields| {
        let share = share(&fields.require("share")?)?;
        let leaders = fields.read("leaders", |field| field.parse(values::share))?.unwrap_or(1.0);
        Ok(Action::Reassign { share, leaders, throttle: throttle(fields)? })
    }),
    ("elect", |fields| Ok(Action::Elect { share: fields.read("share", share)?.unwrap_or(0.0) })),
    ("join", |fields| Ok(Action::Join { consumers: consumers(fields)? })),
    ("leave", |fields| Ok(Action::Leave { consumers: consumers(fields)? })),
    ("kill", |fields| Ok(Action::Kill { broker: broker(fields)? })),
    ("freeze", |fields| {
        let length = fields.require("for")?.parse(values::positive_duration)?;
        Ok(Action::Freeze { broker: broker(fields)?, length })
    }),
    ("restart", |fields| Ok(Action::Restart { broker: broker(fields)? })),
    ("stop", |fields| Ok(Action::Stop { broker: broker(fields)? })),
    ("rolling_restart", |_| Ok(Action::RollingRestart)),
    ("add", |_| Ok(Action::Add)),
    ("balance", |fields| Ok(Action::Balance { throttle: throttle(fields)? })),
];

/// Reads the list, in the order of time. `duration` is the length of the measured run.
pub fn read(list: &Field, duration: Duration, warnings: &mut Vec<String>) -> Result<Vec<Event>> {
    let items = list.items()?;
    ensure!(items.len() <= MAX_EVENTS, "{}: more than {MAX_EVENTS} events", list.place());
    let mut events: Vec<Event> = Vec::new();
    for item in &items {
        let mut event = event(item, duration, warnings)?;
        match events.last() {
            Some(before) if event.after.is_some() => event.at = before.at,
            Some(_) => {}
            // The first follows the warm-up.
            None => event.at += event.after.take().unwrap_or_default(),
        }
        events.push(event);
    }
    events.sort_by_key(|event| event.at);
    Ok(events)
}

fn event(item: &Field, duration: Duration, warnings: &mut Vec<String>) -> Result<Event> {
    let mut fields = item.fields()?;
    let at = fields.read("at", |field| time_within(field, duration))?;
    let after = fields.read("after", |field| field.parse(values::duration))?;
    ensure!(
        at.is_none() || after.is_none(),
        "{}: an event has at or after, not both",
        item.place()
    );
    let mut actions =
        Vec::from_iter(fields.read("exec", |field| Ok(Action::Exec { command: field.text()? }))?);
    for (name, read) in ACTIONS {
        if let Some(field) = fields.take_any(name) {
            let mut details = field.fields()?;
            let action = read(&mut details);
            details.finish(warnings);
            actions.push(action?);
        }
    }
    let is_all_known = fields.is_empty();
    fields.finish(warnings);
    let Ok([action]) = <[Action; 1]>::try_from(actions) else {
        let names = ACTIONS.map(|(name, _)| name).join(", ");
        bail!("{}: an event needs exactly one action; allowed: {names}, exec", item.place());
    };
    // An unknown field may be its time, misspelt.
    ensure!(at.or(after).is_some() || is_all_known, "{}: at is missing", item.place());
    let after = at.is_none().then(|| after.unwrap_or_default());
    Ok(Event { at: at.unwrap_or_default(), after, action, place: item.place() })
}

fn time_within(field: &Field, duration: Duration) -> Result<Duration> {
    field.parse(|text| {
        let share =
            values::fraction(text).filter(|share| text.contains('%') && (0.0..1.0).contains(share));
        let at = share.map(|share| duration.mul_f64(share)).or(values::duration(text).ok());
        at.filter(|at| *at < duration).ok_or(format!(
            "a time within the run's {duration:?}, such as 500ms or 2m, or a share such as 25%"
        ))
    })
}

fn share(field: &Field) -> Result<f64> {
    field.parse(|text| {
        values::fraction(text)
            .filter(|share| *share > 0.0 && *share <= 1.0)
            .ok_or("a share above 0 and up to 1")
    })
}

fn throttle(fields: &mut Fields) -> Result<Option<u64>> {
    let positive = |text: &str| {
        values::bytes(text).ok().filter(|rate| *rate > 0).ok_or("bytes a second, above 0")
    };
    fields.read("throttle", |field| field.parse(positive))
}

fn consumers(fields: &mut Fields) -> Result<usize> {
    Ok(fields.read("consumers", |field| field.count(1..=MAX_CLIENTS))?.unwrap_or(1))
}

fn broker(fields: &mut Fields) -> Result<i32> {
    Ok(fields.require("broker")?.count(0..=i32::MAX as usize)? as i32)
}
