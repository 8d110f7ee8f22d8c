//! How to run what `tests/peers/install` installs.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::{PATIENCE, Program, scratch_directory};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// The tests are short, so the optimising compiler and a parallel collector only cost CPU.
const FRUGAL_JVM: [&str; 5] =
    ["-Xms32m", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// A path under `KRING_PEERS`, or else `target/peers`. It must exist.
pub fn peer(path: &str) -> PathBuf {
    let root = env::var_os("KRING_PEERS").unwrap_or_else(|| "target/peers".into());
    let path = Path::new(PROJECT).join(root).join(path);
    assert!(path.exists(), "{} is missing: run tests/peers/install", path.display());
    path
}

fn jars(folder: &str) -> String {
    format!("{}/*", peer(folder).display())
}

fn jvm(name: &str, class_path: impl AsRef<OsStr>) -> Program {
    Program::new(name, "java")
        .args(FRUGAL_JVM)
        .arg("-Djava.net.preferIPv4Stack=true")
        .arg(format!("-Dlog4j2.configurationFile={PROJECT}/tests/peers/log4j2.properties"))
        .arg("-Dlog4j2.disableJmx=true")
        .arg("-cp")
        .arg(class_path)
}

/// Compiles `tests/clients/CLASS.java`, once for each test process.
fn compiled(class: &str, libraries: &str) -> PathBuf {
    static COMPILED: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let classes = compiled.entry(class.to_owned()).or_insert_with(|| {
        let classes = scratch_directory().keep();
        Program::new("javac", "javac")
            .args(FRUGAL_JVM.map(|option| format!("-J{option}")))
            .args(["-proc:none", "-encoding", "UTF-8", "-cp", &jars(libraries), "-d"])
            .arg(&classes)
            .arg(format!("{PROJECT}/tests/clients/{class}.java"))
            .run();
        classes
    });
    classes.clone()
}

impl Program {
    /// A main class of Kafka, such as `org.apache.kafka.tools.TopicCommand`.
    pub fn kafka_tool(class: &str) -> Self {
        jvm(class, jars("kafka/libs")).arg(class)
    }

    /// `tests/clients/CLASS.java`, with Kafka's clients and Streams on the class path.
    pub fn java(class: &str) -> Self {
        Self::java_with(class, "kafka/libs")
    }

    /// The same with the jars in this folder of the peers. A class has one set of jars.
    pub fn java_with(class: &str, libraries: &str) -> Self {
        let classes = compiled(class, libraries);
        jvm(class, format!("{}:{}", classes.display(), jars(libraries))).arg(class)
    }

    /// `tests/clients/SCRIPT`, unbuffered, with confluent-kafka and kafka-python at hand.
    pub fn python(script: &str) -> Self {
        Self::new(script, peer("venv/bin/python"))
            .args(["-u", "-B"])
            .arg(format!("{PROJECT}/tests/clients/{script}"))
    }

    pub fn kcat(bootstrap: &str) -> Self {
        Self::new("kcat", "kcat").args(["-b", bootstrap])
    }

    /// Builds the Go program in `tests/clients/FOLDER`, and returns its path.
    pub fn build_go(folder: &str) -> PathBuf {
        let binary = scratch_directory().keep().join("program");
        Self::new("go", peer("go/bin/go"))
            .env("GOROOT", peer("go"))
            .current_dir(format!("{PROJECT}/tests/clients/{folder}"))
            .args(["build", "-o"])
            .arg(&binary)
            // A cold build compiles Go's standard library.
            .timeout(5 * PATIENCE)
            .run();
        binary
    }

    /// ZooKeeper's zkCli. The arguments are one command, such as `get /controller`.
    pub fn zookeeper_shell(connect: &str) -> Self {
        Self::zookeeper_tool("org.apache.zookeeper.ZooKeeperMain").args(["-server", connect])
    }

    pub(super) fn zookeeper_tool(class: &str) -> Self {
        jvm(class, jars("zookeeper/lib")).arg(class)
    }
}
