//! Users, access rules and quotas: how they are managed, stored and enforced.

mod conformance;
mod limits;
pub mod wire;
