//! The host that a generator ran on.

use std::fs::read_to_string;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub kernel: String,
    pub processor: String,
    pub cpus: usize,
    pub memory_bytes: u64,
}

impl Machine {
    pub fn this() -> Self {
        let system = rustix::system::uname();
        let processors = read_to_string("/proc/cpuinfo").unwrap_or_default();
        let memory = read_to_string("/proc/meminfo").unwrap_or_default();
        let kilobytes = values(&memory, "MemTotal")
            .next()
            .and_then(|value| value.split(' ').next()?.parse().ok());
        Self {
            name: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            processor: values(&processors, "model name")
                .next()
                .map_or(system.machine().to_string_lossy().into(), Into::into),
            cpus: values(&processors, "processor").count(),
            memory_bytes: kilobytes.unwrap_or(0u64) << 10,
        }
    }
}

fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}
