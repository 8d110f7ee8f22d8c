//! Settings made at run time, as kring and Apache Kafka both take them.

mod brokers;
mod certificates;
mod groups;
mod telemetry;
