//! Whether a frame's bytes come fast enough.

/// So much, or this part of a larger frame, earns a client `kring.slow.client.ms` more.
const LEAST_STRIDE_BYTES: usize = 64 << 10;
const STRIDES_PER_FRAME: usize = 16;
/// So many of those can be saved up, since some clients send in bursts.
const SAVED_STRIDES: u64 = 2;
const STRIDE_TIMEOUT_MS: u64 = 60_000;

pub struct Pace {
    stride_bytes: usize,
    stride_ms: u64,
    /// Since the last whole stride.
    bytes: usize,
    /// Unless more arrives, the client is slow from the first on, and is closed at the second.
    pub slow_ms: u64,
    pub deadline_ms: u64,
}

impl Pace {
    pub fn new(length: usize, stride_ms: u64, now_ms: u64) -> Self {
        let stride_bytes = LEAST_STRIDE_BYTES.max(length / STRIDES_PER_FRAME);
        let (slow_ms, deadline_ms) = (now_ms + stride_ms, now_ms + STRIDE_TIMEOUT_MS);
        Self { stride_bytes, stride_ms, bytes: 0, slow_ms, deadline_ms }
    }

    pub fn note(&mut self, received: usize, now_ms: u64) {
        let earned_ms = self.stride_ms * received as u64 / self.stride_bytes as u64;
        self.slow_ms = (self.slow_ms + earned_ms).min(now_ms + SAVED_STRIDES * self.stride_ms);
        self.bytes += received;
        if self.bytes >= self.stride_bytes {
            (self.bytes, self.deadline_ms) = (0, now_ms + STRIDE_TIMEOUT_MS);
            self.slow_ms = self.slow_ms.max(now_ms + self.stride_ms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a client that sends a frame of 900 KB in these bursts is first slow.
    fn slow_at_ms(burst_bytes: usize, pause_ms: u64) -> Option<u64> {
        let mut pace = Pace::new(900_000, 1000, 0);
        (0..900_000 / burst_bytes as u64).find_map(|burst| {
            pace.note(burst_bytes, burst * pause_ms);
            (pace.slow_ms < (burst + 1) * pause_ms).then_some(pace.slow_ms)
        })
    }

    #[test]
    fn a_client_is_slow_by_its_rate_and_not_by_its_bursts() {
        assert_eq!([(1000, 10), (100_000, 1400)].map(|it| slow_at_ms(it.0, it.1)), [None; 2]);
        assert_eq!(slow_at_ms(800_000, 5000), Some(2000));
        assert!(slow_at_ms(1000, 100).is_some_and(|slow_ms| slow_ms < 1300));
    }
}
