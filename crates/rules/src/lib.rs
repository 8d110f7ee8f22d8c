//! What kring decides, as state machines: the caller passes in the time and an input, and carries
//! out the effects. This crate cannot reach a socket, a log or an executor.

pub mod acl;
pub mod balancer;
pub mod controller;
pub mod coordinator;
pub mod groups;
pub mod link;
pub mod metadata;
pub mod replication;
pub mod share;
pub mod transactions;
