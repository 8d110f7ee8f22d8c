//! Who a client is, and how much it may use.

mod quota;
pub mod sasl;

pub use quota::{Delay, QuotaManager, Tenant};
