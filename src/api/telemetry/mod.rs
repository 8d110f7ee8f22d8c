//! The APIs by which clients push their metrics (KIP-714).

use super::Api;

pub(super) const APIS: &[Api] = &[];
