//! A real Apache ZooKeeper server.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;

use super::{Port, Process, Program, scratch_directory, unique};

/// Sessions of 0.4 s to 2 min are granted. Without syncs, data still survives `kill -9`.
const SETTINGS: &str = "\
clientPortAddress=127.0.0.1
admin.enableServer=false
tickTime=200
maxSessionTimeout=120000
maxClientCnxns=0
forceSync=no
preAllocSize=1024
";

pub struct ZooKeeper {
    /// For `kill`, `freeze` and `thaw`.
    pub process: Process,
    directory: TempDir,
    port: Port,
    jvm_options: String,
}

impl ZooKeeper {
    /// A server of the test's own, ready.
    pub fn start() -> Self {
        Self::start_with("", "")
    }

    /// The same with more lines in its `zoo.cfg`.
    pub fn start_with(more: &str, jvm_options: &str) -> Self {
        let (directory, port) = (scratch_directory(), Port::reserve());
        let data = directory.path().join("data");
        let settings =
            format!("{SETTINGS}clientPort={}\ndataDir={}\n{more}", port.number(), data.display());
        fs::write(directory.path().join("zoo.cfg"), settings).unwrap();
        Self {
            process: launch(&directory, &port, jvm_options),
            directory,
            port,
            jvm_options: jvm_options.into(),
        }
    }

    /// A connect string with a new chroot, not yet created, on a server that the tests share.
    pub fn shared_chroot() -> String {
        static SHARED: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);
        format!("{}/{}", SHARED.address(), unique("chroot"))
    }

    /// Starts again on the same port and data, after `kill -9` if it still runs.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.directory, &self.port, &self.jvm_options);
    }

    /// Its snapshots and transaction logs.
    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn address(&self) -> String {
        self.port.address()
    }
}

fn launch(directory: &TempDir, port: &Port, jvm_options: &str) -> Process {
    let mut process = Program::zookeeper_tool("org.apache.zookeeper.server.ZooKeeperServerMain")
        .arg(directory.path().join("zoo.cfg"))
        .env("JDK_JAVA_OPTIONS", jvm_options)
        .spawn();
    process.wait_until_ready(|| status(port).is_ok_and(|status| status.contains("Mode: ")));
    process
}

fn status(port: &Port) -> io::Result<String> {
    let mut stream = TcpStream::connect(port.address())?;
    // A starting server may accept a connection and never answer it.
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(b"srvr")?;
    io::read_to_string(stream)
}
