//! The metrics that clients push. A client may come back on any shard, so all share them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kring_telemetry::Clients;

#[derive(Default)]
pub struct Telemetry(Mutex<Clients>);

impl Telemetry {
    pub fn clients(&self) -> MutexGuard<'_, Clients> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
