//! Chooses the log directory for a new replica, by free space and load. It has no I/O and no clock.

use std::time::Duration;

use kring_runtime::Space;

/// Differences in written bytes below this do not decide a placement.
const LOAD_STEP_BYTES_PER_SECOND: u64 = 8 << 20;
/// Free space counts in these parts of the roomiest directory's, so near-equal disks are equal.
const SPACE_STEPS: u64 = 8;
/// With less than this part of its disk free, a directory is the last resort.
const NEARLY_FULL: u64 = 20;
/// Every number of space steps divides it.
const COMMON_MULTIPLE: u64 = 840;

/// By place in `log.dirs`.
pub struct DiskLoads(Vec<DiskLoad>);

#[derive(Clone, Default)]
struct DiskLoad {
    is_offline: bool,
    is_cordoned: bool,
    partitions: u64,
    space: Space,
    traffic_steps: u64,
    /// Since the last measurement.
    written_bytes: u64,
}

impl DiskLoads {
    pub fn new(directories: usize) -> Self {
        Self(vec![DiskLoad::default(); directories])
    }

    pub fn directories(&self) -> usize {
        self.0.len()
    }

    pub fn note_written(&mut self, directory: usize, bytes: u64) {
        self.0[directory].written_bytes += bytes;
    }

    pub fn set_measured(&mut self, spaces: Vec<Space>, elapsed: Duration) {
        for (load, space) in self.0.iter_mut().zip(spaces) {
            let rate = std::mem::take(&mut load.written_bytes) / elapsed.as_secs().max(1);
            (load.space, load.traffic_steps) = (space, rate / LOAD_STEP_BYTES_PER_SECOND);
        }
    }

    pub fn set_cordoned(&mut self, is_cordoned: impl Fn(usize) -> bool) {
        self.0.iter_mut().enumerate().for_each(|(place, it)| it.is_cordoned = is_cordoned(place));
    }

    /// `siblings` has the number of the topic's replicas in each directory.
    pub fn choose(&self, preferred: Option<usize>, siblings: &[u64]) -> Option<usize> {
        let online = || self.0.iter().enumerate().filter(|(_, load)| !load.is_offline);
        let most_free = online().map(|(_, load)| load.space.free_bytes).max()?;
        let step_bytes = most_free.div_ceil(SPACE_STEPS).max(1);
        let rank = |&(place, load): &(usize, &DiskLoad)| {
            let Space { total_bytes, free_bytes, .. } = load.space;
            let per_space =
                |count| count * COMMON_MULTIPLE / free_bytes.div_ceil(step_bytes).max(1);
            (
                // A replica that is assigned here must go somewhere.
                load.is_cordoned,
                preferred != Some(place),
                free_bytes < total_bytes / NEARLY_FULL,
                per_space(siblings[place]),
                load.traffic_steps,
                per_space(load.partitions + 1),
            )
        };
        online().min_by_key(rank).map(|(place, _)| place)
    }

    pub fn add(&mut self, directory: usize) {
        let busiest = self.0.iter().map(|load| load.traffic_steps).max().unwrap_or(0);
        let load = &mut self.0[directory];
        load.partitions += 1;
        // It is expected to bring some traffic, or all new partitions would go to one idle disk.
        load.traffic_steps = busiest.min(load.traffic_steps + 1);
    }

    pub fn remove(&mut self, directory: usize) {
        self.0[directory].partitions -= 1;
    }

    pub fn take_offline(&mut self, directory: usize) {
        self.0[directory].is_offline = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Disks of 1000 GB, each with its free gigabytes and its steps of traffic.
    fn disks(measured: &[(u64, u64)]) -> DiskLoads {
        let mut loads = DiskLoads::new(measured.len());
        for (place, &(_, steps)) in measured.iter().enumerate() {
            loads.note_written(place, steps * LOAD_STEP_BYTES_PER_SECOND);
        }
        let space = |&(free, _): &(u64, u64)| Space {
            device: 0,
            total_bytes: 1000 << 30,
            free_bytes: free << 30,
        };
        loads.set_measured(measured.iter().map(space).collect(), Duration::from_secs(1));
        loads
    }

    /// Places topics of `partitions` each, and returns how many each directory got.
    fn place(loads: &mut DiskLoads, topics: usize, partitions: usize) -> Vec<u64> {
        let mut counts = vec![0; loads.directories()];
        for _ in 0..topics {
            let mut siblings = vec![0; counts.len()];
            for _ in 0..partitions {
                let chosen = loads.choose(None, &siblings).unwrap();
                loads.add(chosen);
                siblings[chosen] += 1;
                counts[chosen] += 1;
            }
        }
        counts
    }

    #[test]
    fn near_equal_disks_get_equal_shares() {
        assert_eq!(place(&mut disks(&[(900, 0), (850, 0), (890, 0)]), 1, 30), [10, 10, 10]);
        assert_eq!(place(&mut DiskLoads::new(3), 30, 1), [10, 10, 10]);
    }

    #[test]
    fn shares_follow_the_free_space() {
        assert_eq!(place(&mut disks(&[(200, 0), (800, 0)]), 1, 50), [10, 40]);
        assert_eq!(place(&mut disks(&[(200, 0), (800, 0)]), 50, 1), [10, 40]);
    }

    #[test]
    fn a_busy_disk_is_spared_but_a_topic_is_still_spread() {
        assert_eq!(place(&mut disks(&[(800, 5), (800, 0)]), 5, 1), [0, 5]);
        assert_eq!(place(&mut disks(&[(800, 5), (800, 0)]), 1, 5), [2, 3]);
    }

    #[test]
    fn a_nearly_full_disk_is_the_last_resort() {
        let mut loads = disks(&[(49, 0), (60, 9)]);
        assert_eq!(place(&mut loads, 1, 10), [0, 10]);
        loads.take_offline(1);
        assert_eq!(place(&mut loads, 1, 10), [10, 0]);
    }

    #[test]
    fn a_preferred_directory_wins_unless_it_is_offline() {
        let mut loads = disks(&[(900, 0), (10, 9)]);
        assert_eq!(loads.choose(Some(1), &[0, 9]), Some(1));
        loads.take_offline(1);
        assert_eq!(loads.choose(Some(1), &[0, 0]), Some(0));
        loads.take_offline(0);
        assert_eq!(loads.choose(Some(1), &[0, 0]), None);
    }
}
