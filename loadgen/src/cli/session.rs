//! `kring-loadgen session`

use std::io::{BufRead, Read, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::sync::mpsc;

use super::order::Order;
use super::{Exit, Stop, run, settle, show, show_aside, usage};
use crate::conductor::interrupt::Interrupt;
use crate::conductor::launcher::Launcher;
use crate::kafka::connection;

const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Parser)]
#[command(name = "run", no_binary_name = true)]
struct Line {
    #[command(flatten)]
    arguments: run::Arguments,
}

pub(super) fn run() -> Result<Exit, Stop> {
    Ok(connection::runtime()?.block_on(serve())?)
}

/// Standard output gets only the exit code of each run, so that a program can wait for it.
async fn serve() -> Result<Exit> {
    let (interrupt, allowed) = (Interrupt::listen()?, sched_getaffinity(None)?);
    let (mut lines, mut launcher, mut worst) = (read_lines(), Launcher::keeping(), Exit::Success);
    while let Ok(Some(line)) = interrupt.unless_raised(async { Ok(lines.recv().await) }).await {
        let line = line.context("cannot read standard input")?;
        if line.trim().is_empty() {
            continue;
        }
        // The run before has confined this thread to its generator's CPUs.
        sched_setaffinity(None, &allowed)?;
        let exit = settle(obey(&line, &mut launcher, &interrupt).await);
        show(&format!("{}\n", exit.code()));
        worst = worst.max(exit);
    }
    Ok(worst)
}

async fn obey(line: &str, launcher: &mut Launcher, interrupt: &Interrupt) -> Result<Exit, Stop> {
    let arguments = parse(line).map_err(usage)?;
    Ok(Order::prepare(&arguments)?.carry_out(launcher, interrupt, show_aside).await?)
}

fn parse(line: &str) -> Result<run::Arguments> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let words: Vec<String> = if line.starts_with('[') {
        serde_json::from_str(line).context("the line is not a JSON array of strings")?
    } else {
        line.split_whitespace().map(str::to_owned).collect()
    };
    let parsed = Line::try_parse_from(words)
        .map_err(|error| anyhow!("{}", error.to_string().trim_start_matches("error: ").trim()))?;
    Ok(parsed.arguments)
}

/// On a thread of its own, because a blocked read could not be given up at Ctrl-C.
fn read_lines() -> mpsc::Receiver<Result<String>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut lines = std::iter::from_fn(|| read_line().transpose());
        lines.try_for_each(|line| sender.blocking_send(line)).ok();
    });
    lines
}

fn read_line() -> Result<Option<String>> {
    let mut line = String::new();
    let bytes = stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)? as u64;
    ensure!(bytes < MAX_LINE_BYTES, "a line is longer than {MAX_LINE_BYTES} bytes");
    Ok((bytes > 0).then_some(line))
}
