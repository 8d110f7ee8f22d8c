//! The progress bar on standard error. A closed terminal must not end a plan, so errors are ignored.

use std::io::{Write, stderr, stdout};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kring_rules::balancer::Bytes;
use kring_rules::balancer::status::Progress;

const WIDTH: usize = 24;
const LOG_PERIOD: Duration = Duration::from_secs(5);

/// A terminal gets one line that is rewritten; a log gets a new one now and then.
pub struct Bar {
    live: ProgressBar,
    logged_at: Option<Instant>,
    stall: Option<String>,
}

impl Default for Bar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is sound");
        Self { live: ProgressBar::no_length().with_style(style), logged_at: None, stall: None }
    }
}

impl Bar {
    pub fn show(&mut self, progress: &Progress) {
        if self.stall.as_ref() != progress.stalls.first() {
            self.stall = progress.stalls.first().cloned();
            if let Some(stall) = &self.stall {
                self.live.suspend(|| writeln!(stderr(), "Stalled: {stall}")).ok();
            }
        }
        if !self.live.is_hidden() {
            self.live.set_message(line(progress));
        } else if self.logged_at.is_none_or(|then| then.elapsed() >= LOG_PERIOD) {
            self.logged_at = Some(Instant::now());
            writeln!(stderr(), "{}", line(progress)).ok();
        }
    }
}

/// Writes to standard output, whose reader may have left.
pub fn say(text: &str) {
    writeln!(stdout(), "{text}").ok();
}

pub fn line(progress: &Progress) -> String {
    let Progress { steps, done, skipped, .. } = *progress;
    let share = match progress.bytes {
        0 => (done + skipped) as f64 / steps.max(1) as f64,
        all => progress.copied_bytes as f64 / all as f64,
    };
    let filled = "#".repeat((share.min(1.0) * WIDTH as f64) as usize);
    let [copied, all, rate] =
        [progress.copied_bytes, progress.bytes, progress.bytes_per_sec].map(Bytes);
    format!("[{filled:-<WIDTH$}] {done}/{steps} moves, {copied} of {all}, {rate}/s")
}
