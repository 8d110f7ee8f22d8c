//! Who a client is, and what it may do.

mod acl;
mod principal;
mod quota;
pub mod sasl;

pub use acl::{Access, Network};
pub use principal::Principal;
pub use quota::{Delay, QuotaManager, Tenant};
