//! The progress bar on standard error. A closed terminal must not end a plan, so errors are ignored.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::{Duration, Instant};

use kring_rules::balancer::Bytes;
use kring_rules::balancer::status::Progress;

const CLEAR_LINE: &str = "\r\x1b[K";
const WIDTH: usize = 24;
const LOG_PERIOD: Duration = Duration::from_secs(5);

/// A terminal gets one line that is rewritten; a log gets a new one now and then.
#[derive(Default)]
pub struct Bar {
    logged_at: Option<Instant>,
    stall: Option<String>,
}

impl Bar {
    pub fn show(&mut self, progress: &Progress) {
        if self.stall.as_ref() != progress.stalls.first() {
            self.stall = progress.stalls.first().cloned();
            if let Some(stall) = &self.stall {
                clear();
                writeln!(stderr(), "Stalled: {stall}").ok();
            }
        }
        if stderr().is_terminal() {
            write!(stderr(), "{CLEAR_LINE}{}", line(progress)).ok();
        } else if self.logged_at.is_none_or(|then| then.elapsed() >= LOG_PERIOD) {
            self.logged_at = Some(Instant::now());
            writeln!(stderr(), "{}", line(progress)).ok();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        clear();
    }
}

/// Writes to standard output, whose reader may have left.
pub fn say(text: &str) {
    writeln!(stdout(), "{text}").ok();
}

fn clear() {
    if stderr().is_terminal() {
        write!(stderr(), "{CLEAR_LINE}").ok();
    }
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
