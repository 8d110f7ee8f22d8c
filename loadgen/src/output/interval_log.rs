//! HdrHistogram's interval log, in microseconds, with one tag for each kind of latency.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::results::measured::Span;
use crate::results::run::Run;

pub fn write(run: &Run, path: &Path) -> Result<()> {
    let write = || -> Result<()> {
        let (mut out, mut serializer) =
            (BufWriter::new(File::create(path)?), V2DeflateSerializer::new());
        let start = UNIX_EPOCH + Duration::from_millis(run.measured_from_ms);
        let mut log = IntervalLogWriterBuilder::new()
            .add_comment("Microseconds from the time at which a record was due.")
            .with_start_time(start)
            .with_base_time(start)
            .begin_log_with(&mut out, &mut serializer)?;
        for (second, span) in Span::pieces(run, 1.0) {
            let (since, length) =
                (Duration::from_secs_f64(second), Duration::from_secs_f64(span.seconds()));
            let lateness = span.merged(|slot| &slot.lateness);
            for (tag, histogram) in [
                ("produce", span.produce()),
                ("end_to_end", span.end_to_end()),
                ("schedule_lateness", lateness),
            ] {
                log.write_histogram(&histogram, since, length, Tag::new(tag))?;
            }
        }
        Ok(out.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
