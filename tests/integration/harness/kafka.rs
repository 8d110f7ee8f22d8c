//! Real Apache Kafka in KRaft mode, each node both broker and controller.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Client, Connection, Port, Process, Program, scratch_directory};

const CLUSTER_ID: &str = "a3JpbmctdGVzdC1rYWZrYQ";

const SETTINGS: &str = "\
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
num.io.threads=4
num.network.threads=2
log.cleaner.dedupe.buffer.size=8388608
";

pub struct Kafka {
    /// For `kill`, `stop`, `freeze` and `thaw`. A node's index here is its id.
    pub processes: Vec<Process>,
    nodes: Vec<Node>,
}

struct Node {
    id: usize,
    directory: TempDir,
    port: Port,
    controller_port: Port,
    options: String,
}

impl Kafka {
    /// `count` nodes that are ready. Settings are `key=value`; `{id}` stands for the node's id,
    /// and `{listeners}` for its usual listeners. One that begins with `-D` is an option of the JVM.
    pub fn start(count: usize, settings: &[&str]) -> Self {
        let nodes: Vec<_> = (0..count).map(|id| Node::new(id, settings)).collect();
        nodes.iter().for_each(|node| node.format(&nodes, settings));
        let mut kafka = Self { processes: nodes.iter().map(Node::spawn).collect(), nodes };
        for (process, node) in kafka.processes.iter_mut().zip(&kafka.nodes) {
            process.wait_until_ready(|| node.live_brokers().len() == count);
        }
        kafka
    }

    /// Starts a node again on its data, after `kill -9` if it still runs.
    pub fn restart(&mut self, id: usize) {
        let (process, node) = (&mut self.processes[id], &self.nodes[id]);
        process.kill();
        *process = node.spawn();
        process.wait_until_ready(|| node.live_brokers().contains(&id));
    }

    /// Every node's address, for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.nodes.iter().map(|node| node.port.address()).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self) -> Client {
        self.processes.iter().for_each(Process::show_on_failure);
        Client::new(&self.bootstrap())
    }

    pub fn log_dir(&self, id: usize) -> PathBuf {
        self.nodes[id].log_dir()
    }
}

impl Node {
    fn new(id: usize, settings: &[&str]) -> Self {
        let options = settings.iter().filter(|it| it.starts_with("-D")).map(|it| format!("{it} "));
        let (port, controller_port) = (Port::reserve(), Port::reserve());
        Self {
            id,
            directory: scratch_directory(),
            port,
            controller_port,
            options: options.collect(),
        }
    }

    fn log_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn properties(&self) -> PathBuf {
        self.directory.path().join("server.properties")
    }

    fn format(&self, all: &[Node], settings: &[&str]) {
        let voter = |node: &Node| format!("{}@{}", node.id, node.controller_port.address());
        let voters: Vec<_> = all.iter().map(voter).collect();
        let (address, controller_address) = (self.port.address(), self.controller_port.address());
        let listeners = format!("PLAINTEXT://{address},CONTROLLER://{controller_address}");
        let lines = [
            SETTINGS.to_owned(),
            format!("node.id={}", self.id),
            format!("listeners={listeners}"),
            format!("controller.quorum.voters={}", voters.join(",")),
            format!("log.dirs={}", self.log_dir().display()),
            format!("offsets.topic.replication.factor={}", all.len()),
            format!("transaction.state.log.replication.factor={}", all.len()),
            format!("transaction.state.log.min.isr={}", all.len().min(2)),
            settings
                .join("\n")
                .replace("{id}", &self.id.to_string())
                .replace("{listeners}", &listeners),
        ];
        fs::write(self.properties(), lines.join("\n")).unwrap();
        Program::kafka_tool("kafka.tools.StorageTool")
            .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
            .arg(self.properties())
            .current_dir(self.directory.path())
            .run();
    }

    fn spawn(&self) -> Process {
        let name = format!("Kafka node {}", self.id);
        let program = Program::kafka_tool("kafka.Kafka").named(&name).arg(self.properties());
        program.env("JDK_JAVA_OPTIONS", &self.options).current_dir(self.directory.path()).spawn()
    }

    /// The ids that this node lists; none while it does not answer.
    fn live_brokers(&self) -> Vec<usize> {
        let reply = Connection::try_open(&self.port.address())
            .and_then(|mut connection| connection.try_metadata(&[]));
        let brokers = reply.map(|reply| reply.brokers).unwrap_or_default();
        brokers.iter().map(|broker| broker.node_id.0.try_into().unwrap()).collect()
    }
}
