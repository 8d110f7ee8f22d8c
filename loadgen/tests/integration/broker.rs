//! A standalone kring that a test owns, or for a conformance case a Kafka.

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
        let mut command = Command::new(Path::new(LOADGEN).with_file_name("kring"));
        command.arg("serve");
        Self::spawn(command, lab, address, http)
    }

    /// The kind that `KRING_CONFORMANCE` names.
    pub fn chosen(advertised: Option<&str>, more: &str) -> Self {
        if !is_kafka_chosen() {
            return Self::with(advertised, more);
        }
        let (lab, [address, inner, controller]) = (Lab::new(), free_addresses());
        let advertised = advertised.unwrap_or(&address);
        let settings = [
            format!("listeners=PLAINTEXT://{address},INNER://{inner},CONTROLLER://{controller}"),
            format!("advertised.listeners=PLAINTEXT://{advertised},INNER://{inner}"),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
            "inter.broker.listener.name=INNER\ncontroller.listener.names=CONTROLLER".into(),
            format!("node.id=1\nprocess.roles=broker,controller\ncontroller.quorum.voters=1@{controller}"),
            format!("log.dirs={}", lab.path("data").display()),
            "offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1".into(),
            "transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1".into(),
            format!("transaction.state.log.num.partitions=1\n{more}"),
        ];
        lab.write("server.properties", settings.join("\n"));
        let jars = format!("{}/libs/*", std::env::var("KAFKA_HOME").expect("KAFKA_HOME is set"));
        let java = |class: &str| {
            let mut command = Command::new("java");
            command.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", &jars, class]);
            command
        };
        let mut format = java("kafka.tools.StorageTool");
        format.args(["format", "-t", "a3JpbmctbG9hZGdlbi1sYQ", "-c"]);
        let formatted = format.arg(lab.path("server.properties")).output().unwrap();
        assert!(formatted.status.success(), "{formatted:?}");
        Self::spawn(java("kafka.Kafka"), lab, address, String::new())
    }

    fn spawn(mut command: Command, lab: Lab, address: String, http: String) -> Self {
        let log = File::create(lab.path("log")).unwrap();
        command.arg(lab.path("server.properties")).stdout(log.try_clone().unwrap()).stderr(log);
        let mut child = command.spawn().expect("kring is built by `cargo test --workspace`");
        // A connection proves nothing: another test's child holds the port between fork and exec.
        eventually("the broker to answer", || {
            assert!(child.try_wait().unwrap().is_none(), "it ended:\n{}", lab.read("log"));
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

pub fn is_kafka_chosen() -> bool {
    std::env::var("KRING_CONFORMANCE").is_ok_and(|broker| broker == "kafka")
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
