//! Keeps an event that can happen many times a second from flooding the log.

use std::cell::Cell;

const PERIOD_MS: u64 = 10_000;
const LINES_PER_PERIOD: u32 = 10;

#[derive(Default)]
pub(super) struct LogLimit {
    period_end_ms: Cell<u64>,
    lines_left: Cell<u32>,
    unlogged: Cell<u64>,
}

impl LogLimit {
    /// If this event may have a line, the number of those before it that had none.
    pub fn take_line(&self, now_ms: u64) -> Option<u64> {
        if now_ms >= self.period_end_ms.get() {
            self.period_end_ms.set(now_ms + PERIOD_MS);
            self.lines_left.set(LINES_PER_PERIOD);
        }
        let Some(left) = self.lines_left.get().checked_sub(1) else {
            self.unlogged.update(|count| count + 1);
            return None;
        };
        self.lines_left.set(left);
        Some(self.unlogged.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_ten_lines_a_period_and_the_rest_is_counted() {
        let log = LogLimit::default();
        let lines = (0..25_000).filter_map(|now_ms| Some((now_ms, log.take_line(now_ms)?)));
        let lines: Vec<_> = lines.collect();
        assert_eq!(lines.len(), 30);
        assert_eq!(lines[9..12], [(9, 0), (10_000, 9990), (10_001, 0)]);
    }
}
