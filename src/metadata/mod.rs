//! What the controller has decided, and where it is stored.

mod image;

pub use image::{Broker, Endpoint, Image, ImageVersion, Overrides, PartitionState, Topic};
