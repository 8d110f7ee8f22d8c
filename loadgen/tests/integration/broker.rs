//! A standalone kring that a test owns.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use kafka_protocol::protocol::Request;
use kring_client::{Blocking, CallError, Connection};

use crate::lab::{LOADGEN, Lab, eventually};

pub struct Broker {
    child: Child,
    pub address: String,
    pub http: String,
    _lab: Lab,
}

impl Broker {
    pub fn start() -> Self {
        Self::advertising(None)
    }

    pub fn advertising(advertised: Option<&str>) -> Self {
        Self::with(advertised, "")
    }

    /// `more` overrides the usual settings. `{address}` in it is the broker's own.
    pub fn with(advertised: Option<&str>, more: &str) -> Self {
        let (lab, [address, http]) = (Lab::new(), free_addresses());
        let settings = [
            format!("listeners=PLAINTEXT://{address}"),
            format!("advertised.listeners=PLAINTEXT://{}", advertised.unwrap_or(&address)),
            format!("log.dirs={}", lab.path("data").display()),
            format!("kring.http.listener={http}"),
            "kring.shards=1\ngroup.initial.rebalance.delay.ms=0".into(),
            "offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1".into(),
            "transaction.state.log.num.partitions=1".into(),
            more.replace("{address}", &address),
        ];
        lab.write("server.properties", settings.join("\n"));
        let log = File::create(lab.path("log")).unwrap();
        let mut command = Command::new(Path::new(LOADGEN).with_file_name("kring"));
        command
            .arg("serve")
            .arg(lab.path("server.properties"))
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut child = command.spawn().expect("kring is built by `cargo test --workspace`");
        // A connection proves nothing: another test's child holds the port between fork and exec.
        eventually("kring to answer", || {
            assert!(child.try_wait().unwrap().is_none(), "kring ended:\n{}", lab.read("log"));
            call(&address, &ApiVersionsRequest::default(), 0).ok()
        });
        Self { child, address, http, _lab: lab }
    }

    pub fn flag(&self) -> String {
        format!("--bootstrap-server {}", self.address)
    }

    pub fn call<R: Request>(&self, request: &R, version: i16) -> R::Response {
        call(&self.address, request, version).unwrap()
    }

    /// The sum of its series.
    pub fn metric(&self, name: &str) -> f64 {
        let (mut stream, mut page) = (TcpStream::connect(&self.http).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let values = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit(' ').next());
        values.map(|value| value.parse::<f64>().unwrap()).sum()
    }

    pub fn topics(&self) -> Vec<String> {
        let topics = self.call(&MetadataRequest::default().with_topics(None), 9).topics;
        topics
            .iter()
            .filter(|topic| !topic.is_internal)
            .map(|topic| topic.name.clone().unwrap().to_string())
            .collect()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Below the ephemeral range, nobody takes a port by chance before its server does.
pub fn free_addresses<const N: usize>() -> [String; N] {
    let bind = || TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..20_000))).ok();
    let free = [(); N].map(|()| eventually("a free port", bind));
    free.map(|listener| listener.local_addr().unwrap().to_string())
}

fn call<R: Request>(address: &str, request: &R, version: i16) -> Result<R::Response, CallError> {
    Connection::new(Blocking(TcpStream::connect(address)?), "tests").call_blocking(version, request)
}
