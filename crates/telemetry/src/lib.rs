//! The metrics that Kafka's clients push (KIP-714).
//!
//! [`Subscriptions`] say what a client is asked for, [`Report`] turns one push into Prometheus's
//! text, and [`Clients`] keeps the latest report of each. Nothing here has I/O or a clock.

mod clients;
pub mod otlp;
mod report;
mod subscriptions;
#[cfg(test)]
mod tests;
mod text;

pub use clients::{Clients, Page};
pub use report::{MAX_REPORT_BYTES, Report};
pub use subscriptions::{Client, Demand, Subscriptions};
