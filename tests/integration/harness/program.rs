//! Command lines: kring's own, Kafka's tools and real clients.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use super::{PATIENCE, Process};

/// A command to run with a time limit, or to leave running.
///
/// Begin with [`Program::kring`], or under the feature `peers` with `kafka_tool`, `java`,
/// `python`, `kcat` or `zookeeper_shell`.
#[must_use]
pub struct Program {
    name: String,
    command: Command,
    limit: Duration,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Program {
    pub fn new(name: &str, executable: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(executable);
        command.stdin(Stdio::piped());
        Self { name: name.to_owned(), command, limit: PATIENCE }
    }

    pub fn kring() -> Self {
        Self::new("kring", env!("CARGO_BIN_EXE_kring"))
    }

    /// Sets the label of the output that a failing test shows.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    /// Takes standard input from a file.
    pub fn input(mut self, path: impl AsRef<Path>) -> Self {
        self.command.stdin(File::open(path).unwrap());
        self
    }

    /// Replaces the default time limit, [`PATIENCE`].
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Starts the program and leaves it running.
    pub fn spawn(mut self) -> Process {
        Process::spawn(&self.name, &mut self.command)
    }

    /// Runs the program to its end, whatever its exit status.
    #[track_caller]
    pub fn finish(self) -> Finished {
        let limit = self.limit;
        let mut process = self.spawn();
        let status = process.wait_at_most(limit);
        Finished { status, stdout: process.stdout(), stderr: process.stderr() }
    }

    /// Runs the program, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(self) -> String {
        String::from_utf8_lossy(&self.run_for_bytes()).into_owned()
    }

    #[track_caller]
    pub fn run_for_bytes(mut self) -> Vec<u8> {
        let mut process = Process::spawn(&self.name, &mut self.command);
        let status = process.wait_at_most(self.limit);
        assert!(status.success(), "{} failed, {status}: {:?}", self.name, self.command);
        process.stdout_bytes()
    }
}
