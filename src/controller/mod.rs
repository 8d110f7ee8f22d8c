//! The control plane: carries out the effects of [`kring_rules::controller`] on the control thread.

mod contacts;
mod driver;
mod error;
mod handle;

pub use driver::{ControlPlane, ControllerPlane, LocalBroker, Membership, Registration};
pub use error::ControlError;
pub use handle::{ControlHandle, Process};
