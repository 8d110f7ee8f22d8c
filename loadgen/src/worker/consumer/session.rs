//! A fetch session: after the first request, only what changed is sent.

use std::collections::BTreeMap;

/// The offset and leader epoch to fetch with, by partition.
pub type Wanted = BTreeMap<usize, (i64, i32)>;

#[derive(Default)]
pub struct Session {
    pub id: i32,
    pub epoch: i32,
    /// What the broker is fetching for this session.
    pub asked: Wanted,
}

impl Session {
    /// Gives what the next request must list, and what it must forget.
    pub fn ask(&mut self, wanted: Wanted) -> (Wanted, Vec<i32>) {
        let before = std::mem::replace(&mut self.asked, wanted);
        if self.id == 0 {
            return (self.asked.clone(), Vec::new());
        }
        let changed =
            self.asked.iter().filter(|(partition, now)| before.get(partition) != Some(now));
        let forgotten = before.keys().filter(|partition| !self.asked.contains_key(partition));
        (
            changed.map(|(partition, now)| (*partition, *now)).collect(),
            forgotten.map(|partition| *partition as i32).collect(),
        )
    }

    /// An `id` of 0 means that the broker keeps no session.
    pub fn answered(&mut self, id: i32) {
        self.id = id;
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_are_sent_while_the_session_lasts() {
        let mut session = Session::default();
        assert_eq!(session.ask([(0, (5, 1)), (1, (5, 1)), (2, (5, 1))].into()).0.len(), 3);
        session.answered(77);
        let wanted = Wanted::from([(0, (5, 1)), (1, (9, 1))]);
        assert_eq!(session.ask(wanted.clone()), ([(1, (9, 1))].into(), vec![2]));
        session.answered(0);
        assert_eq!((session.ask(wanted.clone()), session.epoch), ((wanted, vec![]), 0));
    }
}
