//! A child process whose output goes to files.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::panic;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Once;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::janitor::{process_group, scratch_directory};
use super::waiting::{PATIENCE, eventually, retry};

const LINES_SHOWN: usize = 40;

/// A running program, killed when dropped.
pub struct Process {
    name: String,
    child: Child,
    output: TempDir,
}

impl Process {
    /// Starts `command`. `name` labels its output when the test fails.
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let output = scratch_directory();
        let child = command
            .stdout(File::create(output.path().join("stdout")).unwrap())
            .stderr(File::create(output.path().join("stderr")).unwrap())
            .process_group(process_group())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let process = Self { name: name.to_owned(), child, output };
        process.show_on_failure();
        process
    }

    /// Has the end of the output printed if the calling thread panics.
    pub fn show_on_failure(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                WATCHED.take().iter().for_each(show_output);
                report(panic);
            }));
        });
        let entry = (self.name.clone(), self.output.path().to_owned());
        WATCHED.with_borrow_mut(|watched| {
            if !watched.contains(&entry) {
                watched.push(entry);
            }
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far, byte for byte.
    pub fn stdout_bytes(&self) -> Vec<u8> {
        fs::read(self.output.path().join("stdout")).unwrap()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        read_lossily(&self.output.path().join("stdout"))
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        read_lossily(&self.output.path().join("stderr"))
    }

    /// Writes a line to the standard input of a program that was given no input file.
    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().expect("an open standard input"), "{line}").unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes standard input and waits for the end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.wait_at_most(PATIENCE)
    }

    #[track_caller]
    pub fn wait_at_most(&mut self, limit: Duration) -> ExitStatus {
        self.child.stdin = None;
        let Ok(status) = retry(limit, || self.child.try_wait().unwrap().ok_or(())) else {
            panic!("{} still runs after {limit:?}", self.name)
        };
        status
    }

    /// Waits until `is_ready`, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until_ready(&mut self, mut is_ready: impl FnMut() -> bool) {
        eventually(&format!("{} is ready", self.name), || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("{} ended before it was ready: {status}", self.name);
            }
            is_ready()
        });
    }

    /// `kill -9`. The process is gone on return.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGSTOP. Every thread stands still on return.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let is_stopped = |thread: fs::DirEntry| {
            let status = read_lossily(&thread.path().join("status"));
            status.is_empty() || status.contains("State:\tT")
        };
        eventually(&format!("{} is frozen", self.name), || {
            fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten().all(is_stopped)
        });
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

thread_local! {
    /// The name and the output directory of each process that this thread's test has used.
    static WATCHED: RefCell<Vec<(String, PathBuf)>> = const { RefCell::new(Vec::new()) };
}

fn show_output((name, directory): &(String, PathBuf)) {
    for stream in ["stdout", "stderr"] {
        let output = read_lossily(&directory.join(stream));
        let last: Vec<_> = output.lines().rev().take(LINES_SHOWN).collect();
        if !last.is_empty() {
            eprintln!("-- the end of the {stream} of {name}");
            last.iter().rev().for_each(|line| eprintln!("   {line:.400}"));
        }
    }
}

/// A file that is gone reads as empty.
fn read_lossily(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
