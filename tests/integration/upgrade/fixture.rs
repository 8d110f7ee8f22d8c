//! Brokers and their ZooKeeper, whose files go into an archive or come out of one.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cluster::replicas::stored_bytes;
use crate::harness::{
    Batch, Broker, Cluster, Port, Program, Topic, ZooKeeper, eventually, scratch_directory,
};

pub const TOPICS: [&str; 4] = ["compacted", "compressed", "transactional", "trimmed"];
pub const BOOT_ID: &str = "recorded";
/// What the release itself showed of the data.
const EXPECTED: &str = "expected.txt";

const SETTINGS: [&str; 11] = [
    "kring.shards=1",
    "sasl.enabled.mechanisms=SCRAM-SHA-256",
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
    "zookeeper.set.acl=false",
    "group.initial.rebalance.delay.ms=0",
    "offsets.topic.num.partitions=1",
    "offsets.retention.minutes=2147483647",
    "transaction.state.log.num.partitions=1",
    "log.cleaner.backoff.ms=100",
    "log.cleaner.enable=false",
];

pub struct Fixture {
    pub cluster: Cluster,
    zookeeper: Option<ZooKeeper>,
    /// Each broker's listener for logins.
    ports: Vec<Port>,
}

impl Fixture {
    pub fn standalone() -> Self {
        let mut cluster = Cluster::start_on("", 0, &[]);
        cluster.brokers.push(Broker::new(&[]));
        Self::of(cluster, None)
    }

    pub fn cluster() -> Self {
        let zookeeper = ZooKeeper::start();
        let mut cluster = Cluster::start_on(&format!("{}/kring", zookeeper.address()), 0, &[]);
        (0..3).for_each(|_| _ = cluster.add_broker());
        Self::of(cluster, Some(zookeeper))
    }

    fn of(mut cluster: Cluster, zookeeper: Option<ZooKeeper>) -> Self {
        let configure = |broker: &mut Broker| {
            let port = Port::reserve();
            broker.set(&format!("listeners={{listeners}},SASL_PLAINTEXT://{}", port.address()));
            SETTINGS.iter().for_each(|setting| broker.set(setting));
            broker.set_env("KRING_BOOT_ID", BOOT_ID);
            port
        };
        Self { ports: cluster.brokers.iter_mut().map(configure).collect(), cluster, zookeeper }
    }

    pub fn brokers(&mut self) -> &mut [Broker] {
        &mut self.cluster.brokers
    }

    pub fn describe(&self) -> String {
        self.run_client("describe")
    }

    /// Each replica compacts by its own clock, so their bytes may differ.
    pub fn wait_for_equal_replicas(&self, topic: &Topic) {
        let offsets = |broker| -> Vec<_> {
            let batches = Batch::read_all(&stored_bytes(broker, topic, 0));
            batches.iter().flat_map(|batch| &batch.records).map(|record| record.offset).collect()
        };
        eventually("the replicas have the same records", || {
            let first = offsets(&self.cluster.brokers[0]);
            !first.is_empty() && self.cluster.brokers.iter().all(|it| offsets(it) == first)
        });
    }

    fn run_client(&self, verb: &str) -> String {
        let addresses = [self.cluster.bootstrap(), self.ports[0].address()];
        Program::python("stored.py").arg(verb).args(addresses).run()
    }

    /// Each with its name in the archive.
    fn directories(&self) -> Vec<(String, PathBuf)> {
        let brokers = self.cluster.brokers.iter().enumerate();
        let logs = brokers.map(|(id, broker)| (format!("broker-{id}"), broker.log_dir()));
        logs.chain(self.zookeeper.iter().map(|it| ("zookeeper".into(), it.data_dir()))).collect()
    }

    pub fn record(mut self, executable: &Path, end: fn(&mut Broker), archive: &Path) {
        for broker in self.brokers() {
            broker.set_executable(executable);
            broker.set("log.cleaner.enable=true");
            broker.restart();
        }
        let (client, count) = (self.cluster.client(), self.ports.len());
        eventually("all are listed", || self.cluster.brokers[0].client().brokers().len() == count);
        self.run_client("write");
        self.wait_for_equal_replicas(&client.topic("compacted"));
        let packed = scratch_directory();
        fs::write(packed.path().join(EXPECTED), self.describe()).unwrap();

        self.brokers().iter_mut().for_each(end);
        self.zookeeper.iter_mut().for_each(|zookeeper| zookeeper.process.kill());
        for (name, directory) in self.directories() {
            fs::rename(directory, packed.path().join(name)).unwrap();
        }
        let anonymously = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "."];
        tar("--create", archive, packed.path()).args(anonymously).run();
    }

    /// Returns what [`Self::describe`] must give.
    pub fn unpack(&mut self, archive: &Path) -> String {
        let packed = scratch_directory();
        tar("--extract", archive, packed.path()).run();
        if let Some(zookeeper) = &mut self.zookeeper {
            zookeeper.process.kill();
            fs::remove_dir_all(zookeeper.data_dir()).unwrap();
        }
        for (name, directory) in self.directories() {
            fs::rename(packed.path().join(name), directory).unwrap();
        }
        self.zookeeper.iter_mut().for_each(ZooKeeper::restart);
        fs::read_to_string(packed.path().join(EXPECTED)).unwrap()
    }
}

fn tar(verb: &str, archive: &Path, directory: &Path) -> Program {
    let program = Program::new("tar", "tar").args([verb, "--gzip", "--file"]).arg(archive);
    program.arg("--directory").arg(directory)
}
