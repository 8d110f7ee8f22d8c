//! Scenarios for the rules, short enough to read as a description of the protocol.

mod brokers;
mod damage;
mod limits;
mod losses;
mod member;
mod moves;
mod plans;
mod proposals;
mod scenario;
mod security;
mod storing;
mod topics;
