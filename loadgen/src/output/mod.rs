//! Results for people and for other tools.

mod charts;
mod groups;
pub mod html;
pub mod interval_log;
pub mod summary;
