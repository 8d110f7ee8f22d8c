//! One function for each invariant. Each ends the run if its invariant is broken.

pub mod groups;
pub mod offsets;
pub mod records;
pub mod share;
pub mod survival;
pub mod transactions;
