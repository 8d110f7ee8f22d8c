//! What the control thread counts for the metrics, from the images that it has anyway.

use std::sync::Arc;

use kring_rules::metadata::Image;
use kring_wire::ids::BrokerId;

#[derive(Clone, Default)]
pub struct ControlCounters {
    /// Replicas that have joined and left the ISRs of the partitions that this broker leads.
    pub isr_expands: usize,
    pub isr_shrinks: usize,
    /// Partitions that this broker has come to lead, other than new ones.
    pub clean_elections: usize,
    pub unclean_elections: usize,
}

impl ControlCounters {
    pub fn on_image(&mut self, former: &Image, image: &Image, me: BrokerId) {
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
            let is_unclean = after.unclean_epoch > before.unclean_epoch;
            self.unclean_elections += usize::from(is_unclean);
            self.clean_elections += usize::from(!is_unclean && before.leader != Some(me));
        }
    }
}
