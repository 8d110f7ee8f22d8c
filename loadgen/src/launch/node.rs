//! One server of a launched cluster, through its restarts.

use std::ffi::OsString;
use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kring_client::properties::escape;

use super::logs::Log;
use super::process::{Process, Status};
use super::recipe::Settings;
use crate::results::run::ProcessUsage;

const LOG_LINES_SHOWN: usize = 12;

pub struct Node {
    pub port: u16,
    /// The same, unless clients have a secure listener of their own.
    pub client_port: u16,
    /// Where a kring broker serves HTTP.
    pub http: Option<String>,
    pub log: Log,
    pub process: Option<Process>,
    /// Killed, frozen or restarting on purpose.
    pub down: bool,
    pub usage: ProcessUsage,
    pub started: Instant,
    /// Of the running process, as far as `usage` has them.
    cpu_seconds_counted: f64,
    compiler_seconds_counted: f64,
}

impl Node {
    pub fn new(name: String, root: &Path, port: u16, cpus: &[usize]) -> Result<Self> {
        let folder = root.join(name.replace(' ', "-"));
        std::fs::create_dir_all(folder.join("data"))?;
        let log = Log::at(folder.join("log"));
        let usage = ProcessUsage { name, folder, cpus: cpus.to_vec(), ..ProcessUsage::default() };
        Ok(Self {
            port,
            client_port: port,
            http: None,
            log,
            process: None,
            down: false,
            usage,
            started: Instant::now(),
            cpu_seconds_counted: 0.0,
            compiler_seconds_counted: 0.0,
        })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn client_address(&self) -> String {
        format!("127.0.0.1:{}", self.client_port)
    }

    pub fn data(&self) -> PathBuf {
        self.usage.folder.join("data")
    }

    pub fn settings_file(&self) -> PathBuf {
        self.usage.folder.join("server.properties")
    }

    pub fn configure(&self, settings: &Settings) -> Result<()> {
        let line =
            |(key, value): (&String, &String)| format!("{}={}\n", escape(key), escape(value));
        Ok(std::fs::write(self.settings_file(), settings.iter().map(line).collect::<String>())?)
    }

    pub fn spawn(&self, command: &[OsString]) -> Result<Process> {
        Process::spawn_server(
            command,
            &self.usage.cpus,
            File::options().create(true).append(true).open(&self.log.path)?,
        )
    }

    pub fn start(&mut self, command: &[OsString]) -> Result<()> {
        self.usage.pid = self.process.insert(self.spawn(command)?).id();
        self.started = Instant::now();
        (self.cpu_seconds_counted, self.compiler_seconds_counted) = (0.0, 0.0);
        Ok(())
    }

    pub fn sample(&mut self) {
        if let Some(Status { cpu_seconds, resident_bytes, .. }) =
            self.process.as_ref().and_then(Process::status)
        {
            self.usage.cpu_seconds +=
                cpu_seconds - std::mem::replace(&mut self.cpu_seconds_counted, cpu_seconds);
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(resident_bytes);
        }
    }

    /// Gives the usage since the last call.
    pub fn take_usage(&mut self) -> ProcessUsage {
        self.sample();
        let counted = self.compiler_seconds_counted;
        self.compiler_seconds_counted =
            self.process.as_ref().map_or(counted, Process::compiler_seconds);
        // A compiler thread that has ended takes its time with it.
        let compiler_cpu_seconds = (self.compiler_seconds_counted - counted).max(0.0);
        let usage = ProcessUsage { compiler_cpu_seconds, ..self.usage.clone() };
        (self.usage.cpu_seconds, self.usage.peak_memory_bytes) = (0.0, 0);
        usage
    }

    /// Fails if the server has ended by itself.
    pub fn check(&mut self) -> Result<()> {
        match self.process.as_mut().and_then(Process::ended) {
            Some(status) => bail!("{} ended ({status}){}", self.usage.name, self.last_words()),
            None => Ok(()),
        }
    }

    pub fn last_words(&self) -> String {
        let log = std::fs::read(&self.log.path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..]
            .iter()
            .map(|line| format!("\n  {line}"))
            .collect()
    }
}

/// Ports below the ephemeral range, so that no outgoing connection takes one during a restart.
pub fn free_ports(count: usize) -> Result<Vec<u16>> {
    let bound = (0..10_000)
        .filter_map(|_| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..20_000))).ok());
    let held: Vec<TcpListener> = bound.take(count).collect();
    let ports: Vec<u16> =
        held.iter().filter_map(|listener| Some(listener.local_addr().ok()?.port())).collect();
    Some(ports)
        .filter(|ports| ports.len() == count)
        .context("there are too few free ports on loopback")
}
