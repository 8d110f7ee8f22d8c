//! One module for each target, and what they share.

pub mod batches;
pub mod coordinators;
pub mod decoding;
pub mod frames;
pub mod logins;
mod messages;
pub mod properties;
pub mod recovery;
#[path = "../../../crates/wire/src/tests/samples.rs"]
#[cfg_attr(not(test), expect(dead_code, reason = "libFuzzer does its own damage"))]
mod samples;
pub mod telemetry;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use tempfile::TempDir;

/// Parts an input. Unlike a length, it stays right when the fuzzer inserts or removes bytes.
const SEPARATOR: &[u8] = b"\xf5|\xf5";

/// Writes the seeds into the corpus, which is the first directory on libFuzzer's command line.
pub fn plant(seeds: fn() -> Vec<Vec<u8>>) {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let Some(corpus) = arguments.find(|path| path.is_dir()) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Fails if `work` holds more than `limit_bytes` of this thread's memory at any time.
#[track_caller]
fn within<T>(limit_bytes: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak <= limit_bytes as u64, "{peak} bytes were allocated, and {limit_bytes} may be");
    outcome.unwrap()
}

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(input);
    std::iter::from_fn(move || {
        let rest = unread?;
        let end = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        unread = end.map(|end| &rest[end + SEPARATOR.len()..]);
        Some(&rest[..end.unwrap_or(rest.len())])
    })
}

/// In memory, unless `TMPDIR` says otherwise.
fn scratch_directory() -> TempDir {
    tempfile::tempdir_in(std::env::var_os("TMPDIR").unwrap_or("/dev/shm".into())).unwrap()
}
