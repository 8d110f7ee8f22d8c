//! Transactions and compaction, on the wire and with real clients.

mod conformance;
mod producer;
mod reader;
