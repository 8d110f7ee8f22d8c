//! Three brokers with everything on.

use super::SCRAM_MODULE;
use super::certificates::Authority;
use crate::cluster::writer::Writer;
use crate::harness::{Broker, Cluster, Port, Program, eventually};

const ALL: [i32; 3] = [0, 1, 2];

/// The brokers and the clients use SASL_SSL. The test looks on through a PLAINTEXT listener.
struct Secured {
    cluster: Cluster,
    ports: Vec<Port>,
    authority: Authority,
}

fn login(user: &str, password: &str) -> String {
    format!("sasl.jaas.config={SCRAM_MODULE} username=\"{user}\" password=\"{password}\";")
}

impl Secured {
    fn start(count: usize) -> Self {
        let settings = [
            "security.inter.broker.protocol=SASL_SSL",
            "listener.name.sasl_ssl.ssl.client.auth=required",
            "sasl.enabled.mechanisms=SCRAM-SHA-256",
            "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
            &format!("listener.name.sasl_ssl.scram-sha-256.{}", login("broker", "hunter2")),
            "kring.scram.first.user=admin",
            "kring.scram.first.password=hunter3",
            "connections.max.reauth.ms=20000",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:broker;User:admin;User:ANONYMOUS",
            "zookeeper.set.acl=true",
            "kring.zookeeper.digest.user=kring",
            "kring.zookeeper.digest.password=hunter5",
        ];
        let cluster = Cluster::on_zookeeper(0, &settings);
        let mut secured = Self { cluster, ports: Vec::new(), authority: Authority::new() };
        (0..count).for_each(|_| secured.add_broker().spawn());
        secured.cluster.brokers.iter_mut().for_each(Broker::wait_until_ready);
        eventually("all are listed", || secured.cluster.client().brokers().len() == count);
        secured
    }

    fn add_broker(&mut self) -> &mut Broker {
        let (port, broker) = (self.ports.push_mut(Port::reserve()), self.cluster.add_broker());
        broker.set(&format!(
            "listeners=PLAINTEXT://{},SASL_SSL://{}",
            broker.address(),
            port.address()
        ));
        self.authority.settings("broker").iter().for_each(|setting| broker.set(setting));
        broker
    }

    fn bootstrap(&self) -> String {
        self.ports.iter().map(Port::address).collect::<Vec<_>>().join(",")
    }

    /// A file of client properties.
    fn properties(&self, user: &str, password: &str) -> String {
        let mut lines = self.authority.settings("client");
        lines.extend(["security.protocol=SASL_SSL".into(), "sasl.mechanism=SCRAM-SHA-256".into()]);
        lines.push(login(user, password));
        self.authority.file(&format!("{user}-{password}"), &lines.join("\n"))
    }

    fn for_librdkafka(&self, user: &str, password: &str) -> [String; 7] {
        [
            "security.protocol=SASL_SSL".into(),
            "sasl.mechanism=SCRAM-SHA-256".into(),
            format!("sasl.username={user}"),
            format!("sasl.password={password}"),
            format!("ssl.ca.location={}", self.authority.certificate()),
            format!("ssl.certificate.location={}", self.authority.identity("client")),
            format!("ssl.key.location={}", self.authority.identity("client")),
        ]
    }
}

#[test]
fn each_broker_fails_in_turn_and_then_all_and_nothing_is_lost() {
    let mut secured = Secured::start(3);
    let topic = secured.cluster.client().create_topic("steady", 3, 3, &["min.insync.replicas=2"]);
    for (tool, arguments) in [
        (
            "org.apache.kafka.tools.ConfigCommand",
            "--alter --user ann --add-config SCRAM-SHA-256=[password=hunter6]",
        ),
        (
            "org.apache.kafka.tools.ConfigCommand",
            "--alter --user ann --add-config producer_byte_rate=500000",
        ),
        (
            "org.apache.kafka.tools.AclCommand",
            "--add --allow-principal User:ann --producer --topic steady",
        ),
    ] {
        let admin = secured.properties("admin", "hunter3");
        let access = ["--bootstrap-server", &secured.bootstrap(), "--command-config", &admin];
        Program::kafka_tool(tool).args(access).args(arguments.split(' ')).run();
    }
    // Every broker has the user and her rights once it has a later change.
    let later = secured.cluster.client().new_topic(1, &[]);
    secured.cluster.brokers.iter().for_each(|broker| _ = broker.client().topic(&later.name));
    let settings = secured.for_librdkafka("ann", "hunter6");
    let mut writer = Writer::start_with(&secured.bootstrap(), &topic, 3, &settings);
    let cluster = &mut secured.cluster;
    for id in ALL {
        cluster.broker(id).kill();
        writer.wait_for_isr(cluster, &[(id + 1) % 3, (id + 2) % 3]);
        writer.wait_for_progress();
        cluster.broker(id).restart();
        writer.wait_for_isr(cluster, &ALL);
    }
    cluster.brokers.iter_mut().for_each(Broker::kill);
    cluster.brokers.iter_mut().for_each(Broker::spawn);
    writer.verify(cluster, &ALL);
    assert!(cluster.brokers.iter().all(|broker| !broker.log().contains("hunter")));
}

#[test]
fn a_broker_or_an_operator_with_a_wrong_password_is_told_so() {
    let mut secured = Secured::start(1);
    let status = |password| {
        let command = Program::kring().args([
            "balance",
            "status",
            "--bootstrap-server",
            &secured.bootstrap(),
        ]);
        command.arg("--command-config").arg(secured.properties("admin", password)).finish()
    };
    let (right, wrong) = (status("hunter3"), status("hunter4"));
    assert!(right.status.success(), "{}", right.stderr);
    assert!(wrong.stderr.contains("name or password was refused"), "{}", wrong.stderr);

    let broker = secured.add_broker();
    broker.set(&format!("listener.name.sasl_ssl.scram-sha-256.{}", login("broker", "hunter4")));
    let refused = broker.program().finish();
    assert_eq!(refused.status.code(), Some(1));
    assert!(refused.stderr.contains("name or password was refused"), "{}", refused.stderr);
}
