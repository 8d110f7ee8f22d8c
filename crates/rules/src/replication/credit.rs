//! How much a leader may send on one stream.

/// With the window spent, the partitions that have nothing in flight share so many more.
const RESERVE_WINDOWS: usize = 3;
/// Each of them gets this part of a window, so that it takes many slow ones to spend the reserve.
const SHARES_PER_WINDOW: usize = 64;

/// Bytes are in flight until the follower has stored them.
#[derive(Debug, Default)]
pub struct Credit {
    window: usize,
    in_flight: usize,
}

impl Credit {
    pub fn set_window(&mut self, window: usize) {
        self.window = window.min(i32::MAX as usize);
    }

    pub fn window(&self) -> usize {
        self.window
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// For a partition with a window and bytes in flight of its own. Unless this is 0, a batch of
    /// any size may be sent.
    #[inline]
    pub fn room(&self, own_window: usize, own_in_flight: usize) -> usize {
        let has_share = own_in_flight == 0 && self.in_flight < (1 + RESERVE_WINDOWS) * self.window;
        let share = if has_share { self.window.div_ceil(SHARES_PER_WINDOW) } else { 0 };
        let shared = self.window.saturating_sub(self.in_flight).max(share);
        own_window.saturating_sub(own_in_flight).min(shared)
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.in_flight += bytes;
    }

    #[inline]
    pub fn grant(&mut self, bytes: usize) {
        self.in_flight -= bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What so many partitions get when the follower stores nothing.
    fn taken_by_stalled(credit: &mut Credit, partitions: usize) -> usize {
        for _ in 0..partitions {
            let mut own = 0;
            while let room @ 1.. = credit.room(1000, own) {
                credit.spend(room);
                own += room;
            }
        }
        credit.in_flight()
    }

    fn credit() -> Credit {
        let mut credit = Credit::default();
        credit.set_window(6400);
        credit
    }

    #[test]
    fn slow_partitions_leave_credit_for_the_others() {
        let mut credit = credit();
        assert_eq!(taken_by_stalled(&mut credit, 1), 1000);
        taken_by_stalled(&mut credit, 100);
        assert_eq!(credit.room(1000, 0), 100);
    }

    #[test]
    fn what_is_in_flight_is_bounded() {
        assert_eq!(taken_by_stalled(&mut credit(), 10_000), 4 * 6400);
    }
}
