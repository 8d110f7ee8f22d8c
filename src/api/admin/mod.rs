//! APIs: admin.

pub(super) const APIS: &[super::Api] = &[];
