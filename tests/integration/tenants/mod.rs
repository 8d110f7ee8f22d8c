//! Users, access rules and quotas: how they are managed, stored and enforced.

mod conformance;
mod enforcement;
mod limits;
pub mod wire;
