//! What the control thread counts for `/metrics`, from readings and images that it has anyway.

use std::sync::Arc;

use kring_rules::link::Traffic;
use kring_rules::metadata::Image;
use kring_runtime::hash::HashMap;
use kring_wire::ids::{BrokerId, TopicId};

use crate::metrics::Reading;

#[derive(Clone, Default)]
pub struct ControlCounters {
    pub topics: HashMap<TopicId, Traffic>,
    /// Replicas that have joined and left the ISRs of the partitions that this broker leads.
    pub isr_expands: usize,
    pub isr_shrinks: usize,
}

impl ControlCounters {
    pub fn on_reading(&mut self, reading: &Reading) {
        for (id, usage) in &reading.replicas {
            *self.topics.entry(id.topic).or_default() += usage.traffic;
        }
    }

    pub fn on_image(&mut self, former: &Image, image: &Image, me: BrokerId) {
        self.topics.retain(|id, _| image.topics.contains_key(id));
        let topics = image.topics.iter().filter_map(|(id, it)| Some((former.topics.get(id)?, it)));
        let changed = topics.filter(|(before, after)| !Arc::ptr_eq(before, after));
        let states =
            changed.flat_map(|(before, after)| before.partitions.iter().zip(&after.partitions));
        let only_in = |one: &[BrokerId], other: &[BrokerId]| {
            one.iter().filter(|broker| !other.contains(broker)).count()
        };
        for (before, after) in states.filter(|(_, after)| after.leader == Some(me)) {
            self.isr_expands += only_in(&after.isr, &before.isr);
            self.isr_shrinks += only_in(&before.isr, &after.isr);
        }
    }
}
