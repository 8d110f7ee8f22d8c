//! What needs a clock under the test's control, or a look at the log. Error codes are checked on
//! the wire, by cases that also run on Kafka.

mod actor;
mod limits;
mod offsets;
mod rig;
mod share;
mod simulation;
mod timeouts;
