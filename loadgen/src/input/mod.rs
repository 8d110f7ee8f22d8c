//! Workload, driver and snapshot files, read as people really save them.

pub mod clients;
pub mod driver;
pub mod events;
mod forks;
mod layout;
pub mod properties;
mod reader;
pub mod records;
pub mod samples;
pub mod security;
pub mod share;
pub mod skew;
pub mod snapshot;
pub mod sweep;
pub mod text;
mod unused;
pub mod values;
pub mod workload;
mod yaml;

/// Says that `name` is not known, and which known name was most likely meant.
fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let lower = name.to_lowercase();
    let scored =
        known.into_iter().map(|one| (strsim::jaro_winkler(&lower, &one.to_lowercase()), one));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.75 => {
            format!("unknown {kind} {name:?} is ignored; did you mean {nearest}?")
        }
        _ => format!("unknown {kind} {name:?} is ignored"),
    }
}
