//! Log compaction, which `docs/compaction.md` describes.
//!
//! A pass first notes the latest offset of each key in the part of the log that no pass has covered.
//! It then rewrites the log up to there, oldest segments first, a group of them at a time. So a
//! crash between two groups never leaves a value whose tombstone, or data whose marker, is gone.

mod filter;
mod keys;
mod output;
mod pass;
mod plan;

pub use pass::compact;
pub use plan::{CompactionPolicy, Plan, Progress, Source};
