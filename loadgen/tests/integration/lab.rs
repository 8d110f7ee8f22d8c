//! A folder in which a test writes files and runs the generator.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const LOADGEN: &str = env!("CARGO_BIN_EXE_kring-loadgen");

/// A busy test machine makes the generator late, which these tests are not about.
const COMMON_FIELDS: &str = "messageSize: 100\nwarmup: 0s\nlatenessLimit: 1h\n";

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(400);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with_workload(fields: &str) -> Self {
        let lab = Self::new();
        lab.write("w.yaml", format!("{COMMON_FIELDS}{fields}"));
        lab
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Writes `d.yaml`. Settings are separated by spaces.
    pub fn write_driver(&self, producer: &str, consumer: &str) {
        let [producer, consumer] =
            [producer, consumer].map(|settings| settings.replace(' ', "\n  "));
        self.write(
            "d.yaml",
            format!(
                "name: test\nproducerConfig: |\n  {producer}\nconsumerConfig: |\n  {consumer}\n"
            ),
        );
    }

    /// Arguments are separated by spaces. A launched cluster's data goes to `temporary`, and
    /// the file `input` is standard input.
    pub fn start(&self, arguments: &str) -> Running {
        let log = self.path(format!("log-{}", fastrand::u64(..)));
        let output = File::create(&log).unwrap();
        let mut command = Command::new(LOADGEN);
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env("TMPDIR", self.path("temporary"))
            // No launched broker would start with it.
            .env("KAFKA_NUM_PARTITIONS", "from the user's shell");
        command.stdin(File::open(self.path("input")).map_or(Stdio::null(), Stdio::from));
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Running { child, log }
    }

    pub fn command(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    /// Runs `w.yaml`, expects a healthy run, and gives its result.
    pub fn run(&self, flags: &str) -> Value {
        self.command(&format!("run w.yaml --output r.json {flags}")).expect_health();
        self.json("r.json")
    }
}

pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn await_text(&mut self, text: &str) {
        self.await_that(text, |running| running.output().contains(text));
    }

    pub fn await_that(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended early:\n{}", self.output());
            holds(self).then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn children(&self) -> Vec<String> {
        let listed =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.child.id())).unwrap();
        listed.split_whitespace().map(str::to_owned).collect()
    }

    pub fn finish(mut self) -> Finished {
        let status = eventually("the generator to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), output: self.output() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Finished {
    pub code: Option<i32>,
    pub output: String,
}

impl Finished {
    #[track_caller]
    pub fn expect(&self, code: i32, text: &str) {
        assert!(
            self.code == Some(code) && self.output.contains(text),
            "exit {:?}:\n{}",
            self.code,
            self.output
        );
    }

    /// A busy test machine may keep a short run from its rate, but nothing else may be wrong.
    #[track_caller]
    pub fn expect_health(&self) {
        let mut doubts = self.output.lines().filter(|line| line.starts_with("NOT VALID"));
        let only_slow = self.code == Some(3) && doubts.all(|line| line.contains("rate was missed"));
        assert!(self.code == Some(0) || only_slow, "exit {:?}:\n{}", self.code, self.output);
    }
}

#[track_caller]
pub fn number(value: &Value, pointer: &str) -> f64 {
    value
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("there is no number at {pointer}"))
}

/// Acknowledged, lost, duplicated and reordered.
pub fn fates(result: &Value) -> [u64; 4] {
    ["acked", "lost", "duplicated", "reordered"]
        .map(|name| number(result, &format!("/measured/{name}")) as u64)
}
