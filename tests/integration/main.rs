//! Every test that needs more than one module, in one binary so that it links once.

mod authentication;
mod authorization;
mod broker;
mod clients;
mod cluster;
mod conformance;
mod control;
mod groups;
mod harness;
mod http;
mod packaging;
mod planning;
mod quorum;
mod settings;
mod share;
mod storage;
mod tenants;
mod tools;
mod traffic;
mod transactions;
mod upgrade;
