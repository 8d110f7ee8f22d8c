//! APIs: describe.

pub(super) const APIS: &[super::Api] = &[];
