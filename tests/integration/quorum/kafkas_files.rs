//! The files of a Kafka cluster run Kafka, and then kring, and Kafka's tools say the same of both.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{describe_where, wait_for_voters};
use crate::harness::{
    Backup, Batch, Client, Connection, Port, Process, Program, eventually, scratch_directory,
};

const CLUSTER_ID: &str = "a3JpbmctdGVzdC1rYWZrYQ";
const DIRECTORY_IDS: [&str; 3] =
    ["JEXY6aqzQY-32P5TStzaFg", "MvDxzVmcRsaTz33bUuRU6A", "07R5amHmR32VDA6jHkGbTA"];

/// What the files that come with Kafka have beside the node's place, with three replicas.
const USUAL: &str = "\
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
num.partitions=1
num.recovery.threads.per.data.dir=2
offsets.topic.replication.factor=3
share.coordinator.state.topic.replication.factor=3
share.coordinator.state.topic.min.isr=2
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
";

#[derive(Clone, Copy)]
enum Product {
    Kafka,
    Kring,
}

struct Node {
    id: i32,
    directory: TempDir,
    broker: Option<Port>,
    controller: Option<Port>,
}

/// The files of all nodes, with the controllers first.
struct Files {
    nodes: Vec<Node>,
    /// For `kafka-storage.sh format`.
    flags: Vec<String>,
}

impl Node {
    fn new(id: i32, is_broker: bool, is_controller: bool) -> Self {
        let (broker, controller) =
            (is_broker.then(Port::reserve), is_controller.then(Port::reserve));
        Self { id, directory: scratch_directory(), broker, controller }
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("server.properties")
    }

    fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn write(&self, quorum: &str) {
        let parts =
            [("broker", "PLAINTEXT", &self.broker), ("controller", "CONTROLLER", &self.controller)];
        let (roles, listeners): (Vec<_>, Vec<_>) = (parts.into_iter())
            .filter_map(|(role, name, port)| {
                Some((role, format!("{name}://{}", port.as_ref()?.address())))
            })
            .unzip();
        let (roles, listeners, data) = (roles.join(","), listeners.join(","), self.data());
        let text = format!(
            "process.roles={roles}\nnode.id={}\n{quorum}\nlisteners={listeners}\n\
             advertised.listeners={listeners}\ninter.broker.listener.name=PLAINTEXT\n\
             log.dirs={}\n{USUAL}",
            self.id,
            data.display()
        );
        fs::write(self.file(), text).unwrap();
    }

    fn format(&self, flags: &[String]) {
        let format = Program::kafka_tool("kafka.tools.StorageTool");
        format
            .args(["format", "--cluster-id", CLUSTER_ID])
            .args(flags)
            .arg("--config")
            .arg(self.file())
            .run();
    }

    fn spawn(&self, product: Product) -> Process {
        let program = match product {
            Product::Kafka => Program::kafka_tool("kafka.Kafka"),
            Product::Kring => Program::kring().arg("serve"),
        };
        let named = program.named(&format!("node {}", self.id));
        named.arg(self.file()).current_dir(self.directory.path()).spawn()
    }
}

impl Files {
    /// Three nodes with both roles, whose voters are named when they are formatted.
    fn combined() -> Self {
        let nodes: Vec<_> = (1..=3).map(|id| Node::new(id, true, true)).collect();
        let first = |(node, directory): (&Node, _)| {
            format!("{}@{}:{directory}", node.id, node.controller.as_ref().unwrap().address())
        };
        let first: Vec<_> = nodes.iter().zip(DIRECTORY_IDS).map(first).collect();
        let files = Self { nodes, flags: vec!["--initial-controllers".into(), first.join(",")] };
        let quorum = format!("controller.quorum.bootstrap.servers={}", files.controllers());
        files.nodes.iter().for_each(|node| node.write(&quorum));
        files
    }

    /// Three controllers that are listed as the voters, and three brokers.
    fn separate() -> Self {
        let nodes: Vec<_> = (1..=6).map(|id| Node::new(id, id > 3, id <= 3)).collect();
        let voter =
            |node: &Node| Some(format!("{}@{}", node.id, node.controller.as_ref()?.address()));
        let voters: Vec<_> = nodes.iter().filter_map(voter).collect();
        nodes
            .iter()
            .for_each(|it| it.write(&format!("controller.quorum.voters={}", voters.join(","))));
        Self { nodes, flags: Vec::new() }
    }

    fn addresses(&self, port: fn(&Node) -> &Option<Port>) -> Vec<String> {
        self.nodes.iter().flat_map(port).map(Port::address).collect()
    }

    fn controllers(&self) -> String {
        self.addresses(|node| &node.controller).join(",")
    }

    fn client(&self) -> Client {
        Client::new(&self.addresses(|node| &node.broker).join(","))
    }

    fn start(&self, product: Product) -> Vec<Process> {
        let mut processes: Vec<_> = self.nodes.iter().map(|node| node.spawn(product)).collect();
        for (process, node) in processes.iter_mut().zip(&self.nodes) {
            let Some(port) = &node.broker else { continue };
            let metadata = || Connection::try_open(&port.address())?.try_metadata(&[]);
            process.wait_until_ready(|| metadata().is_ok_and(|it| it.brokers.len() == 3));
        }
        processes
    }

    /// Runs both on directories that Kafka's tool has just formatted.
    fn compare(&self, session: fn(&Self) -> String) {
        let user = ["--add-scram".into(), "SCRAM-SHA-256=[name=ann,password=hunter2]".into()];
        self.nodes.iter().for_each(|node| node.format(&[&self.flags[..], &user].concat()));
        let formatted: Vec<_> = self.nodes.iter().map(|node| Backup::of(&node.data())).collect();
        let [kafka, kring] = [Product::Kafka, Product::Kring].map(|product| {
            formatted.iter().for_each(Backup::restore);
            let _processes = self.start(product);
            let client = self.client();
            let topic = client.create_topic("orders", 1, 3, &["min.insync.replicas=3"]);
            client.produce(&topic, 0, &Batch::of(["first"]));
            assert_eq!(client.values(&topic, 0), ["first"]);
            wait_for_voters(&client, &[1, 2, 3]);
            session(self)
        });
        assert_eq!(kring, kafka);
    }

    /// Runs one of Kafka's tools on the controllers, and gives the lines that have one of `wanted`.
    fn tool(&self, class: &str, arguments: &str, wanted: &[&str]) -> String {
        let arguments =
            arguments.replace("{at}", &format!("--bootstrap-controller {}", self.controllers()));
        let program = Program::kafka_tool(&format!("org.apache.kafka.tools.{class}"));
        let output = program.args(arguments.split(' ')).run();
        let is_wanted = |line: &&str| wanted.iter().any(|it| line.contains(it));
        let mut lines: Vec<_> = output.lines().filter(is_wanted).map(str::trim).collect();
        assert!(!lines.is_empty(), "{class} {arguments}: {output}");
        lines.sort_unstable();
        lines.join("\n") + "\n"
    }
}

#[test]
fn three_combined_nodes_whose_voters_change() {
    Files::combined().compare(|files| {
        let quorum = |arguments: &str, wanted| {
            files.tool("MetadataQuorumCommand", &format!("{{at}} {arguments}"), &[wanted])
        };
        let client = files.client();
        let mut said = quorum("describe --status", "ClusterId")
            + &quorum("describe --status", "CurrentVoters");
        said += &quorum(&format!("remove-controller -i 3 -d {}", DIRECTORY_IDS[2]), "Removed");
        wait_for_voters(&client, &[1, 2]);
        describe_where(&client, |status| status.observers.iter().any(|it| it.replica_id == 3));
        let third = files.nodes[2].file();
        said += &quorum(&format!("--command-config {} add-controller", third.display()), "Added");
        wait_for_voters(&client, &[1, 2, 3]);
        said + files
            .tool("FeatureCommand", "{at} describe", &["kraft.version"])
            .split("Epoch")
            .next()
            .unwrap()
    });
}

#[test]
fn three_controllers_and_three_brokers_under_the_tools_that_call_controllers() {
    Files::separate().compare(|files| {
        let (acl, config) = ("AclCommand", "ConfigCommand");
        let brokers = format!("--bootstrap-server {}", files.client().bootstrap());
        [
            files.tool("ClusterTool", "cluster-id {at}", &["Cluster ID"]),
            files.tool("ClusterTool", "list-endpoints {at}", &["127.0.0.1"]),
            files
                .tool("MetadataQuorumCommand", "{at} describe --replication", &["NodeId"])
                .split_whitespace()
                .collect(),
            files.tool(
                acl,
                "{at} --add --allow-principal User:ann --operation Read --topic orders",
                &["ann"],
            ),
            files.tool(
                config,
                "{at} --alter --topic orders --add-config retention.ms=5000",
                &["Completed"],
            ),
            files.tool(config, &format!("{brokers} --describe --user ann"), &["SCRAM"]),
            files.tool("reassign.ReassignPartitionsCommand", "{at} --list", &["No partition"]),
        ]
        .concat()
    });
}

#[test]
fn a_feature_level_of_the_format_that_is_not_served_is_named() {
    let node = Node::new(1, false, true);
    node.write(&format!(
        "controller.quorum.bootstrap.servers={}",
        node.controller.as_ref().unwrap().address()
    ));
    node.format(&["--standalone", "--feature", "transaction.version=1"].map(String::from));
    let process = node.spawn(Product::Kring);
    eventually("it is ready", || process.stderr().contains(" ready "));
    assert!(process.stderr().contains("transaction.version=1 of the format has no effect"));
    assert!(!process.stderr().contains("group.version"));
}
