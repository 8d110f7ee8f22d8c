//! The runs that one `run` asks for: each repeat of each combination on each target.

use std::path::{Path, PathBuf, absolute};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::job::{self, Variant};
use super::run::Arguments;
use super::{Exit, Stop, complain, judge, publish, usage};
use crate::conductor::interrupt::{self, Interrupt};
use crate::conductor::launcher::Launcher;
use crate::conductor::{Job, Target, conduct, is_run_of, progress};
use crate::output::{html, overview};
use crate::results::Outcome;
use crate::worker::pin;

const MAX_RUNS: usize = 10_000;

pub(super) struct Order<'a> {
    arguments: &'a Arguments,
    variants: Vec<Variant>,
    output: PathBuf,
    /// By run, whether an earlier command has left its result.
    is_done: Vec<bool>,
}

struct Step<'a> {
    job: &'a Job,
    target: &'a Target,
    path: PathBuf,
}

impl<'a> Order<'a> {
    pub fn prepare(arguments: &'a Arguments) -> Result<Self, Stop> {
        let mut warnings = Vec::new();
        let variants = job::prepare(arguments, &mut warnings);
        warnings.iter().for_each(|warning| complain("warning", warning));
        let output = arguments.output.clone().unwrap_or_else(default_output);
        let mut order =
            Self { arguments, variants: variants.map_err(usage)?, output, is_done: Vec::new() };
        order.check().map_err(usage)?;
        // Every client has a connection to every broker. If the limit stays, a connection says so.
        let files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).ok();
        pin(&order.variants[0].job.cpus.generator)?;
        Ok(order)
    }

    fn check(&mut self) -> Result<()> {
        let count = self.arguments.repeat * self.variants.len() * self.variants[0].targets.len();
        ensure!(count <= MAX_RUNS, "these are {count} runs; allowed: up to {MAX_RUNS}");
        self.arguments.html.iter().chain([&self.output]).try_for_each(|it| check_writable(it))?;
        if let Some(page) = self.arguments.html.as_deref().map(absolute).transpose()? {
            let is_page = |step: Step| absolute(step.path).is_ok_and(|result| result == page);
            let is_device = page.exists() && !page.is_file();
            ensure!(is_device || !self.steps().any(is_page), "--html would overwrite a result");
        }
        let is_done = |step: Step| Ok(self.arguments.resume && step.is_done()?);
        self.is_done = self.steps().map(is_done).collect::<Result<_>>()?;
        Ok(())
    }

    /// Targets take turns, so that a drift of the machine does not favour one.
    fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let once =
            self.variants.iter().flat_map(|it| it.targets.iter().map(|target| (&it.job, target)));
        let all = std::iter::repeat_n(once, self.arguments.repeat).flatten().zip(1..);
        all.map(|((job, target), number)| Step {
            job,
            target,
            path: numbered(&self.output, number),
        })
    }

    pub async fn carry_out(
        &self,
        launcher: &mut Launcher,
        interrupt: &Interrupt,
        show: fn(&str),
    ) -> Result<Exit> {
        let (mut exit, mut outcomes, count) = (Exit::Success, Vec::new(), self.is_done.len());
        let mut overheads = Vec::new();
        for (index, step) in self.steps().enumerate() {
            let mut outcome = if self.is_done[index] {
                progress::say(&format!(
                    "Run {} of {count} is in {}",
                    index + 1,
                    step.path.display()
                ));
                let outcome = Outcome::read(&step.path)?;
                exit = exit.max(judge(&outcome));
                outcome
            } else {
                self.announce(index, &step, &overheads);
                let (began, logs) = (Instant::now(), step.logs());
                let run =
                    conduct(step.job, step.target, logs.as_deref(), launcher, interrupt).await;
                overheads.push(began.elapsed().saturating_sub(step.planned()));
                let outcome = Outcome::of(run);
                exit = exit.max(publish(&outcome, &step.path, show)?);
                outcome
            };
            // One combination that fails says nothing of the others.
            let is_over = outcome.run.failure.is_some() && self.arguments.sweep.is_empty();
            if self.arguments.html.is_none() {
                outcome.run.slots = Vec::new();
            }
            outcomes.push(outcome);
            if is_over || interrupt.is_raised() {
                break;
            }
        }
        if outcomes.len() > 1 {
            show(&format!("\n{}", overview::table(&outcomes)));
        }
        if let Some(path) = &self.arguments.html {
            html::write(&outcomes, path)?;
            show(&format!("Report: {}\n", path.display()));
        }
        if interrupt.is_raised() && count > 1 {
            let flags = format!("--output {} --resume", self.output.display());
            progress::say(&format!("To go on, run the same command with {flags}"));
            exit = exit.max(if outcomes.len() < count { Exit::Doubt } else { Exit::Success });
        }
        Ok(exit)
    }

    /// Each run that is left takes its planned time, and what the earlier ones took beyond theirs.
    fn announce(&self, index: usize, step: &Step, overheads: &[Duration]) {
        let count = self.is_done.len();
        if count == 1 {
            return;
        }
        let overhead = overheads.iter().sum::<Duration>() / overheads.len().max(1) as u32;
        let left = self.steps().zip(&self.is_done).skip(index).filter(|(_, is_done)| !**is_done);
        let left: Duration = left.map(|(step, _)| step.planned() + overhead).sum();
        let left = humantime::format_duration(Duration::from_secs(left.as_secs().max(1)));
        let varied = step.job.varied.0.iter().map(|(key, value)| format!(", {key}={value}"));
        let (target, varied) = (step.target.name(), String::from_iter(varied));
        progress::say(&format!(
            "Run {} of {count}: {target}{varied}; about {left} left",
            index + 1
        ));
    }
}

impl Step<'_> {
    fn planned(&self) -> Duration {
        self.job.workload.warmup + self.job.workload.duration
    }

    /// Nothing belongs beside a device such as /dev/null.
    fn logs(&self) -> Option<PathBuf> {
        (self.path.is_file() || !self.path.exists()).then(|| self.path.with_extension("logs"))
    }

    fn is_done(&self) -> Result<bool> {
        let is_cut_short =
            |error: &anyhow::Error| error.downcast_ref().is_some_and(serde_json::Error::is_eof);
        let run = match self.path.is_file().then(|| Outcome::read(&self.path)) {
            None => return Ok(false),
            Some(Err(error)) if is_cut_short(&error) => return Ok(false),
            Some(outcome) => outcome.context("cannot resume")?.run,
        };
        let is_whole =
            run.failure.is_none() && !run.doubts.iter().any(|it| it == interrupt::REASON);
        ensure!(
            !is_whole || is_run_of(&run, self.job, self.target),
            "cannot resume: {} is the result of another run, build or machine; choose another --output",
            self.path.display()
        );
        Ok(is_whole)
    }
}

fn default_output() -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    format!("loadgen-{}.json", time.replace([':', '-'], "")).into()
}

fn numbered(output: &Path, number: usize) -> PathBuf {
    if number == 1 || (output.exists() && !output.is_file()) {
        return output.to_owned();
    }
    let mut name = output.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}.json"));
    output.with_file_name(name)
}

/// Finds out before the run, and leaves an older result as it is.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let checked = if path.exists() {
        access(path, Access::WRITE_OK)
    } else {
        access(folder.join("."), Access::WRITE_OK)
    };
    checked.with_context(|| format!("cannot write {}", path.display()))
}
