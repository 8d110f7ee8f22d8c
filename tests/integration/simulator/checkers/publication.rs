//! A broker receives only what has been stored, and never goes back to an older image.

use std::collections::BTreeMap;
use std::sync::Arc;

use kring_rules::metadata::{Image, ImageVersion};

use super::{Observation, Verdict};
use crate::simulator::message::Address;

#[derive(Default)]
pub struct Publication {
    /// By sequence.
    stored: BTreeMap<u64, Arc<Image>>,
    received: BTreeMap<Address, ImageVersion>,
}

impl Publication {
    pub fn check(&mut self, seen: &Observation) -> Verdict {
        match seen {
            Observation::Stored { after, .. } => {
                self.stored.insert(after.version.sequence, after.clone());
            }
            Observation::Received { by, image } => {
                let version = image.version;
                if !self.was_stored(image) {
                    return Err(format!("{by:?} receives {version:?}, which was never stored"));
                }
                if let Some(former) = self.received.insert(*by, version)
                    && (version < former || version.sequence < former.sequence)
                {
                    return Err(format!("{by:?} goes back from {former:?} to {version:?}"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn was_stored(&self, image: &Image) -> bool {
        match self.stored.get(&image.version.sequence) {
            Some(stored) => stored.brokers == image.brokers && stored.topics == image.topics,
            None => image.brokers.is_empty() && image.topics.is_empty(),
        }
    }
}
