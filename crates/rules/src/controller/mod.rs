//! Every decision of the control plane, with no I/O, clock or randomness.
//!
//! [`Controller`] is the elected broker's side. Every broker also runs [`accept`] on what the
//! controller sends, [`claim`] on its id, and a [`Succession`] on `/controller`.

mod active;
mod admin;
mod auto_balancer;
mod brokers;
mod claim;
mod cordon;
mod damage;
mod draft;
mod election;
mod execution;
mod feed;
mod liveness;
mod loads;
mod moves;
mod named_settings;
mod partition;
mod placement;
mod policy;
mod progress;
mod proposals;
mod recovery;
mod restart;
mod security;
mod settings;
mod succession;
#[cfg(test)]
mod tests;
mod timing;
mod topics;
mod view;

pub use active::{Controller, Effect, Input, Term, Ticket};
pub use auto_balancer::{Action, AutoBalancer, Situation};
pub use brokers::{MAX_BROKER_TEXT_BYTES, MAX_BROKERS, MAX_LOG_DIRECTORIES};
pub use claim::{Claim, Claimant, Probe, claim, has_outlived_its_session};
pub use loads::{Health, Loads};
pub use placement::Preferences;
pub use succession::{Succession, Takeover};
pub use timing::Timing;
pub use view::{
    Acceptance, accept, awaited_brokers, awaited_positions, awaits_positions, must_be_marked,
};
