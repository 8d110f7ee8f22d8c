//! One real kring process.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use kring_wire::ids::PartitionId;
use tempfile::TempDir;

use super::{
    Client, Connection, PATIENCE, Port, Process, Program, eventually_some, scratch_directory,
};

/// A kring with its own directory and ports, which it keeps over restarts.
pub struct Broker {
    process: Option<Process>,
    executable: PathBuf,
    settings: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
    /// Commands that set up the process, each of which runs the rest of the line.
    launchers: Vec<String>,
    earlier_logs: String,
    directory: TempDir,
    port: Port,
    http_port: Port,
}

impl Broker {
    /// A standalone broker that is ready. Settings are `key=value`; it has two shards unless told.
    #[track_caller]
    pub fn start(settings: &[&str]) -> Self {
        let mut broker = Self::new(settings);
        broker.restart();
        broker
    }

    /// The same, not started yet.
    pub fn new(settings: &[&str]) -> Self {
        let mut broker = Self {
            process: None,
            executable: env!("CARGO_BIN_EXE_kring").into(),
            settings: BTreeMap::new(),
            environment: BTreeMap::new(),
            launchers: Vec::new(),
            earlier_logs: String::new(),
            directory: scratch_directory(),
            port: Port::reserve(),
            http_port: Port::reserve(),
        };
        broker.set("kring.shards=2");
        broker.set(&format!("listeners=PLAINTEXT://{}", broker.address()));
        broker.set(&format!("kring.http.listener={}", broker.http_port.address()));
        broker.set(&format!("log.dirs={}", broker.log_dir().display()));
        settings.iter().for_each(|setting| broker.set(setting));
        broker
    }

    /// Changes a setting, `key=value`, from the next start on. `{listeners}` is the usual one.
    pub fn set(&mut self, setting: &str) {
        let (key, value) = setting.split_once('=').expect("a setting is key=value");
        let value = value.replace("{listeners}", &format!("PLAINTEXT://{}", self.address()));
        self.settings.insert(key.to_owned(), value);
    }

    pub fn setting(&self, key: &str) -> &str {
        &self.settings[key]
    }

    /// Sets an environment variable from the next start on.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.environment.insert(name.to_owned(), value.to_owned());
    }

    /// Runs another build of kring from the next start on.
    pub fn set_executable(&mut self, path: &Path) {
        self.executable = path.into();
    }

    /// Sets a limit from the next start on, by its name for `prlimit`, such as `nofile`.
    pub fn limit(&mut self, resource: &str, value: u64) {
        self.launchers.extend(["prlimit".into(), format!("--{resource}={value}")]);
    }

    /// From the next start on it has an ordinary user's limits, and its threads are counted alone.
    /// Call it before [`Self::limit`].
    pub fn run_unprivileged(&mut self) {
        let own_user = format!("--ruid={}", 200_000 + u32::from(self.port.number()));
        let words = match rustix::process::geteuid().is_root() {
            true => vec!["setpriv", &own_user, "--bounding-set=-ipc_lock,-sys_resource,-sys_admin"],
            false => vec!["unshare", "--map-current-user"],
        };
        self.launchers.extend(words.into_iter().map(String::from));
    }

    /// The `kring serve` command line, for a start that is meant to fail: call `finish` on it.
    pub fn program(&self) -> Program {
        let mut program = match &self.launchers[..] {
            [] => Program::new("kring", &self.executable),
            [first, rest @ ..] => Program::new("kring", first).args(rest).arg(&self.executable),
        };
        program = program.named(&format!("kring at {}", self.address()));
        program = program.current_dir(self.directory.path()).arg("serve");
        for (key, value) in &self.settings {
            program = program.arg("--override").arg(format!("{key}={value}"));
        }
        self.environment.iter().fold(program, |program, (name, value)| program.env(name, value))
    }

    /// Starts a new process, after `kill -9` of one that still runs, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// The same without waiting.
    pub fn spawn(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill();
        }
        self.earlier_logs = self.log();
        self.process = Some(self.program().spawn());
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let address = self.http_port.address();
        self.process().wait_until_ready(|| matches!(http_get(&address, "/readyz"), Ok((200, _))));
    }

    /// The latest process, running or not.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("a broker that was started")
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        assert!(self.process().is_running(), "the broker ended by itself");
        self.process().kill();
    }

    /// SIGTERM, which must end the broker with status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.process().stop();
        assert!(status.success(), "SIGTERM ended the broker with {status}");
    }

    pub fn freeze(&mut self) {
        self.process().freeze();
    }

    pub fn thaw(&mut self) {
        self.process().thaw();
    }

    /// `127.0.0.1:PORT`, for Kafka clients.
    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn http_address(&self) -> String {
        self.http_port.address()
    }

    pub(super) fn show_log_on_failure(&self) {
        self.process.iter().for_each(Process::show_on_failure);
    }

    pub fn client(&self) -> Client {
        self.show_log_on_failure();
        Client::new(&self.address())
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.address())
    }

    /// The directory that `log.dirs` names, unless the test set that key itself.
    pub fn log_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// What `log.dirs` names. A relative path is within the broker's own directory.
    pub fn log_dirs(&self) -> Vec<PathBuf> {
        self.settings["log.dirs"].split(',').map(|path| self.directory.path().join(path)).collect()
    }

    /// Waits until no journal holds a batch of the partitions that `matter`.
    #[track_caller]
    pub fn wait_for_segments(&self, matter: impl Fn(PartitionId) -> bool) {
        let is_needed = |file: std::fs::DirEntry| {
            let name = file.file_name().into_string().unwrap();
            let contents = name.ends_with(".journal").then(|| std::fs::read(file.path()).ok());
            let records = kring_log::live_records(&name, &contents.flatten().unwrap_or_default());
            records.iter().any(|record| matter(record.destination.log))
        };
        super::eventually("the batches are in their segments", || {
            !self.log_dirs().iter().flat_map(std::fs::read_dir).flatten().flatten().any(is_needed)
        });
    }

    /// All that this broker's processes have logged.
    pub fn log(&self) -> String {
        let latest = self.process.as_ref().map(|process| process.stdout() + &process.stderr());
        self.earlier_logs.clone() + &latest.unwrap_or_default()
    }

    /// Waits until this process says that the partition has lost records, and runs the command
    /// that it gives. Returns what that prints.
    #[track_caller]
    pub fn accept_loss_of(&self, partition: &str) -> String {
        let command = eventually_some(&format!("the loss of {partition} is reported"), || {
            let log = self.process.as_ref()?.stderr();
            let mut lines = log.lines().rev().filter(|line| line.contains(partition));
            lines.find_map(|line| Some(line.split_once("`kring ")?.1.split_once('`')?.0.to_owned()))
        });
        Program::kring().args(command.split(' ')).run()
    }

    /// The status and the body of a page of the HTTP listener.
    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(&self.http_port.address(), path).unwrap()
    }

    /// The sum of a metric's series that have all these labels. There must be one.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let sum = self.find_metric(name, labels);
        sum.unwrap_or_else(|| panic!("no series {name} {labels:?} in\n{}", self.get("/metrics").1))
    }

    pub fn find_metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (_, page) =
            self.get(if name.starts_with("kafka_") { "/metrics/kafka" } else { "/metrics" });
        let value_if_chosen = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{label}={value:?}")))
            };
            let chosen = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            chosen.then(|| value.parse::<f64>().unwrap())
        };
        page.lines().filter_map(value_if_chosen).reduce(|sum, value| sum + value)
    }
}

pub fn http_get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // HTTP/1.0 rules out chunked bodies, and ends the body by closing.
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let status = reply.split(' ').nth(1).and_then(|status| status.parse().ok());
    let body = reply.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    status.zip(body).ok_or_else(|| io::Error::other(format!("not HTTP: {reply:?}")))
}
