//! The control plane: pure [`rules`], and a driver that carries out their effects on the control
//! thread.

mod driver;
mod error;
mod handle;
pub mod rules;

pub use driver::{ControlPlane, LocalBroker, Membership, Registration};
pub use error::ControlError;
pub use handle::ControlHandle;
