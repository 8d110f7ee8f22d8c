//! APIs: groups.

pub(super) const APIS: &[super::Api] = &[];
