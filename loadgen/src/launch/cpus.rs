//! Divides the CPUs between the generator and a launched cluster.

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::output::summary::cpu_list;

#[derive(Clone, Debug, PartialEq)]
pub struct Cpus {
    pub generator: Vec<usize>,
    /// For brokers and for commands.
    pub others: Vec<usize>,
}

impl Cpus {
    pub fn choose(
        generator: Option<Vec<usize>>,
        brokers: Option<Vec<usize>>,
        launching: bool,
    ) -> Result<Self> {
        let set = sched_getaffinity(None)?;
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect();
        for cpu in generator.iter().chain(&brokers).flatten() {
            ensure!(
                allowed.contains(cpu),
                "CPU {cpu} is not available; allowed: {}",
                cpu_list(&allowed)
            );
        }
        Ok(Self::divide(&allowed, generator, brokers, launching))
    }

    fn divide(
        allowed: &[usize],
        generator: Option<Vec<usize>>,
        brokers: Option<Vec<usize>>,
        launching: bool,
    ) -> Self {
        let beside = |taken: &[usize]| {
            let free: Vec<usize> =
                allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
            if free.is_empty() { allowed.to_vec() } else { free }
        };
        let generator = generator.unwrap_or_else(|| {
            let free = beside(brokers.as_deref().unwrap_or_default());
            let count = (allowed.len() / if launching { 4 } else { 2 }).clamp(1, free.len());
            free[free.len() - count..].to_vec()
        });
        Self { others: brokers.unwrap_or_else(|| beside(&generator)), generator }
    }

    /// Each broker has CPUs of its own if there are enough.
    pub fn of_broker(&self, rank: usize, brokers: usize) -> &[usize] {
        match self.others.len() / brokers {
            0 => &self.others,
            each => &self.others[rank * each..][..each],
        }
    }

    pub fn shared(&self) -> Vec<usize> {
        self.generator.iter().copied().filter(|cpu| self.others.contains(cpu)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_shared_only_when_there_are_too_few() {
        let eight = Cpus::divide(&[0, 1, 2, 3, 4, 5, 6, 7], None, None, true);
        assert_eq!(
            (&eight.generator[..], eight.of_broker(2, 3), eight.shared()),
            (&[6, 7][..], &[4, 5][..], vec![])
        );
        assert_eq!(Cpus::divide(&[0, 1], None, Some(vec![1]), true).generator, [0]);
        let one = Cpus::divide(&[3], None, None, true);
        assert_eq!((one.of_broker(2, 3), one.shared()), (&[3][..], vec![3]));
    }
}
