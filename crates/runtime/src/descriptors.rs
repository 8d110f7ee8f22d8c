//! One use's share of the process's descriptors.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// So many at a time. Those who wait are served in order.
#[derive(Clone, Debug)]
pub struct DescriptorBudget {
    slots: Arc<Semaphore>,
    size: usize,
}

/// One descriptor's part of a budget, which its last clone gives back.
#[derive(Clone, Debug)]
pub struct DescriptorSlot {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl DescriptorBudget {
    pub fn new(size: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(size)), size }
    }

    pub async fn take(&self) -> DescriptorSlot {
        let permit = Arc::clone(&self.slots).acquire_owned().await;
        DescriptorSlot { _permit: Arc::new(permit.expect("it is never closed")) }
    }

    pub fn try_take(&self) -> Option<DescriptorSlot> {
        let permit = Arc::clone(&self.slots).try_acquire_owned().ok()?;
        Some(DescriptorSlot { _permit: Arc::new(permit) })
    }

    /// Whether half are taken.
    pub fn is_short(&self) -> bool {
        self.slots.available_permits() <= self.size / 2
    }
}
