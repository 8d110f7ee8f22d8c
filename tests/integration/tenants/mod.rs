//! Users, access rules and quotas: how they are managed, stored and enforced.

mod conformance;
mod enforcement;
mod limits;
mod reconnecting;
mod request_time;
pub mod wire;
