//! Replays `tests/clients/tools/NAME.txt`: command lines, each followed by its output.
//!
//! | A line that begins with | Is |
//! |---|---|
//! | `$ ` | run once |
//! | `? ` | run until it gives its output, for what a broker does in its own time |
//! | `# ` | a comment |
//!
//! With `KRING_RECORD=1` the outputs are written instead of checked. Record from Kafka.

use std::time::Duration;
use std::{env, fs, thread};

use super::barrier::Barrier;
use super::shell::Shell;
use crate::harness::{Client, eventually_ok};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/tools");
const PAUSE_BEFORE_RECORDING: Duration = Duration::from_secs(2);

pub struct Session {
    barrier: Barrier,
    shell: Shell,
}

impl Session {
    /// `client` has the address of one broker.
    pub fn start(client: &Client) -> Self {
        Self { barrier: Barrier::new(client), shell: Shell::start(client.bootstrap()) }
    }

    pub fn replay(&mut self, name: &str) {
        let path = format!("{FOLDER}/{name}.txt");
        let entries = entries(&fs::read_to_string(&path).unwrap());
        if env::var_os("KRING_RECORD").is_some() {
            let record = |(line, _): (String, _)| format!("{line}\n{}", self.record(&line));
            return fs::write(path, entries.into_iter().map(record).collect::<String>()).unwrap();
        }
        for (line, expected) in entries {
            let mut attempt = |command| match self.run(command) {
                output if output.trim_end() == expected.trim_end() => Ok(()),
                output => Err(format!("{name}: {line}\n{output}-- instead of\n{expected}")),
            };
            match line.split_at(2) {
                ("$ ", command) => attempt(command).unwrap_or_else(|error| panic!("{error}")),
                ("? ", command) => eventually_ok("the output is right", || attempt(command)),
                _ => {}
            }
        }
    }

    fn record(&mut self, line: &str) -> String {
        let (mark, command) = line.split_at(2);
        match mark {
            "# " => return String::new(),
            "? " => thread::sleep(PAUSE_BEFORE_RECORDING),
            _ => {}
        }
        let output = self.run(command);
        if output.is_empty() { output } else { format!("{}\n\n", output.trim_end()) }
    }

    fn run(&mut self, command: &str) -> String {
        // A tool asks any broker, which may not know yet what the last tool changed.
        self.barrier.pass();
        self.shell.run(command)
    }
}

/// Each marked line, with the text up to the next.
fn entries(transcript: &str) -> Vec<(String, String)> {
    let mut entries: Vec<(String, String)> = Vec::new();
    for line in transcript.lines() {
        match ["$ ", "? ", "# "].iter().any(|mark| line.starts_with(mark)) {
            true => entries.push((line.to_owned(), String::new())),
            false => entries.last_mut().expect("a marked line first").1 += &format!("{line}\n"),
        }
    }
    entries
}
