//! The CPU time of the whole machine, which has the kernel's threads that no process is charged for.

use std::time::Instant;

pub struct Meter {
    started: Instant,
    unused_seconds: f64,
}

impl Meter {
    pub fn start() -> Self {
        Self { started: Instant::now(), unused_seconds: unused_seconds().iter().sum() }
    }

    /// The kernel samples busy time at its ticks but times idleness exactly, so this subtracts.
    pub fn busy_seconds(&self) -> f64 {
        let unused = unused_seconds();
        let all = self.started.elapsed().as_secs_f64() * unused.len() as f64;
        (all - (unused.iter().sum::<f64>() - self.unused_seconds)).max(0.0)
    }
}

/// For each CPU, the time in which it was idle or waited for I/O.
fn unused_seconds() -> Vec<f64> {
    let statistics = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    let seconds = |line: &str| {
        let ticks = line.split(' ').skip(4).take(2).filter_map(|field| field.parse::<f64>().ok());
        ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
    };
    statistics.lines().skip(1).take_while(|line| line.starts_with("cpu")).map(seconds).collect()
}
