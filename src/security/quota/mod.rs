//! Holds clients to their quotas, across all shards of a broker.
//!
//! The clients that share a quota share an account, which is one atomic. A connection looks up its
//! accounts when it begins, and again only when its name or the quotas change.

mod account;
mod manager;
mod tenant;
#[cfg(test)]
mod tests;

pub use manager::QuotaManager;
pub use tenant::{Delay, Tenant};
