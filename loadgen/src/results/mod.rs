//! The result file: what was recorded, and the figures that follow from it.

pub mod brokers;
pub mod compare;
pub mod machine;
pub mod measured;
pub mod merge;
mod omb;
pub mod run;
pub mod spikes;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::measured::Measured;
use self::run::Run;

#[derive(Deserialize)]
pub struct Outcome {
    pub measured: Measured,
    pub run: Run,
}

#[derive(Serialize)]
struct Document<'a> {
    measured: &'a Measured,
    #[serde(flatten)]
    benchmark: Map<String, Value>,
    run: &'a Run,
}

impl Outcome {
    pub fn of(run: Run) -> Self {
        Self { measured: Measured::of(&run), run }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let parse = || {
            let mut outcome: Self = serde_json::from_reader(BufReader::new(file))?;
            let Run { format, slot_seconds, seconds, .. } = outcome.run;
            ensure!(
                (1..=run::FORMAT).contains(&format),
                "its format is {format}; allowed: 1 to {}",
                run::FORMAT
            );
            outcome.run.format = run::FORMAT;
            ensure!(
                (0.001..1e9).contains(&slot_seconds) && (0.0..1e9).contains(&seconds),
                "its times are out of range"
            );
            Ok(outcome)
        };
        parse().with_context(|| format!("{} is not a result of kring-loadgen", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let document = Document {
            measured: &self.measured,
            benchmark: omb::fields(&self.run),
            run: &self.run,
        };
        let write = || {
            let mut out = BufWriter::new(File::create(path)?);
            serde_json::to_writer_pretty(&mut out, &document)?;
            writeln!(out)?;
            out.flush()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
