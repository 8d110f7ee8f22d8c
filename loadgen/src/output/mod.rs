//! Results for people and for other tools.

mod chart;
mod groups;
pub mod html;
pub mod interval_log;
pub mod summary;
