//! Results for people and for other tools.

mod comparisons;
mod figure;
mod groups;
pub mod html;
pub mod interval_log;
pub mod overview;
pub mod summary;
mod timeline;
