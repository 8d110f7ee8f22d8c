//! What a launched server has logged during a run.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Has a JVM log its collections as `pause_in` reads them.
pub const GC_LOG_OPTION: &str = "-Xlog:gc:stdout:timemillis";
/// Of a longer log, the end is kept.
const MAX_KEPT_BYTES: u64 = 64 << 20;

pub struct Log {
    pub path: PathBuf,
    /// What is before this belongs to earlier runs.
    start: u64,
}

impl Log {
    pub fn at(path: PathBuf) -> Self {
        Self { path, start: 0 }
    }

    /// When each pause of its JVM ended, and its length.
    pub fn pauses(&self) -> Vec<(SystemTime, Duration)> {
        let lines = self.open().into_iter().flat_map(|log| BufReader::new(log).split(b'\n'));
        lines
            .map_while(Result::ok)
            .filter_map(|line| pause_in(str::from_utf8(&line).ok()?))
            .collect()
    }

    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        io::copy(&mut self.open()?, &mut File::create(path)?).map(drop)
    }

    pub fn end_run(&mut self) {
        self.start = self.path.metadata().map_or(self.start, |file| file.len());
    }

    fn open(&self) -> io::Result<impl Read> {
        let mut file = File::open(&self.path)?;
        let end = file.metadata()?.len();
        let start =
            file.seek(SeekFrom::Start(self.start.max(end.saturating_sub(MAX_KEPT_BYTES))))?;
        Ok(file.take(end.saturating_sub(start)))
    }
}

fn pause_in(line: &str) -> Option<(SystemTime, Duration)> {
    let (time, text) = line.strip_prefix('[')?.split_once("ms] GC(")?;
    let (_, millis) = text.split_once(" Pause ")?.1.strip_suffix("ms")?.rsplit_once(' ')?;
    let length = Duration::try_from_secs_f64(millis.replace(',', ".").parse::<f64>().ok()? / 1e3);
    Some((SystemTime::UNIX_EPOCH + Duration::from_millis(time.parse().ok()?), length.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pauses_of_this_run_are_found() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::at(folder.path().join("log"));
        let earlier = "[1000ms] GC(0) Pause Full (System.gc()) 9M->1M(16M) 70.000ms\n";
        std::fs::write(&log.path, earlier).unwrap();
        log.end_run();
        let later = "[2000ms] GC(1) Concurrent Mark Cycle 55.000ms\n\
            [3000ms] GC(2) Pause Young (Normal) (G1 Evacuation Pause) 51M->7M(1024M) 12.500ms\n";
        std::fs::write(&log.path, format!("{earlier}{later}")).unwrap();
        let end = SystemTime::UNIX_EPOCH + Duration::from_secs(3);
        assert_eq!(log.pauses(), [(end, Duration::from_micros(12_500))]);
    }
}
