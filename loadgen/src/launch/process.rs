//! A child process that cannot outlive this one.

use std::ffi::OsString;
use std::fs::{DirEntry, File, read_dir, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use crate::clock::seconds;
use crate::output::summary::cpu_list;
use crate::worker::pin;

/// The hidden subcommand that leads to `become_child`.
pub const CHILD_COMMAND: &str = "child";

/// Killed, with its process group, when dropped.
pub struct Process {
    child: Child,
    ended: Option<ExitStatus>,
}

/// The counts are since its start.
#[derive(Clone, Copy)]
pub struct Status {
    pub id: u32,
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub disk_bytes: Option<u64>,
    pub is_stopped: bool,
}

impl Process {
    /// A server would take some of the shell's variables for settings, which no result would show.
    pub fn spawn_server(command: &[OsString], cpus: &[usize], output: File) -> Result<Self> {
        let is_setting = |name: &OsString| {
            name == "CLUSTER_ID" || name.as_encoded_bytes().starts_with(b"KAFKA_")
        };
        Self::spawn(
            command,
            cpus,
            output,
            std::env::vars_os().filter(|(name, _)| !is_setting(name)),
        )
    }

    /// Only the main thread may call this: the child dies with the thread that started it.
    pub fn spawn(
        command: &[OsString],
        cpus: &[usize],
        output: File,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let child = Command::new("/proc/self/exe")
            .env_clear()
            .envs(variables)
            .args([CHILD_COMMAND, &cpu_list(cpus), "--"])
            .args(command)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            // Out of reach of the terminal's Ctrl-C, so that a run can end in order.
            .process_group(0)
            .spawn();
        Ok(Self { child: child.context("cannot start a process")?, ended: None })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.ended().is_none() {
            // It fails only if the process ended this instant.
            kill_process_group(Pid::from_child(&self.child), signal).ok();
        }
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.ended = self.ended.or_else(|| self.child.try_wait().ok().flatten());
        self.ended
    }

    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.ended() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn status(&self) -> Option<Status> {
        let process = procfs::process::Process::new(self.id() as i32).ok();
        let process = process.filter(|_| self.ended.is_none())?;
        let stat = process.stat().ok()?;
        Some(Status {
            id: self.id(),
            cpu_seconds: (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
            resident_bytes: stat.rss * procfs::page_size(),
            disk_bytes: process.io().ok().map(|io| io.read_bytes + io.write_bytes),
            is_stopped: stat.state == 'T',
        })
    }

    /// Seconds of CPU so far in the JIT compiler threads, if this is a JVM.
    pub fn compiler_seconds(&self) -> f64 {
        let nanoseconds = |thread: DirEntry| -> Option<u64> {
            let read = |name| read_to_string(thread.path().join(name)).ok();
            // The kernel cuts "C2 CompilerThread0" short.
            read("comm").filter(|name| name.contains("CompilerThre"))?;
            read("schedstat")?.split(' ').next()?.parse().ok()
        };
        let threads = read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten();
        seconds(threads.flatten().filter_map(nanoseconds).sum())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().ok();
    }
}

/// Runs in the new process, where these calls need no `unsafe`, and returns only on failure.
pub fn become_child(cpus: &[usize], program: &OsString, arguments: &[OsString]) -> Error {
    match pin(cpus).and_then(|()| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) {
        Ok(()) => Error::new(Command::new(program).args(arguments).exec())
            .context(format!("cannot run {}", program.display())),
        Err(error) => error,
    }
}
